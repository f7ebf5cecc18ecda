"""Ranking and suppressing boxes, as `kernels.boxes` does, for many groups at once.

A group is the boxes of one image, or of one class in one image. `groups` has a number for each box, and each group's
boxes lie together. `extra` is 1 where a box includes its last pixel.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from c2jax.export.onnx.builder import END, Builder, Tensor
from c2jax.export.onnx.converters.indexing import (
    argsort,
    changes,
    columns,
    counts,
    largest,
    nonzero,
    offsets,
    padded_rows,
    places,
    places_in_runs,
    run_ids,
    run_lengths,
    scatter,
    sort_by,
    stack,
    take,
)

_STABLE_RUN = 16  # Caffe2's quicksort leaves runs of up to this many to a stable sort


def corners(g: Builder, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """(x1, y1) and (x2, y2)."""
    return columns(g, boxes, 0, 2), columns(g, boxes, 2, 4)


def _product(g: Builder, pairs: Tensor) -> Tensor:
    return g("Squeeze", columns(g, pairs, 0, 1) * columns(g, pairs, 1, 2), [-1])


def area(g: Builder, boxes: Tensor, extra: int) -> Tensor:
    first, last = corners(g, boxes)
    return _product(g, last - first + extra)


def _overlaps(g: Builder, a: Tensor, b: Tensor, extra: int) -> Tensor:
    """For each pair of rows, the area of the intersection over that of the union."""
    firsts, lasts = zip(corners(g, a), corners(g, b), strict=True)
    shared = _product(g, g("Max", g("Min", *lasts) - g("Max", *firsts) + extra, 0))
    return shared / (area(g, a, extra) + area(g, b, extra) - shared)


def _has_rows(g: Builder, x: Tensor) -> Tensor:
    return g("Greater", g("Size", x), 0)


def _swapped(g: Builder, x: Tensor, these: Any, those: Any) -> Tensor:
    return g("ScatterElements", x, g.join(these, those), take(g, x, g.join(those, these)))


def _median_of_three(g: Builder, keys: Tensor) -> Tensor:
    """Where the quicksort finds its pivot: in the second place, in the middle or in the last."""
    size = g("Shape", keys)
    second, middle, last = g.integers(None, 1), size / 2, size - 1
    a, b, c = (take(g, keys, place) for place in (second, middle, last))
    a_c, b_c = g("Greater", a, c), g("Greater", b, c)
    falling = g("Where", b_c, middle, g("Where", a_c, last, second))
    return g("Where", g("Greater", a, b), falling, g("Where", a_c, second, g("Where", b_c, last, middle)))


def _partition(g: Builder, run: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    """One step of the quicksort: the run in its new order, and where it splits.

    Two cursors move inwards and swap what they stop at until they meet. The stops are all known at the start.
    """
    run = _swapped(g, run, [0], _median_of_three(g, take(g, scores, run)))
    keys = take(g, scores, run)
    pivot = take(g, keys, 0)
    lows = g("Slice", nonzero(g, g("LessOrEqual", keys, pivot)), [1], [END])
    highs = g("Slice", nonzero(g, g("GreaterOrEqual", keys, pivot)), [-1], [-END], [0], [-1])
    apart = g("Less", g("Slice", lows, [0], g("Shape", highs)), g("Slice", highs, [0], g("Shape", lows)))
    swaps = nonzero(g, apart)
    cut = g("ReduceMin", g.join(g("Slice", lows, g("Shape", swaps), [END]), take(g, highs, swaps)))
    return _swapped(g, run, take(g, lows, swaps), take(g, highs, swaps)), cut


def ranking(g: Builder, scores: Tensor, groups: Tensor) -> Tensor:
    """Each group best first, with equals in the order that Caffe2's quicksort leaves them.

    That order decides which of two equal detections survives, and a quantized net has many.
    """

    def long_runs(starts: Tensor, stops: Tensor) -> Tensor:
        return take(g, stack(g, starts, stops), nonzero(g, g("Greater", stops - starts, _STABLE_RUN)))

    def step(trip: Tensor, go: Tensor, order: Tensor, runs: Tensor) -> Sequence[Tensor]:
        start, stop = (columns(g, take(g, runs, 0), i, i + 1) for i in range(2))
        run, cut = _partition(g, g("Slice", order, start, stop), scores)
        order = g.join(g("Slice", order, [0], start), run, g("Slice", order, stop, [END]))
        # Without ties in a run, the sort at the end settles it.
        tied = _has_rows(g, nonzero(g, g("Not", changes(g, take(g, scores, sort_by(g, run, scores))))))
        starts = g.join(start, start + cut)
        halves = long_runs(starts, g("Where", tied, g.join(start + cut, stop), starts))
        runs = g("Concat", halves, g("Slice", runs, [1], [END]), axis=0)
        return _has_rows(g, runs), order, runs

    lengths = run_lengths(g, groups)
    runs = long_runs(offsets(g, lengths), offsets(g, lengths) + lengths)
    order, _ = g.loop(None, _has_rows(g, runs), [places(g, scores), runs], step)
    return sort_by(g, sort_by(g, order, scores, descending=True), groups)


def suppress(g: Builder, boxes: Tensor, groups: Tensor, most_overlap: float, limit: int, extra: int) -> Tensor:
    """Greedy suppression in groups that come best first: the first `limit` survivors of each, if that is positive.

    No box may have a negative area.
    """
    lengths = run_lengths(g, groups)
    width = largest(g, lengths, 0)
    rows = padded_rows(g, lengths, width)
    first, last = corners(g, take(g, boxes, rows))
    # A box that is inside out overlaps nothing, where NonMaxSuppression would turn it around.
    outlines = g.cast(g("Concat", first, g("Max", last + extra, first), axis=2), np.float32)
    # Of two boxes without area Caffe2 drops the second, wherever they are, as their overlap is NaN.
    flat = g.cast(take(g, g("Equal", area(g, boxes, extra), 0), rows), np.int64)
    entered = g("And", g("GreaterOrEqual", rows, 0), g("Less", flat * g("CumSum", flat, np.int64(1)), 2))
    ranks = g.unsqueeze(g.cast(g("Where", entered, width - g.arange(width), 0), np.float32), [1])
    limits = [limit] if limit > 0 else width, np.float32([min(most_overlap, 1)]), np.float32([0.5])
    chosen = g("NonMaxSuppression", outlines, ranks, *limits, dtype=np.int64)
    kept = g("GatherND", rows, g("Gather", chosen, [0, 2], axis=1))
    return nonzero(g, counts(g, kept, g("Shape", groups)))  # ONNX leaves their order open


def suppress_any(g: Builder, boxes: Tensor, groups: Tensor, most_overlap: float, limit: int, extra: int) -> Tensor:
    """`suppress`, or a slow loop if an area is negative. That may cancel another's, and Caffe2 then drops one box."""

    def spares(overlap: Tensor) -> Tensor:
        return g.cast(g("LessOrEqual", overlap, most_overlap), np.float32)

    def one_by_one() -> list[Tensor]:
        ranks = g.cast(g("Shape", groups) - places(g, groups), np.float32)
        kept, _ = suppress_softly(g, boxes, ranks, groups, spares, 0.5, extra)
        lengths = run_lengths(g, take(g, groups, kept))
        early = g("Less", places_in_runs(g, lengths, run_ids(g, lengths, kept)), limit if limit > 0 else END)
        return [take(g, kept, nonzero(g, early))]

    may_cancel = _has_rows(g, nonzero(g, g("Less", area(g, boxes, extra), 0)))
    return g.cond(may_cancel, one_by_one, lambda: [suppress(g, boxes, groups, most_overlap, limit, extra)])[0]


