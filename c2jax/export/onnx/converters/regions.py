"""A detector's heads: pooling regions, keypoints, tests for no boxes, and Detectron's own layers."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from c2jax.export.onnx.builder import Builder, Converter, Tensor
from c2jax.export.onnx.converters.images import repeat_pixels, split_rois
from c2jax.export.onnx.converters.indexing import columns, largest, take


def _rounded(g: Builder, boxes: Tensor) -> list[Tensor]:
    """The four columns, with halves rounded away from zero."""
    whole = g("Sign", boxes) * g("Floor", g("Abs", boxes) + 0.5)
    return [columns(g, whole, i, i + 1) for i in range(4)]


def _edges(extent: Tensor, bins: int) -> Tensor:
    return extent / bins * np.arange(bins + 1, dtype=extent.dtype)


def _spans(g: Builder, edges: Tensor, shift: Tensor | int, x: Tensor, axis: int) -> list[Tensor]:
    """[region, 1, rows, columns]: the first pixel of each bin along one axis of x, and the one after its last."""
    ends = (g("Floor", columns(g, edges, 0, -1)) + shift, g("Ceil", columns(g, edges, 1)) + shift)
    within = (g("Min", g("Max", at, 0), g.cast(g.dim(x, axis), at.dtype)) for at in ends)
    return [g.unsqueeze(g.cast(at, np.int64), [1, 5 - axis]) for at in within]


def _argmax(g: Builder, x: Tensor, y: Tensor, image: Tensor, rows: list[Tensor], across: list[Tensor]) -> Tensor:
    """Where in its image each bin first has its maximum y, or -1. Each trip visits one pixel of every bin."""
    (top, bottom), (left, right), width = rows, across, g.dim(x, 3)
    planes = g.unsqueeze(image, [1, 2, 3]) * g.dim(x, 1) + g.unsqueeze(g.arange(g.dim(x, 1)), [1, 2])
    highest, widest = (largest(g, g.vector(extent), 1) for extent in (bottom - top, right - left))

    def visit(trip: Tensor, go: Tensor, found: Tensor) -> Sequence[Tensor]:
        row, column = top + trip / widest, left + g("Mod", trip, widest)
        inside = g("And", g("Less", row, bottom), g("Less", column, right))
        place = g("Where", inside, row * width + column, 0)
        hit = g("And", inside, g("Equal", take(g, g.vector(x), planes * g.dim(x, 2) * width + place), y))
        return go, g("Where", g("And", hit, g("Less", found, 0)), place, found)

    return g.loop(highest * widest, None, [g("Expand", np.int64(-1), g("Shape", y))], visit)[0]


def roi_pool(
    g: Builder, x: Tensor, rois: Tensor, *, spatial_scale: float, pooled_h: int, pooled_w: int
) -> Sequence[Tensor]:
    image, boxes = split_rois(g, rois)
    rois = g("Concat", g.unsqueeze(g.cast(image, x.dtype), [1]), g.cast(boxes, x.dtype), axis=1)
    y = g("MaxRoiPool", x, rois, pooled_shape=[pooled_h, pooled_w], spatial_scale=spatial_scale)
    left, top, right, bottom = _rounded(g, boxes * spatial_scale)
    rows = _spans(g, _edges(g("Max", bottom - top + 1, 1), pooled_h), top, x, 2)
    across = _spans(g, _edges(g("Max", right - left + 1, 1), pooled_w), left, x, 3)
    return y, _argmax(g, x, y, image, rows, across)


def ps_roi_pool(
    g: Builder, x: Tensor, rois: Tensor, *, spatial_scale: float, group_size: int, output_dim: int
) -> Sequence[Tensor]:
    """A bin's sum comes from four corners of the integral image, which is float64 because they nearly cancel."""
    image, boxes = split_rois(g, rois)
    x1, y1, x2, y2 = _rounded(g, boxes)

    def bins(first: Tensor, last: Tensor, axis: int) -> list[Tensor]:
        start, stop = first * spatial_scale, (last + 1) * spatial_scale
        return _spans(g, start + _edges(g("Max", stop - start, 0.1), group_size), 0, x, axis)

    (top, bottom), (left, right) = bins(y1, y2, 2), bins(x1, x2, 3)
    table = g("Pad", g.cast(x, np.float64), [1, 1, 0, 0], None, [2, 3])
    table = g("CumSum", g("CumSum", table, np.int64(2)), np.int64(3))
    channel = np.arange(output_dim * group_size**2).reshape(output_dim, group_size, group_size)
    plane = (g.unsqueeze(image, [1, 2, 3]) * channel.size + channel) * g.dim(table, 2)

    def corner(row: Tensor, column: Tensor) -> Tensor:
        return take(g, g.vector(table), (plane + row) * g.dim(table, 3) + column)

    total = corner(bottom, right) - corner(bottom, left) - (corner(top, right) - corner(top, left))
    y = total / g.cast(g("Max", (bottom - top) * (right - left), 1), np.float64)
    return y, g("Expand", channel, g("Shape", y))


