"""From a detector's scores and regressions to boxes: proposals, detections and pyramid levels.

Candidates of all images and classes are one flat list, so the graph holds no image size and no number of boxes.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from c2jax.export.onnx.builder import Builder, Converter, Tensor, call
from c2jax.export.onnx.converters.images import split_rois
from c2jax.export.onnx.converters.indexing import (
    argsort,
    columns,
    counts,
    lengths_of,
    nonzero,
    offsets,
    places,
    places_in_runs,
    run_ids,
    sort_by,
    stack,
    take,
    top,
)
from c2jax.export.onnx.converters.suppression import area, corners, ranking, suppress, suppress_any, suppress_softly
from c2jax.kernels.boxes import MOST_GROWTH
from c2jax.ops.checks import require

_ROTATED = "rotated boxes have no ONNX form"


def _decode(g: Builder, boxes: Tensor, steps: Tensor, image: Tensor, extra: int) -> Tensor:
    """The boxes as a regression moves them, within an `image` of (width, height)."""
    (first, last), (shift, growth) = corners(g, boxes), corners(g, steps)
    size = last - first + extra
    centre, half = shift * size + (first + size * 0.5), g("Exp", g("Min", growth, MOST_GROWTH)) * size * 0.5
    moved = centre - half, centre + half - extra
    return g("Concat", *(g("Max", g("Min", point, image - extra), 0) for point in moved), axis=-1)


def _size_and_scale(g: Builder, info: Tensor) -> tuple[Tensor, Tensor]:
    """The (width, height) and the scale in rows of `im_info`."""
    return g("Gather", info, [1, 0], axis=-1), columns(g, info, 2)


def _best(g: Builder, scores: Tensor, limit: int) -> Tensor:
    """The places of the highest scores along the last axis, best first. All, unless `limit` is positive."""
    size, keys = g("Shape", scores, start=-1), g("Where", g("IsNaN", scores), -np.inf, scores)
    return top(g, keys, g("Min", size, limit) if limit > 0 else size)[1]


def bbox_transform(
    g: Builder,
    rois: Tensor,
    deltas: Tensor,
    im_info: Tensor,
    *,
    weights: Sequence[float],
    apply_scale: bool,
    rotated: bool,
    legacy_plus_one: bool,
) -> Sequence[Tensor]:
    require(not rotated, _ROTATED)
    image, boxes = split_rois(g, rois)
    size, scale = _size_and_scale(g, g.unsqueeze(take(g, g.cast(im_info, deltas.dtype), image), [1]))
    by_class = g.reshape(deltas, g.dim(deltas, 0), g.dim(deltas, 1) / 4, [4])
    steps, bounds = by_class / np.array(weights, deltas.dtype), g("Floor", size / scale + 0.5)
    moved = _decode(g, g.unsqueeze(g.cast(boxes, deltas.dtype), [1]) / scale, steps, bounds, int(legacy_plus_one))
    moved = g.reshape(moved * scale if apply_scale else moved, g("Shape", deltas))
    return moved, counts(g, image, g.dim(im_info, 0))


def generate_proposals(
    g: Builder,
    scores: Tensor,
    deltas: Tensor,
    im_info: Tensor,
    anchors: Tensor,
    *,
    spatial_scale: float,
    pre_nms_topN: int,
    post_nms_topN: int,
    nms_thresh: float,
    min_size: float,
    legacy_plus_one: bool,
) -> Sequence[Tensor]:
    require(anchors.shape[1] == 4, _ROTATED)
    require(nms_thresh >= 0, "ONNX takes no negative nms_thresh")
    kinds, width, extra = g.dim(scores, 1), g.dim(scores, 3), int(legacy_plus_one)
    cells = g.dim(scores, 2) * width
    best = _best(g, g("Flatten", scores), pre_nms_topN)
    best = g.vector(best + g.unsqueeze(places(g, scores), [1]) * (kinds * cells))  # among the scores of all images
    plane, cell = best / cells, g("Mod", best, cells)
    image, kind, column, row = plane / kinds, g("Mod", plane, kinds), g("Mod", cell, width), cell / width
    shifts = g.cast(stack(g, column, row, column, row), anchors.dtype) * (1 / spatial_scale)
    steps = take(g, g.vector(deltas), g.unsqueeze(plane * cells * 4 + cell, [1]) + cells * np.arange(4))
    bounds, scale = _size_and_scale(g, take(g, g.cast(im_info, deltas.dtype), image))
    boxes = _decode(g, g.cast(take(g, anchors, kind) + shifts, deltas.dtype), steps, g("Floor", bounds), extra)
    first, last = corners(g, boxes)
    size = last - first + extra
    fits = g("And", g("GreaterOrEqual", size, scale * min_size), g("Less", first + size / 2, bounds))
    kept = nonzero(g, g("And", *(g("Gather", fits, np.int64(axis), axis=1) for axis in range(2))))
    kept = take(g, kept, suppress(g, take(g, boxes, kept), take(g, image, kept), nms_thresh, post_nms_topN, extra))
    rois = g("Concat", g.unsqueeze(g.cast(image, boxes.dtype), [1]), boxes, axis=1)
    return take(g, rois, kept), take(g, g.vector(scores), take(g, best, kept))


def _survivors(g: Builder, boxes: Tensor, scores: Tensor, groups: Tensor, given: dict[str, Any]) -> Sequence[Tensor]:
    """The candidates that suppression leaves in each group, best first, and their scores."""
    nms, extra = given["nms"], int(given["legacy_plus_one"])

    def decay(overlap: Tensor) -> Tensor:
        if given["soft_nms_method"] == "gaussian":
            return g("Exp", g("Neg", overlap) * overlap / given["soft_nms_sigma"])
        return g("Where", g("Greater", overlap, nms), g("Sub", 1, overlap), 1)

    if given["soft_nms_enabled"]:
        return suppress_softly(g, boxes, scores, groups, decay, given["soft_nms_min_score_thres"], extra)
    require(nms >= 0, "ONNX takes no negative nms")
    order = ranking(g, scores, groups)
    kept = take(g, order, suppress_any(g, take(g, boxes, order), groups, nms, given["detections_per_im"], extra))
    return kept, take(g, scores, kept)


def _within_limit(g: Builder, scores: Tensor, image: Tensor, images: Tensor, limit: int) -> Tensor:
    """The best detections of each image that has too many, and all of any other in the order that they have."""
    order = argsort(g, image)
    if limit <= 0:
        return order
    image, sizes = take(g, image, order), counts(g, image, images)
    ranked = take(g, order, ranking(g, take(g, scores, order), image))
    order = g("Where", g("Greater", take(g, sizes, image), limit), ranked, order)
    return take(g, order, nonzero(g, g("Less", places_in_runs(g, sizes, image), limit)))


def box_with_nms_limit(
    g: Builder, scores: Tensor, boxes: Tensor, batch_splits: Tensor | None = None, **given: Any
) -> Sequence[Tensor]:
    require(not given["rotated"], _ROTATED)
    scores, boxes = g.matrix(scores, 1), g.matrix(boxes, 1)
    splits = lengths_of(g, batch_splits, scores) if batch_splits else g.dim(scores, 0)
    images, classes = g("Shape", splits), g.dim(scores, 1)
    # Without boxes for the background, Caffe2 takes its scores to be the last column.
    skipped = int(given["input_boxes_include_bg_cls"])
    foreground = g.transpose(columns(g, scores, 1) if skipped else columns(g, scores, 0, -1), [1, 0])
    found = g("NonZero", g("Greater", foreground, given["score_thresh"]))
    kind, row = take(g, found, 0), take(g, found, 1)
    image, chances = take(g, run_ids(g, splits, scores), row), g("GatherND", foreground, stack(g, kind, row))
    place = row if given["cls_agnostic_bbox_reg"] else row * (g.dim(boxes, 1) / 4) + kind + skipped
    boxes = take(g, g("Reshape", boxes, [-1, 4]), place)
    kept, chances = _survivors(g, boxes, chances, kind * images + image, given)
    cell = take(g, image * classes + kind + 1, kept)
    order = sort_by(g, _within_limit(g, chances, take(g, image, kept), images, given["detections_per_im"]), cell)
    boxes, kind, row, image = (take(g, x, take(g, kept, order)) for x in (boxes, kind, row, image))
    return (
        take(g, chances, order),
        boxes,
        kind + int(given["output_classes_include_bg_cls"]),
        counts(g, image, images),
        row - take(g, offsets(g, splits), image),
        g.reshape(counts(g, take(g, cell, order), images * classes), images, classes),
    )


def collect_rpn_proposals(g: Builder, *inputs: Tensor, rpn_post_nms_topN: int) -> Tensor:
    rois, scores = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
    return take(g, g("Concat", *rois, axis=0), _best(g, g.join(*map(g.vector, scores)), rpn_post_nms_topN))


def distribute_fpn_proposals(
    g: Builder,
    rois: Tensor,
    *,
    roi_canonical_scale: int,
    roi_canonical_level: int,
    roi_max_level: int,
    roi_min_level: int,
    legacy_plus_one: bool,
) -> Sequence[Tensor]:
    """Sizes are compared with powers of two, since a logarithm to base e would round some across a boundary."""
    areas = area(g, columns(g, rois, 1), int(legacy_plus_one))
    size = g("Sqrt", g.fail_if(g("Not", g("GreaterOrEqual", areas, 0)), areas)) / roi_canonical_scale + 1e-6
    above = range(roi_min_level + 1, roi_max_level + 1)
    passed = (g.cast(g("GreaterOrEqual", size, 2.0 ** (level - roi_canonical_level)), np.int64) for level in above)
    levels = reduce(Tensor.__add__, passed, g("Expand", np.int64(0), g("Shape", size)))
    chosen = [nonzero(g, g("Equal", levels, level)) for level in range(len(above) + 1)]
    return *(take(g, rois, rows) for rows in chosen), argsort(g, g.join(*chosen))


def collect_and_distribute(g: Builder, *inputs: Tensor, **given: Any) -> Sequence[Tensor]:
    (rois,) = call(collect_rpn_proposals, g, inputs, given)
    return rois, *call(distribute_fpn_proposals, g, [rois], given)


CONVERTERS: dict[str, Converter] = {
    "BBoxTransform": bbox_transform,
    "BoxWithNMSLimit": box_with_nms_limit,
    "CollectAndDistributeFpnRpnProposals": collect_and_distribute,
    "CollectRpnProposals": collect_rpn_proposals,
    "DistributeFpnProposals": distribute_fpn_proposals,
    "GenerateProposals": generate_proposals,
}
