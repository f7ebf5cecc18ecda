"""The geometry of boxes, along the last axis: (x1, y1, x2, y2), or (centre x, centre y, width, height, degrees).

`extra` is 1 where a box includes its last pixel, as in Detectron, and otherwise 0. Decoding and clipping
serve JAX and NumPy arrays alike. Suppression keeps a number of boxes that depends on the data, so it is NumPy.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

MOST_GROWTH = math.log(1000 / 16)
_BLOCK = 128
_CORNERS = np.array([-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j]) / 2


def decode(boxes: Any, deltas: Any, weights: Sequence[float], extra: int, angles: tuple[int, int] | None) -> Any:
    """The boxes as a regression moves them. An angle that leaves the bounds `angles` wraps around once."""
    xp = deltas.__array_namespace__()
    rotated = boxes.shape[-1] == 5
    size = boxes[..., 2:4] if rotated else boxes[..., 2:] - boxes[..., :2] + extra
    centre = boxes[..., :2] if rotated else boxes[..., :2] + 0.5 * size
    steps = deltas[..., :4] / xp.asarray(np.reshape(weights, (*[1] * (deltas.ndim - 1), 4)), dtype=deltas.dtype)
    centre, size = steps[..., :2] * size + centre, xp.exp(xp.minimum(steps[..., 2:], MOST_GROWTH)) * size
    if not rotated:
        return xp.concat([centre - 0.5 * size, centre + 0.5 * size - extra], axis=-1)
    angle = boxes[..., 4:] + deltas[..., 4:] * (180 / math.pi)
    if angles:
        low, high = angles
        angle = xp.where(angle < low, angle + (high - low), xp.where(angle > high, angle - (high - low), angle))
    return xp.concat([centre, size, angle], axis=-1)


def clip(boxes: Any, image: Any, extra: int, most_tilt: float) -> Any:
    """The boxes within an `image` of (width, height). Those tilted by over `most_tilt` degrees stay as they are."""
    xp = boxes.__array_namespace__()

    def inside(point: Any) -> Any:
        return xp.maximum(xp.minimum(point, image - extra), 0)

    if boxes.shape[-1] == 4:
        return xp.concat([inside(boxes[..., :2]), inside(boxes[..., 2:])], axis=-1)
    reach, angle = (boxes[..., 2:4] - extra) / 2, boxes[..., 4:]
    first, last = inside(boxes[..., :2] - reach), inside(boxes[..., :2] + reach)
    clipped = xp.concat([(first + last) / 2, last - first + extra, angle], axis=-1)
    return xp.where(xp.abs(angle) <= most_tilt, clipped, boxes)


def overlaps(a: np.ndarray, b: np.ndarray, extra: int) -> np.ndarray:
    """[len(a), len(b)]: the area of each intersection over that of the union."""
    if a.shape[1] == 5:
        shared, areas = _rotated_intersections(a, b), [x[:, 2] * x[:, 3] for x in (a, b)]
    else:
        rows, columns = a.T[:, :, None], np.ascontiguousarray(b.T)[:, None]
        sides = np.minimum(rows[2:], columns[2:]) - np.maximum(rows[:2], columns[:2]) + extra
        shared, areas = np.multiply(*np.maximum(sides, 0)), [area(x, extra) for x in (a, b)]
    with np.errstate(invalid="ignore", divide="ignore"):
        return shared / (areas[0][:, None] + areas[1] - shared)


def area(boxes: np.ndarray, extra: int) -> np.ndarray:
    return (boxes[:, 2] - boxes[:, 0] + extra) * (boxes[:, 3] - boxes[:, 1] + extra)


def _rotated_intersections(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """[len(a), len(b)]: the area that each pair of rotated boxes shares.

    One box's edges are cut where they cross the lines of the other's sides, and those points are clamped into the
    other box. They then outline the intersection, whose area the shoelace formula gives.
    """
    centres, radii = [x[:, 0] + 1j * x[:, 1] for x in (a, b)], [np.hypot(x[:, 2], x[:, 3]) / 2 for x in (a, b)]
    apart = centres[0][:, None] - centres[1]
    near = np.nonzero(np.abs(apart) <= radii[0][:, None] + radii[1])
    one, other = a[near[0]].astype(np.float64), b[near[1]].astype(np.float64)
    corners = one[:, 2:3] * _CORNERS.real + 1j * one[:, 3:4] * _CORNERS.imag
    corners = corners * np.exp(-1j * np.deg2rad(one[:, 4:])) + apart[near][:, None]
    corners *= np.exp(1j * np.deg2rad(other[:, 4:]))  # as the other box sees them, which is then upright
    start = np.stack([corners.real, corners.imag])[..., None]  # [x or y, pair, edge, 1]
    edge, half = np.roll(start, -1, 2) - start, other[:, 2:4].T[..., None, None] / 2
    crossings = (half * [-1, 1] - start) / np.where(edge == 0, 1, edge)
    stops = np.sort(np.concatenate([*crossings.clip(0, 1), np.zeros_like(start[0])], -1))
    x, y = np.clip(start + stops * edge, -half, half).reshape(2, len(one), 20)
    shared = np.zeros(apart.shape, a.dtype)
    shared[near] = np.abs((x * np.roll(y, -1, 1) - y * np.roll(x, -1, 1)).sum(1)) / 2
    return shared


def ranking(scores: np.ndarray) -> np.ndarray:
    """The indices of the scores, best first, with equals in the order that Caffe2's quicksort leaves them.

    That order decides which of two equal detections survives. Runs of up to 16 are sorted stably.
    """
    order, keys = list(range(len(scores))), scores.tolist()
    runs = [(0, len(keys))] if len(set(keys)) < len(keys) and not np.isnan(scores).any() else []
    while runs:
        start, stop = runs.pop()
        if stop - start <= 16:
            continue
        places = (start + 1, (start + stop) // 2, stop - 1)
        a, b, c = (keys[order[place]] for place in places)
        median = places[(1 if b > c else 2 if a > c else 0) if a > b else (0 if a > c else 2 if b > c else 1)]
        order[start], order[median] = order[median], order[start]
        pivot, low, high = keys[order[start]], start + 1, stop - 1
        while True:
            while keys[order[low]] > pivot:
                low += 1
            while pivot > keys[order[high]]:
                high -= 1
            if low >= high:
                break
            order[low], order[high], low, high = order[high], order[low], low + 1, high - 1
        runs += [(start, low), (low, stop)]
    return np.array(order, np.intp)[np.argsort(-scores[order], stable=True)]


def suppress(boxes: np.ndarray, most_overlap: float, limit: int, extra: int) -> np.ndarray:
    """Greedy suppression of boxes that come best first: the indices of the first `limit` that survive, if positive."""
    limit, kept = limit if limit > 0 else len(boxes), np.zeros(0, np.intp)
    for start in range(0, len(boxes), _BLOCK):
        block = np.arange(start, min(start + _BLOCK, len(boxes)))
        block = block[(overlaps(boxes[block], boxes[kept], extra) <= most_overlap).all(1)]
        spares = overlaps(boxes[block], boxes[block], extra) <= most_overlap
        alive = np.ones(len(block), bool)
        for i in np.flatnonzero(np.triu(~spares, 1).any(1)):
            if alive[i]:
                alive[i + 1 :] &= spares[i, i + 1 :]
        kept = np.concatenate([kept, block[alive]])
        if len(kept) >= limit:
            break
    return kept[:limit]


def suppress_softly(
    boxes: np.ndarray, scores: np.ndarray, decay: Callable[[np.ndarray], np.ndarray], least_score: float, extra: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each best box lowers the others' scores by `decay(overlap)`. The survivors' indices, and their scores."""
    scores, waiting, kept = scores.copy(), np.arange(len(boxes)), []
    while len(waiting):
        best = scores[waiting].argmax()
        kept.append(waiting[best])
        waiting[best] = waiting[0]
        waiting = waiting[1:]
        scores[waiting] *= decay(overlaps(boxes[kept[-1:]], boxes[waiting], extra)[0])
        waiting = waiting[scores[waiting] >= least_score]
    return np.array(kept, np.intp), scores[kept]
