"""Operators that report a tensor's shape, or move its elements into another one."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import max_dim, min_dim

from c2jax.errors import OperatorError
from c2jax.kernels.symbolic import is_symbolic
from c2jax.ops.checks import require, require_at_least, require_same_dtype
from c2jax.ops.registry import operator, past_first_axis
from c2jax.ops.sizes import require_room
from c2jax.ops.tensors import Concrete, Order, as_matrix, axis_of, numpy_for, widest
from c2jax.values import describe

__all__ = [
    "concat",
    "expand",
    "expand_dims",
    "flatten",
    "flatten_to_vec",
    "has_elements",
    "is_empty",
    "merge_dim",
    "numpy_tile",
    "prepend_dim",
    "reshape",
    "resize_like",
    "shape",
    "size",
    "slice",
    "split",
    "squeeze",
    "tile",
    "transpose",
]


@operator("Shape", shape_outputs=(0,), strings=True, differentiable=False)
def shape(x: Array, *, axes: Sequence[int] = ()) -> Concrete:
    """The dimensions of x, or only those that `axes` lists."""
    require(all(0 <= axis < x.ndim for axis in axes), "axes {} must be at least 0 and below {}", axes, x.ndim)
    return numpy_for(*x.shape).array([x.shape[axis] for axis in axes] or x.shape, widest(np.int64))


@operator("Size", shape_outputs=(0,), strings=True, differentiable=False)
def size(x: Array) -> Concrete:
    """The number of elements."""
    return numpy_for(x.size).array(x.size, widest(np.int64))


@operator("IsEmpty", shape_outputs=(0,), strings=True, differentiable=False)
def is_empty(x: Array) -> Concrete:
    """Whether x has no elements."""
    return np.array(x.size == 0)


@operator("HasElements", shape_outputs=(0,), strings=True, differentiable=False)
def has_elements(*xs: Array) -> Concrete:
    """Whether any input has an element."""
    return np.array(any(x.size for x in xs))


@operator(
    "Reshape",
    static=("new_shape",),
    shape_outputs=(1,),
    strings=True,
    rowwise=lambda given: (given["shape"] or [1])[0] in (0, -1),
)
def reshape(
    x: Array, new_shape: Concrete | None = None, *, shape: Sequence[int] | None = None
) -> tuple[Array, Concrete]:
    """x in a new shape, where 0 keeps a dimension and -1 takes what is left; also the old shape."""
    require(new_shape is None or shape is None, "it has the shape as an input and as an argument; drop one")
    require(new_shape is None or new_shape.ndim == 1, "its input 'new_shape' must be a vector")
    asked = _integers("shape", new_shape, shape)
    is_valid = asked.count(-1) <= 1 and all(is_symbolic(dim) or dim >= -1 for dim in asked)
    require(is_valid, "shape {} may hold one -1 at most", asked)
    if x.size:
        dims = [x.shape[i] if dim == 0 and i < x.ndim else dim for i, dim in enumerate(asked)]
        rest = x.size // (-math.prod(dims) or 1)
    else:  # Caffe2 takes the zeros literally when there is no data
        dims, rest = asked, 0
    dims = [rest if dim == -1 else dim for dim in dims]
    require(math.prod(dims) == x.size, "{} elements do not fit the shape {}", x.size, asked)
    array = numpy_for(*x.shape).array
    return x.reshape(dims), array(x.shape, widest(np.int64) if new_shape is None else new_shape.dtype)


@operator("ResizeLike", strings=True, mixes=True, constant=("like",))
def resize_like(x: Array, like: Array) -> Array:
    """The elements of x in the shape of `like`."""
    require(x.size == like.size, "{} elements do not fit the shape {}", x.size, list(like.shape))
    return x.reshape(like.shape)


@operator("Flatten", strings=True, rowwise=past_first_axis)
def flatten(x: Array, *, axis: int = 1) -> Array:
    """A matrix whose rows are the dimensions before `axis`."""
    require(0 <= axis <= x.ndim, "axis {} must be between 0 and {}", axis, x.ndim)
    return as_matrix(x, axis)


@operator("FlattenToVec", strings=True)
def flatten_to_vec(x: Array) -> Array:
    """All elements as one vector."""
    require(x.ndim > 0, "its input is a scalar; use Reshape or ExpandDims")
    return x.ravel()


@operator("ExpandDims", strings=True, rowwise=lambda given: min(given["dims"], default=0) > 0)
def expand_dims(x: Array, *, dims: Sequence[int]) -> Array:
    """x with a dimension of 1 at each position in `dims`, counted in the result."""
    return lax.expand_dims(x, _distinct(dims, x.ndim + len(set(dims))))


@operator("Squeeze", strings=True, rowwise=lambda given: min(given["dims"], default=0) > 0)
def squeeze(x: Array, *, dims: Sequence[int]) -> Array:
    """x without the dimensions in `dims`, each of which must be 1."""
    axes = _distinct(dims, x.ndim)
    require(all(x.shape[axis] == 1 for axis in axes), "the dimensions at {} must all be 1", axes)
    return lax.squeeze(x, axes)


@operator("PrependDim", strings=True)
def prepend_dim(x: Array, *, dim_size: int) -> Array:
    """x with its first dimension divided into `dim_size` equal runs."""
    require(x.ndim > 0, "its input is a scalar; use ExpandDims")
    require(dim_size > 0 and x.shape[0] % dim_size == 0, "dim_size {} must divide {} rows", dim_size, x.shape[0])
    return x.reshape(dim_size, x.shape[0] // dim_size, *x.shape[1:])


@operator("MergeDim", strings=True)
def merge_dim(x: Array) -> Array:
    """x with its first two dimensions made one."""
    require(x.ndim >= 2, "its input needs at least 2 dimensions")
    return x.reshape(x.shape[0] * x.shape[1], *x.shape[2:])


@operator("Transpose", strings=True)
def transpose(x: Array, *, axes: Sequence[int] = ()) -> Array:
    """x with its dimensions in the order `axes`, by default reversed."""
    order = list(axes) or list(range(x.ndim))[::-1]
    require(sorted(order) == list(range(x.ndim)), "axes {} must list each of {} axes once", order, x.ndim)
    return x.transpose(order)


@operator("Expand", static=("shape",), strings=True)
def expand(x: Array, shape: Concrete) -> Array:
    """x broadcast against `shape`, in which an entry below 1 counts as 1."""
    dims = _integers("shape", shape)
    try:
        target = jnp.broadcast_shapes(x.shape, tuple(max_dim(dim, 1) for dim in dims))
    except ValueError:
        raise OperatorError(f"the shapes {list(x.shape)} and {dims} do not broadcast") from None
    require_room(*target, itemsize=x.dtype.itemsize)
    return jnp.broadcast_to(x, target)


@operator("Tile", static=("tiles_input", "axis_input"), strings=True)
def tile(
    x: Array,
    tiles_input: Concrete | None = None,
    axis_input: Concrete | None = None,
    *,
    tiles: int | None = None,
    axis: int | None = None,
) -> Array:
    """`tiles` copies of x, joined along `axis`. Either may be an input; an int64 count alone means axis 0."""
    copies, along = tiling(x.ndim, tiles_input, axis_input, tiles=tiles, axis=axis)
    return _repeat(x, [copies if i == along else 1 for i in range(x.ndim)])


def tiling(
    ndim: int,
    tiles_input: Concrete | None = None,
    axis_input: Concrete | None = None,
    *,
    tiles: int | None,
    axis: int | None,
) -> tuple[int, int]:
    """How many copies Tile makes, and along which axis."""
    copies, axes = _integers("tiles", tiles_input, tiles), _integers("axis", axis_input, axis)
    require(len(copies) == len(axes) == 1, "tiles {} and axis {} must be one number each", copies, axes)
    # Published models rely on this: Caffe2 ignores the argument `axis` if the count is an int64 input.
    wide = tiles_input is not None and tiles_input.dtype == np.int64 and axis_input is None
    return copies[0], axis_of(0 if wide else axes[0], ndim)


@operator("NumpyTile", static=("repeats",), strings=True)
def numpy_tile(x: Array, repeats: Concrete) -> Array:
    """Copies of x, `repeats[i]` of them along axis i."""
    require(repeats.shape == (x.ndim,), "repeats needs one number for each of {} dimensions", x.ndim)
    return _repeat(x, _integers("repeats", repeats))


@operator("Slice", static=("starts_input", "ends_input"), strings=True)
def slice(
    x: Array,
    starts_input: Concrete | None = None,
    ends_input: Concrete | None = None,
    *,
    starts: Sequence[int] | None = None,
    ends: Sequence[int] | None = None,
) -> Array:
    """x from `starts` up to `ends`, cut along one axis. -1 is the position after the last element."""
    lows, highs = _integers("starts", starts_input, starts), _integers("ends", ends_input, ends)
    require(len(lows) == len(highs) <= x.ndim, "starts {} and ends {} need one entry per axis", lows, highs)
    first, last = [0] * x.ndim, list(x.shape)
    for axis, (dim, *bounds) in enumerate(zip(x.shape, lows, highs, strict=False)):
        if dim:  # Caffe2 takes any bounds on an empty axis
            first[axis], last[axis] = (min_dim(dim, at if at >= 0 else dim + 1 + at) for at in bounds)
            for low, high in (0, first[axis]), (first[axis], last[axis]):
                require_at_least(high, low, "{} to {} is no range within {} elements", *bounds, dim)
    y = lax.slice(x, first, last)
    cut = [axis for axis in range(x.ndim) if y.shape[axis] != x.shape[axis]]
    require(len(cut) <= 1, "it cuts the axes {}; use one Slice for each", cut)
    return y


@operator(
    "Concat",
    "DepthConcat",
    shape_outputs=(1,),
    strings=True,
    rowwise=lambda given: given["axis"] is None or given["axis"] > 0,
)
def concat(
    *xs: Array, axis: int | None = None, order: Order | None = None, add_axis: bool = False
) -> tuple[Array, Concrete]:
    """The inputs joined along `axis` (by default the channels) or stacked on a new one; also their lengths."""
    require(len(xs) > 0, "it needs at least one input")
    require_same_dtype(*xs)
    ndim, stack = xs[0].ndim, add_axis and axis is not None
    along = joint_axis(axis, order, ndim + stack)
    # Caffe2 compares only as many dimensions as the first input has, so a column may follow a vector.
    parts = [x.reshape(x.shape[:ndim]) if math.prod(x.shape[ndim:]) == 1 else x for x in xs]
    require(all(x.ndim == ndim for x in parts), "its inputs must all have {} dimensions", ndim)
    if stack:
        parts = [lax.expand_dims(x, [along]) for x in parts]
    others = {x.shape[:along] + x.shape[along + 1 :] for x in parts}
    require(len(others) == 1, "its inputs must agree in every dimension but axis {}", along)
    sizes = [x.shape[along] for x in parts]
    return lax.concatenate(parts, along), numpy_for(*sizes).array(sizes, np.int32)


@operator("Split", "DepthSplit", static=("lengths",), strings=True)
def split(
    x: Array,
    lengths: Concrete | None = None,
    *,
    split: Sequence[int] = (),
    axis: int | None = None,
    order: Order | None = None,
    add_axis: bool = False,
    num_outputs: int | None = None,
) -> tuple[Array, ...]:
    """Pieces of x along `axis`, of the given lengths or all equal. `add_axis` undoes Concat's stacking."""
    require(lengths is None or not split, "it has the lengths as an input and as an argument; drop one")
    along, unstack = joint_axis(axis, order, x.ndim), add_axis and axis is not None
    dim, sizes = x.shape[along], _integers("split", lengths, split)
    pieces = num_outputs or len(sizes) or (dim if unstack else 0)
    require(pieces > 0, "it needs the lengths of the pieces, or num_outputs")
    if unstack:
        require(pieces == dim, "with add_axis it needs {} outputs, not {}", dim, pieces)
        return tuple(jnp.unstack(x, axis=along))
    if not sizes:
        require(dim % pieces == 0, "{} does not divide into {} equal pieces; set 'split'", dim, pieces)
        sizes = [dim // pieces] * pieces
    require(len(sizes) == pieces, "it has {} outputs for the lengths {}", pieces, sizes)
    require(min(sizes) >= 0 and sum(sizes) == dim, "lengths {} must be 0 or more and sum to {}", sizes, dim)
    return tuple(lax.split(x, sizes, along))


def _integers(name: str, tensor: Concrete | None, argument: Sequence[int] | int | None = None) -> list[int]:
    """Numbers that may come as an input or, failing that, as an argument."""
    if tensor is not None:
        require(tensor.dtype.kind in "iu", "its {} must be integer, not {}; cast it", name, describe(tensor))
        return tensor.ravel().tolist()
    if argument is None:
        raise OperatorError(f"it needs {name!r}, as an argument or as an input")
    return np.ravel(argument).tolist()


def _distinct(dims: Sequence[int], ndim: int) -> list[int]:
    axes = sorted(set(dims))
    require(len(axes) > 0, "its argument 'dims' is empty")
    require(axes[0] >= 0 and axes[-1] < ndim, "dims {} must be at least 0 and below {}", axes, ndim)
    return axes


def _repeat(x: Array, repeats: list[int]) -> Array:
    require(min(repeats, default=0) >= 0, "it cannot make {} copies", min(repeats, default=0))
    require_room(*(dim * n for dim, n in zip(x.shape, repeats, strict=True)), itemsize=x.dtype.itemsize)
    return jnp.tile(x, repeats)


def joint_axis(axis: int | None, order: Order | None, ndim: int) -> int:
    """The axis of Concat and Split. To them NHWC means axis 3, whatever the rank."""
    require(axis is None or order is None, "it has both 'axis' and 'order'; drop one")
    return axis_of(stated_axis(axis, order), ndim)


def stated_axis(axis: int | None, order: Order | None) -> int:
    """The axis that Concat's or Split's arguments name, which may be negative or out of range."""
    return axis if axis is not None else 3 if order == "NHWC" else 1