def suppress_softly(
    g: Builder,
    boxes: Tensor,
    scores: Tensor,
    groups: Tensor,
    decay: Callable[[Tensor], Tensor],
    least_score: float,
    extra: int,
) -> tuple[Tensor, Tensor]:
    """Each best box lowers the others' scores by `decay(overlap)`. The survivors, by group, and their scores."""

    def step(trip: Tensor, go: Tensor, waiting: Tensor, chances: Tensor, kept: Tensor, finals: Tensor) -> list[Tensor]:
        """Takes the best box out of each group."""
        at, lengths = places(g, waiting), run_lengths(g, take(g, groups, waiting))
        group, size, heads = run_ids(g, lengths, waiting), g("Shape", lengths), offsets(g, lengths)
        top = scatter(g, chances, group, size, -np.inf, "max")
        best = scatter(g, g("Where", g("Equal", chances, take(g, top, group)), at, END), group, size, END, "min")
        chosen = take(g, waiting, best)
        chances *= decay(_overlaps(g, take(g, boxes, take(g, chosen, group)), take(g, boxes, waiting), extra))
        # The first of a group moves to where the best was, which decides later ties.
        rest = take(g, g("ScatterElements", at, best, heads), nonzero(g, at - take(g, heads, group)))
        rest = take(g, rest, nonzero(g, g("GreaterOrEqual", take(g, chances, rest), least_score)))
        waiting, chances = take(g, waiting, rest), take(g, chances, rest)
        return [_has_rows(g, rest), waiting, chances, g.join(kept, chosen), g.join(finals, top)]

    nothing = (g.constant(np.zeros(0, dtype)) for dtype in (np.int64, scores.dtype))
    *_, kept, finals = g.loop(None, _has_rows(g, scores), [places(g, scores), scores, *nothing], step)
    order = argsort(g, take(g, groups, kept))
    return take(g, kept, order), take(g, finals, order)
