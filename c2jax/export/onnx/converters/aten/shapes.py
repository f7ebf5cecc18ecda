"""ATen's operators that arrange elements, or read and write them by index."""

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from c2jax.export.onnx.builder import END, Builder, Converter, Tensor
from c2jax.export.onnx.converters.images import pad
from c2jax.export.onnx.converters.indexing import nonzero, put, stack, take
from c2jax.export.onnx.converters.shapes import one_hot, scatter
from c2jax.ops.checks import require


def _flip(g: Builder, x: Tensor, dims: Sequence[int]) -> Tensor:
    axes = np.ravel(dims).tolist()
    return g("Slice", x, [-1] * len(axes), [-END] * len(axes), axes, [-1] * len(axes))


def _roll(g: Builder, x: Tensor, shifts: Sequence[int], dims: Sequence[int]) -> Tensor:
    y = g.vector(x) if dims in ((), []) else x
    for shift, dim in np.broadcast(shifts, 0 if dims in ((), []) else dims):
        size = g.dim(y, axis := int(dim) % x.ndim)
        y = g("Gather", y, g("Mod", g.arange(size) - int(shift), g("Max", size, 1)), axis=axis)
    return g.reshape(y, g("Shape", x))


def _transpose(g: Builder, x: Tensor, first: int, second: int) -> Tensor:
    order = list(range(x.ndim))
    order[first], order[second] = order[second], order[first]
    return g.transpose(x, order)


def _narrow(g: Builder, x: Tensor, dim: int, start: int, length: int) -> Tensor:
    return g("Gather", x, range(start, start + length), axis=dim)


def _repeat(g: Builder, x: Tensor, repeats: Tensor) -> Tensor:
    return g("Tile", g("Expand", x, g("Min", g("Max", repeats, 1), 1)), repeats)


def _pixel_shuffle(g: Builder, x: Tensor, factor: int) -> Tensor:
    require(x.ndim == 4, "ONNX shuffles only a batch of images")
    return g("DepthToSpace", x, blocksize=factor, mode="CRD")


def _pad(mode: str, g: Builder, x: Tensor, padding: Sequence[int], value: float | None = None) -> Tensor:
    pairs = np.reshape(padding, (-1, 2))[::-1]
    return pad(g, x, pairs, value, x.ndim - len(pairs), mode)


def _meshgrid(g: Builder, xs: Sequence[Tensor]) -> list[Tensor]:
    shape = g.join(*(g("Shape", g.vector(x)) for x in xs))
    return [g("Expand", g.unsqueeze(g.vector(x), range(1, len(xs) - i)), shape) for i, x in enumerate(xs)]


def _where_true(g: Builder, mask: Tensor) -> Tensor:
    return g.transpose(g("NonZero", g.cast(mask, bool)), [1, 0])


def _index(g: Builder, x: Tensor, indices: Sequence[Tensor]) -> Tensor:
    vectors = []
    for each in indices:
        if each.dtype in (bool, np.uint8):
            vectors += [g("Gather", _where_true(g, each), np.int64(axis), axis=1) for axis in range(each.ndim)]
        else:
            vectors.append(g.cast(each, np.int64))
    if len(vectors) == 1:
        return take(g, x, vectors[0])
    shape = g("Shape", reduce(Tensor.__add__, vectors))
    return g("GatherND", x, stack(g, *(g("Expand", each, shape) for each in vectors)))


def _masked_select(g: Builder, x: Tensor, mask: Tensor) -> Tensor:
    x, mask = g("Expand", x, g("Shape", mask)), g("Expand", g.cast(mask, bool), g("Shape", x))
    return take(g, g.vector(x), nonzero(g, g.vector(mask)))


def _index_put(g: Builder, x: Tensor, inputs: Sequence[Tensor], accumulate: bool) -> Tensor:
    return put(g, x, lambda each: _index(g, each, inputs[:-1]), inputs[-1], add=accumulate)


def _index_select(g: Builder, x: Tensor, dim: int, index: Tensor) -> Tensor:
    return g("Gather", x, g.nonnegative(g.vector(index)), axis=dim)


def _index_add(g: Builder, x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: float) -> Tensor:
    return put(g, x, lambda each: _index_select(g, each, dim, index), source * alpha, add=True)


def _index_copy(g: Builder, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return put(g, x, lambda each: g("Gather", each, g.vector(g.cast(index, np.int64)), axis=dim), source)


def _scatter(g: Builder, x: Tensor, dim: int, index: Tensor, source: Tensor | None, value: float) -> Tensor:
    return scatter(g, x, index, source or g("Expand", np.array(value, x.dtype), g("Shape", index)), axis=dim)


def _one_hot(g: Builder, x: Tensor, classes: int) -> Tensor:
    return g.reshape(one_hot(g, g.vector(x), g.integers(None, classes)), g("Shape", x), [classes])


CONVERTERS: dict[str, Converter] = {
    "_dim_arange": lambda g, x, dim: g.arange(g.dim(x, dim % x.ndim)),
    "cat": lambda g, xs, dim, *, dtype: g("Concat", *(g.cast(x, dtype) for x in xs), axis=dim),
    "constant_pad_nd": partial(_pad, "constant"),
    "expand": lambda g, x, size, implicit: g("Expand", x, g("Abs", size)),
    "expand_as": lambda g, x, like: g("Expand", x, g("Shape", like)),
    "flip": _flip,
    "gather": lambda g, x, dim, index: g("GatherElements", x, g.nonnegative(index), axis=dim),
    "index": _index,
    "index_add": _index_add,
    "index_copy index_fill": _index_copy,
    "index_put": _index_put,
    "index_select": _index_select,
    "masked_select": _masked_select,
    "meshgrid": _meshgrid,
    "narrow": _narrow,
    "nonzero": _where_true,
    "one_hot": _one_hot,
    "permute": lambda g, x, dims: g.transpose(x, [dim % x.ndim for dim in dims]),
    "pixel_shuffle": _pixel_shuffle,
    "reflection_pad1d reflection_pad2d reflection_pad3d": partial(_pad, "reflect"),
    "repeat": _repeat,
    "replication_pad1d replication_pad2d replication_pad3d": partial(_pad, "edge"),
    "roll": _roll,
    "scatter": _scatter,
    "scatter_add": lambda g, x, dim, index, source: scatter(g, x, index, source, axis=dim, add=True),
    "select": lambda g, x, dim, index: g("Gather", x, np.int64(index), axis=dim),
    "stack": lambda g, xs, dim, *, dtype: g("Concat", *(g.unsqueeze(g.cast(x, dtype), [dim]) for x in xs), axis=dim),
    "transpose": _transpose,
    "tril": lambda g, x, diagonal: g("Trilu", x, np.int64(diagonal), upper=0),
    "triu": lambda g, x, diagonal: g("Trilu", x, np.int64(diagonal)),
    "view_as reshape_as": lambda g, x, like: g.reshape(x, g("Shape", like)),
}
