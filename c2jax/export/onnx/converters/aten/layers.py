"""ATen's embeddings, normalizations, distances and resampling."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from c2jax.export.onnx.builder import END, Builder, Converter, Tensor, call
from c2jax.export.onnx.converters import layers, segments
from c2jax.export.onnx.converters.aten.mathematics import norm
from c2jax.export.onnx.converters.indexing import take
from c2jax.ops.checks import require


def _embedding_bag(
    g: Builder,
    table: Tensor,
    ids: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    mode: int,
    include_last_offset: bool,
    padding_idx: int,
) -> Sequence[Tensor]:
    require(padding_idx < 0, "its padding_idx has no ONNX form")
    edges = g.cast(offsets, np.int64) if include_last_offset else g.join(g.cast(offsets, np.int64), g("Shape", ids))
    lengths = g("Slice", edges, [1], [END]) - g("Slice", edges, [0], [-1])
    used = [g("Slice", x, [0], g("Slice", edges, [-1], [END])) for x in (weights, ids) if x]
    reduced = "WeightedSum" if weights else ("Sum", "Mean", "Max")[mode]
    return call(segments.CONVERTERS[f"SparseLengths{reduced}"], g, [table, *used, lengths], {})


def _layer_norm(
    g: Builder, x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    scale, shift = weight or np.ones(shape, x.dtype), bias and g.cast(bias, x.dtype)
    return g("LayerNormalization", x, scale, shift, axis=-len(shape), epsilon=eps)


def _group_norm(g: Builder, x: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    scale, shift = weight or g.constant([1.0]), bias or g.constant([0.0])
    return layers.group_norm(g, x, scale, shift, group=groups, epsilon=eps, order="NCHW")[0]


def _batch_norm(
    g: Builder, x: Tensor, w: Tensor, b: Tensor, mean: Tensor, var: Tensor, own: bool, momentum: float, eps: float
) -> Tensor:
    return layers.spatial_bn(g, x, w, b, mean, var, is_test=not own, epsilon=eps, num_batches=1, order="NCHW")


def _instance_norm(
    g: Builder, x: Tensor, w: Tensor, b: Tensor, mean: Tensor, var: Tensor, own: bool, momentum: float, eps: float
) -> Tensor:
    if own:
        return layers.instance_norm(g, x, w, b, epsilon=eps, order="NCHW")[0]
    return _batch_norm(g, x, w, b, mean, var, own, momentum, eps)


def _cosine_similarity(g: Builder, a: Tensor, b: Tensor, dim: int, eps: float) -> Tensor:
    a, b = g("Expand", a, g("Shape", b)), g("Expand", b, g("Shape", a))
    aa, ab, bb = (g("ReduceSum", each, [dim], keepdims=0) for each in (a * a, a * b, b * b))
    return ab / g("Sqrt", g("Max", aa * bb, eps * eps))


def _pairwise_distance(g: Builder, a: Tensor, b: Tensor, p: float, eps: float, keepdim: bool) -> Tensor:
    return norm(g, replace(a - b + eps, shape=max(a.shape, b.shape, key=len)), p, -1, keepdim)


def _nearest(g: Builder, x: Tensor, axis: int, old: Tensor, new: Tensor) -> Tensor:
    positions = g.cast(g.arange(new), np.float32) * (g.cast(old, np.float32) / g.cast(new, np.float32))
    return g("Gather", x, g("Min", g.cast(positions, np.int64), old - 1), axis=axis)


def _adaptive(kind: str, g: Builder, x: Tensor, axis: int, old: Tensor, new: Tensor) -> Tensor:
    """Each window is read at as many taps as the longest has."""
    window = g.unsqueeze(g.arange(new), [1])
    starts, ends = window * old / new, (window * old + old + new - 1) / new
    taps = starts + g.arange(g("ReduceMax", ends - starts))
    picked = g("Gather", x, g("Min", taps, ends - 1), axis=axis)
    if kind == "Max":
        return g("ReduceMax", picked, [axis + 1], keepdims=0)
    inside, sizes = (g.unsqueeze(each, range(2, 1 - axis + x.ndim)) for each in (g("Less", taps, ends), ends - starts))
    return g("ReduceSum", g("Where", inside, picked, 0) / g.cast(sizes, x.dtype), [axis + 1], keepdims=0)


def _by_axis(resample: Callable[..., Tensor], rank: int, g: Builder, x: Tensor, sizes: Tensor, *_: bool) -> Tensor:
    for slot, axis in enumerate(range(x.ndim - rank, x.ndim)):
        x = replace(resample(g, x, axis, g.dim(x, axis), take(g, sizes, [slot])), shape=x.shape)
    return x


def _resize(mode: str, rank: int, g: Builder, x: Tensor, sizes: Tensor, align_corners: bool) -> Tensor:
    how = {"mode": mode, "coordinate_transformation_mode": "align_corners" if align_corners else "half_pixel"}
    return g("Resize", x, None, None, g.join(g("Shape", x, end=-rank), g.reshape(sizes, [rank])), dtype=x.dtype, **how)


def _grid_sampler(g: Builder, x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool) -> Tensor:
    require(x.ndim == 4, "ONNX samples only images with two spatial axes")
    how = {"mode": ("bilinear", "nearest")[mode], "padding_mode": ("zeros", "border", "reflection")[padding]}
    return g("GridSample", x, grid, dtype=x.dtype, align_corners=int(align_corners), **how)


CONVERTERS: dict[str, Converter] = {
    **{f"adaptive_avg_pool{n}d": partial(_by_axis, partial(_adaptive, "Mean"), n) for n in (1, 2, 3)},
    **{f"adaptive_max_pool{n}d": partial(_by_axis, partial(_adaptive, "Max"), n) for n in (1, 2, 3)},
    **{f"upsample_nearest{n}d": partial(_by_axis, _nearest, n) for n in (1, 2, 3)},
    **{f"upsample_{prefix}linear{n}d": partial(_resize, "linear", n) for n, prefix in enumerate(["", "bi", "tri"], 1)},
    "batch_norm": _batch_norm,
    "cosine_similarity": _cosine_similarity,
    "embedding": lambda g, table, ids, padding_idx: take(g, table, g.nonnegative(ids)),
    "embedding_bag _embedding_bag": _embedding_bag,
    "grid_sampler grid_sampler_2d": _grid_sampler,
    "group_norm": _group_norm,
    "instance_norm": _instance_norm,
    "layer_norm": _layer_norm,
    "pairwise_distance": _pairwise_distance,
    "upsample_bicubic2d": partial(_resize, "cubic", 2),
}
