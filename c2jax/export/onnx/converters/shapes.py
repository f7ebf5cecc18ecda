"""Operators that report shapes, move elements, pick them, or fill a shape."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from c2jax.export.onnx.builder import END, Builder, Converter, Tensor, same
from c2jax.export.onnx.converters.indexing import columns, nonzero, put
from c2jax.ops.tensor.shapes import joint_axis
from c2jax.ops.tensors import Order


def reshape(g: Builder, x: Tensor, given: Tensor | None = None, *, shape: Sequence[int] | None) -> Sequence[Tensor]:
    asked, old = g.integers(given, shape), g("Shape", x)
    if asked.value is not None and asked.value.all():
        return g("Reshape", x, asked), old
    # Where there is no data, Caffe2 takes 0 and -1 for lengths of 0. ONNX would copy the first, and fail on the second.
    rank = g("Shape", asked)
    kept = g("Slice", g.join(old, g("Expand", np.int64(0), rank)), [0], rank)
    found = g("Where", g("Equal", asked, 0), kept, asked)
    return g.reshape(x, g("Where", g("Equal", g("Size", x), 0), g("Max", asked, 0), found)), old


def tile(
    g: Builder, x: Tensor, copies: Tensor | None = None, along: Tensor | None = None, *, tiles: int, axis: int
) -> Tensor:
    axis = 0 if copies and copies.dtype == np.int64 else axis  # Caffe2's quirk, as in `ops.tile`
    chosen = g("Equal", g("Mod", g.integers(along, axis), x.ndim), range(x.ndim))
    return g("Tile", x, g("Where", chosen, g.integers(copies, tiles), 1))


def slice_(
    g: Builder, x: Tensor, lows: Tensor | None = None, highs: Tensor | None = None, *, starts: Any, ends: Any
) -> Tensor:
    def position(at: Tensor) -> Tensor:
        """To Caffe2, -1 is the position after the last element."""
        return g("Where", g("Equal", at, -1), END, g("Where", g("Less", at, 0), at + 1, at))

    first, last = position(g.integers(lows, starts)), position(g.integers(highs, ends))
    if first.value is None or last.value is None:
        return g("Slice", x, first, last, range(np.prod(lows.shape, dtype=int) if lows else len(starts)))
    axes = np.flatnonzero((first.value != 0) | (last.value != END)).astype(np.int64)
    return g("Slice", x, first.value[axes], last.value[axes], axes) if axes.size else x


def concat(g: Builder, *xs: Tensor, axis: int | None, order: Order | None, add_axis: bool = False) -> Sequence[Tensor]:
    ndim, stack = xs[0].ndim, add_axis and axis is not None
    along = joint_axis(axis, order, ndim + stack)
    parts = [g("Squeeze", x, range(ndim, x.ndim)) if x.ndim > ndim else x for x in xs]
    parts = [g.unsqueeze(x, [along] if stack else []) for x in parts]
    return g("Concat", *parts, axis=along), g.join(*(g.dim(x, along) for x in parts))


def split(
    g: Builder,
    x: Tensor,
    lengths: Tensor | None = None,
    *,
    split: Sequence[int],
    axis: int | None,
    order: Order | None,
    add_axis: bool,
    outputs: Sequence[Tensor],
) -> Sequence[Tensor]:
    along, unstack, dtypes = joint_axis(axis, order, x.ndim), add_axis and axis is not None, [x.dtype] * len(outputs)
    if (lengths or split) and not unstack:
        return g.with_outputs("Split", dtypes, x, g.integers(lengths, split), axis=along)
    parts = g.with_outputs("Split", dtypes, x, axis=along, num_outputs=len(outputs))
    return [g("Squeeze", part, [along]) if unstack else part for part in parts]


def gather(
    g: Builder, data: Tensor, indices: Tensor, *, axis: int = 1, match_outer: bool, wrap_indices: bool | None = None
) -> Tensor:
    if not (axis == 0 if wrap_indices is None else wrap_indices):
        indices = g.nonnegative(indices)
    if match_outer:
        return g("GatherND", data, g.unsqueeze(g.cast(indices, np.int64), [-1]), batch_dims=axis % data.ndim)
    return g("Gather", data, indices if indices.dtype == np.int32 else g.cast(indices, np.int64), axis=axis)


def scatter(g: Builder, data: Tensor, indices: Tensor, updates: Tensor, *, axis: int, add: bool = False) -> Tensor:
    used = g("Slice", updates, [0] * data.ndim, g("Shape", indices))
    return put(g, data, lambda x: g("GatherElements", x, g.nonnegative(indices), axis=axis), used, add=add)


def boolean_mask(g: Builder, data: Tensor, mask: Tensor) -> Sequence[Tensor]:
    positions = nonzero(g, mask)
    return g("Gather", data, positions), positions


def unique(g: Builder, x: Tensor) -> Sequence[Tensor]:
    values, _, places = g.with_outputs("Unique", [np.int64] * 3, g.cast(x, np.int64), sorted=1)
    return values, places


def one_hot(g: Builder, indices: Tensor, width: Tensor) -> Tensor:
    columns = g.arange(g.integers(width))
    checked = g("Gather", columns, g.nonnegative(indices))
    return g("Equal", g.unsqueeze(checked, [1]), columns)


def range_(g: Builder, *bounds: Tensor) -> Tensor:
    given = [g.scalar(bound) for bound in bounds]
    return g("Range", *([0, *given, 1] if len(given) == 1 else [*given, 1][:3]))


def _fill_shape(g: Builder, x: Tensor | None, given: dict[str, Any]) -> Tensor:
    if not x:
        return g.integers(None, given["shape"])
    shape = g.integers(x) if given["input_as_shape"] else g("Shape", x)
    return g.join(shape, given["extra_shape"]) if given["extra_shape"] else shape


def constant_fill(
    g: Builder, x: Tensor, fill: Tensor | None = None, *, outputs: Sequence[Tensor], **given: Any
) -> Tensor:
    dtype = outputs[0].dtype
    element = g.scalar(fill) if fill else np.array(given["value"] or (b"" if dtype.kind == "O" else 0), dtype)
    return g("Expand", element, _fill_shape(g, x, given))


def given_fill(g: Builder, x: Tensor, *, values: np.ndarray | None, outputs: Sequence[Tensor], **given: Any) -> Tensor:
    return g("Reshape", np.array(() if values is None else values, outputs[0].dtype), _fill_shape(g, x, given))


def range_fill(g: Builder, x: Tensor | None = None, **given: Any) -> Tensor:
    shape = _fill_shape(g, x, given)
    return g.reshape(g.arange(g("ReduceProd", g.join([1], shape))), shape)


def _draw(g: Builder, kind: str, shape: Tensor, dtype: type = np.float32) -> Tensor:
    return g(f"Random{kind}Like", g("Expand", np.zeros((), dtype), shape))


def uniform_fill(
    g: Builder, x: Tensor | None = None, *bounds: Tensor, outputs: Sequence[Tensor], **given: Any
) -> Tensor:
    whole = outputs[0].dtype.kind == "i"
    dtype = np.float64 if whole else np.float32
    low, high = (g.scalar(g.cast(b, dtype)) for b in bounds or (g.constant(given["min"]), g.constant(given["max"])))
    draws = _draw(g, "Uniform", _fill_shape(g, x, given), dtype)
    return g("Floor", draws * (high - low + 1)) + low if whole else draws * (high - low) + low


def gaussian_fill(g: Builder, x: Tensor | None = None, *, mean: float, std: float, **given: Any) -> Tensor:
    return _draw(g, "Normal", _fill_shape(g, x, given)) * std + mean


def weighted_sample(g: Builder, weights: Tensor, values: Tensor | None = None) -> Sequence[Tensor]:
    totals = g("CumSum", g.cast(weights, np.float32), np.int64(1))
    drawn = _draw(g, "Uniform", g.join(g.dim(weights, 0), [1])) * columns(g, totals, -1)
    indices = g("ArgMax", g.cast(g("Greater", totals, drawn), np.int32), axis=1)
    return (indices, g("GatherElements", values, indices, axis=1)) if values else [indices]


def _fan_scale(g: Builder, shape: Tensor, axis: int, variance: float) -> Tensor:
    """sqrt(variance / fan), where the fan is the number of elements that share one index of `axis`."""
    fan = g("ReduceProd", shape, keepdims=0) / g("Gather", shape, np.int64(axis))
    return g("Sqrt", g("Div", variance, g.cast(fan, np.float32)))


def xavier_fill(g: Builder, x: Tensor | None = None, **given: Any) -> Tensor:
    shape = _fill_shape(g, x, given)
    return (_draw(g, "Uniform", shape) * 2 - 1) * _fan_scale(g, shape, 0, 3)


def msra_fill(g: Builder, x: Tensor | None = None, **given: Any) -> Tensor:
    shape = _fill_shape(g, x, given)
    return _draw(g, "Normal", shape) * _fan_scale(g, shape, 1, 2)


CONVERTERS: dict[str, Converter] = {
    **{f"GivenTensor{kind}Fill": given_fill for kind in ("", "Bool", "Double", "Int16", "Int", "Int64", "String")},
    "BatchGather": gather,
    "BatchPermutation": partial(gather, axis=0, match_outer=False, wrap_indices=False),
    "BooleanMask": boolean_mask,
    "Concat": concat,
    "ConstantFill": constant_fill,
    "Expand": lambda g, x, shape: g("Expand", x, g("Max", g.integers(shape), 1)),
    "ExpandDims": lambda g, x, *, dims: g.unsqueeze(x, sorted(set(dims))),
    "Flatten": lambda g, x, *, axis: g("Flatten", x, axis=axis),
    "FlattenToVec": lambda g, x: g.vector(x),
    "Gather": gather,
    "GaussianFill": gaussian_fill,
    "MergeDim": lambda g, x: g.reshape(x, g.dim(x, 0) * g.dim(x, 1), g("Shape", x, start=2)),
    "MSRAFill": msra_fill,
    "NumpyTile": lambda g, x, repeats: g("Tile", x, g.integers(repeats)),
    "OneHot": one_hot,
    "PrependDim": lambda g, x, *, dim_size: g.reshape(x, [dim_size], g.dim(x, 0) / dim_size, g("Shape", x, start=1)),
    "Range": range_,
    "RangeFill": range_fill,
    "Reshape": reshape,
    "ResizeLike": lambda g, x, like: g.reshape(x, g("Shape", like)),
    "Scatter": scatter,
    "Shape": lambda g, x, *, axes: g("Gather", g("Shape", x), axes) if axes else g("Shape", x),
    "Size": same("Size"),
    "Slice": slice_,
    "Split": split,
    "Squeeze": lambda g, x, *, dims: g("Squeeze", x, sorted(set(dims))),
    "Tile": tile,
    "Transpose": lambda g, x, *, axes: g.transpose(x, axes or reversed(range(x.ndim))),
    "UniformFill": uniform_fill,
    "UniformIntFill": uniform_fill,
    "Unique": unique,
    "WeightedSample": weighted_sample,
    "XavierFill": xavier_fill,
}