def _neighbourhood(g: Builder, pixels: Tensor, row: Tensor, column: Tensor, size: Tensor) -> list[list[Tensor]]:
    """The 3 by 3 values around one pixel of each flattened map, which is reflected at its edges."""

    def reflected(at: Tensor) -> Tensor:
        return size - 1 - g("Abs", size - 1 - g("Abs", at))

    starts, across = [reflected(row + i) * size for i in (-1, 0, 1)], [reflected(column + j) for j in (-1, 0, 1)]
    return [[g("GatherElements", pixels, start + j, axis=2) for j in across] for start in starts]


def heatmap_max_keypoint(g: Builder, heatmaps: Tensor, boxes: Tensor, *, should_output_softmax: bool) -> Tensor:
    """The top of a quadratic that is fitted around the largest pixel."""
    size = g.dim(heatmaps, 2)
    pixels = g.reshape(heatmaps, g("Shape", heatmaps, end=2), size * size)
    peak = g("ArgMax", pixels, axis=2)
    row, column = peak / size, g("Mod", peak, size)
    (nw, north, ne), (west, top, east), (sw, south, se) = _neighbourhood(g, pixels, row, column, size)
    gx, gy = (east - west) / 2, (south - north) / 2
    xx, yy, xy = west - top * 2 + east, north - top * 2 + south, (se - sw - ne + nw) / 4
    determinant = xx * yy - xy * xy
    flat = g("Less", g("Abs", determinant), 1e-4)
    dx, dy = (g("Where", flat, 0, each / determinant) for each in (xy * gy - yy * gx, xy * gx - xx * gy))
    excess = g("Max", g("Max", g("Abs", dx), g("Abs", dy)) / 1.5, 1)
    dx, dy = dx / excess, dy / excess
    score = top + gx * dx + gy * dy + (xx * dx * dx + yy * dy * dy) / 2 + xy * dx * dy
    chance = g("Reciprocal", g("ReduceSum", g("Exp", pixels - top), [2])) * int(should_output_softmax)
    corner, last = (g.unsqueeze(g.cast(columns(g, boxes, i, i + 2), top.dtype), [1]) for i in (0, 2))
    within = g.cast(g("Concat", column, row, axis=2), top.dtype) + g("Concat", dx, dy, axis=2) + 0.5
    points = corner + within * g("Max", last - corner, 1) / g.cast(size, top.dtype)
    return g.transpose(g("Concat", points, score, chance, axis=2), [0, 2, 1])


def upsample_nearest(g: Builder, x: Tensor, *, scale: int) -> Tensor:
    return repeat_pixels(g, x, np.array([*[1] * (x.ndim - 2), scale, scale]))


def group_spatial_softmax(g: Builder, x: Tensor, *, num_classes: int) -> Tensor:
    groups = g.reshape(x, g.dim(x, 0), g.dim(x, 1) / num_classes, [num_classes], g("Shape", x, start=2))
    return g.reshape(g("Softmax", groups, axis=2), g("Shape", x))


CONVERTERS: dict[str, Converter] = {
    "GroupSpatialSoftmax": group_spatial_softmax,
    "HasElements": lambda g, *xs: g("Greater", reduce(Tensor.__add__, (g("Size", x) for x in xs)), 0),
    "HeatmapMaxKeypoint": heatmap_max_keypoint,
    "IsEmpty": lambda g, x: g("Equal", g("Size", x), 0),
    "PSRoIPool": ps_roi_pool,
    "RoIPool": roi_pool,
    "SpatialNarrowAs": lambda g, x, like: g("Slice", x, [0, 0], g("Shape", like, start=-2), [-2, -1]),
    "UpsampleNearest": upsample_nearest,
}
