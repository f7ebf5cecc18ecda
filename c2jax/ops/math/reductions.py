"""Sums, means, extremes and norms: over chosen axes, over the first or last few, or over everything."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from c2jax.kernels.ties import extreme
from c2jax.ops.broadcasting import aligned_shape
from c2jax.ops.checks import require, require_in_range, require_numbers
from c2jax.ops.elementwise import magnitude
from c2jax.ops.registry import operator
from c2jax.ops.tensors import Float, Int, Order, axis_of
from c2jax.values import is_float

__all__ = [
    "colwise_max",
    "lp_norm",
    "reduce_back_max",
    "reduce_back_mean",
    "reduce_back_sum",
    "reduce_front_max",
    "reduce_front_mean",
    "reduce_front_sum",
    "reduce_front_weighted_sum",
    "reduce_l1",
    "reduce_l2",
    "reduce_max",
    "reduce_mean",
    "reduce_min",
    "reduce_sum",
    "reduce_tail_sum",
    "rowwise_max",
    "sum_elements",
    "sum_elements_int",
    "sum_reduce_like",
    "sum_sqr_elements",
]

Axes = tuple[int, ...]
Reducer = Callable[[Array, Axes], Array]


def _sum(x: Array, axes: Axes) -> Array:
    return jnp.sum(x, axes, promote_integers=False)


def _mean(x: Array, axes: Axes) -> Array:
    """The mean of nothing is 0, and that of integers rounds toward zero."""
    count = math.prod(x.shape[axis] for axis in axes)
    if count == 0:
        return _sum(x, axes)
    return jnp.mean(x, axes) if is_float(x) else lax.div(_sum(x, axes), jnp.asarray(count, x.dtype))


def _l2(x: Array, axes: Axes, caffe2_gradient: bool) -> Array:
    squares, total = _sum(x * x, axes), _sum(x, axes)
    # Where the norm is 0, Caffe2 gives every element slope 1.
    at_zero = total - lax.stop_gradient(total) if caffe2_gradient else 0
    return jnp.where(squares == 0, at_zero, jnp.sqrt(jnp.where(squares == 0, 1, squares)))


def _over_axes(reducer: Reducer, x: Array, axes: Sequence[int], keepdims: bool) -> Array:
    require_numbers(x)
    chosen = tuple(sorted({axis_of(axis, x.ndim) for axis in axes} or range(x.ndim)))
    y = reducer(x, chosen)
    return jnp.expand_dims(y, chosen) if keepdims else y


@operator("ReduceSum")
def reduce_sum(x: Array, *, axes: Sequence[int] = (), keepdims: bool = True) -> Array:
    """The sum over `axes`, by default all."""
    return _over_axes(_sum, x, axes, keepdims)


@operator("ReduceMean")
def reduce_mean(x: Float, *, axes: Sequence[int] = (), keepdims: bool = True) -> Array:
    """The mean over `axes`, by default all."""
    return _over_axes(_mean, x, axes, keepdims)


@operator("ReduceMax")
def reduce_max(x: Array, *, axes: Sequence[int] = (), keepdims: bool = True, caffe2_gradient: bool = False) -> Array:
    """The largest element over `axes`, by default all."""
    return _over_axes(partial(extreme, largest=True, whole=caffe2_gradient), x, axes, keepdims)


@operator("ReduceMin")
def reduce_min(x: Array, *, axes: Sequence[int] = (), keepdims: bool = True, caffe2_gradient: bool = False) -> Array:
    """The smallest element over `axes`, by default all."""
    return _over_axes(partial(extreme, largest=False, whole=caffe2_gradient), x, axes, keepdims)


@operator("ReduceL1")
def reduce_l1(x: Float, *, axes: Sequence[int] = (), keepdims: bool = True) -> Array:
    """The sum of magnitudes over `axes`, by default all."""
    return _over_axes(_sum, magnitude(x), axes, keepdims)


@operator("ReduceL2")
def reduce_l2(x: Float, *, axes: Sequence[int] = (), keepdims: bool = True, caffe2_gradient: bool = False) -> Array:
    """The Euclidean norm over `axes`, by default all."""
    return _over_axes(partial(_l2, caffe2_gradient=caffe2_gradient), x, axes, keepdims)


def _over_end(kind: str, x: Array, lengths: Array | None, count: int, caffe2_gradient: bool, *, front: bool) -> Array:
    """Reduce the first or last `count` axes. Each result may take only its own `lengths` leading elements."""
    require_numbers(x)
    require(0 <= count <= x.ndim, "num_reduce_dim must be between 0 and {}, but is {}", x.ndim, count)
    axes = tuple(range(count) if front else range(x.ndim - count, x.ndim))
    reducers: dict[str, Reducer] = {
        "sum": _sum,
        "mean": _mean,
        "max": partial(extreme, largest=True, whole=caffe2_gradient),
    }
    if lengths is None:
        return reducers[kind](x, axes) if x.size else _sum(x, axes)

    require(count == 1, "with lengths, num_reduce_dim must be 1, but is {}", count)
    x = jnp.moveaxis(x, axes[0], -1)
    results = math.prod(x.shape[:-1])
    require(lengths.size == results, "it needs {} lengths, one for each result, not {}", results, lengths.size)
    require_in_range(lengths, x.shape[-1] + 1, "length")
    lengths, last = lengths.reshape(x.shape[:-1]), (x.ndim - 1,)
    taken = jnp.arange(x.shape[-1], dtype=lengths.dtype) < lengths[..., None]
    # Caffe2 starts from the first element before it reads the length, so that is the result for length 0.
    first = _sum(x[..., :1], last)
    first = lax.stop_gradient(first) if caffe2_gradient else first
    if kind == "max":
        return jnp.where(lengths > 0, reducers[kind](jnp.where(taken, x, -jnp.inf), last), first)
    total = jnp.where(lengths > 0, _sum(jnp.where(taken, x, 0), last), first)
    return total if kind == "sum" else lax.div(total, lengths.astype(x.dtype))


@operator("ReduceFrontSum")
def reduce_front_sum(
    x: Array, lengths: Int | None = None, *, num_reduce_dim: int = 1, caffe2_gradient: bool = False
) -> Array:
    """The sum over the first dimensions, each cut to its length if given."""
    return _over_end("sum", x, lengths, num_reduce_dim, caffe2_gradient, front=True)


@operator("ReduceFrontMean")
def reduce_front_mean(
    x: Array, lengths: Int | None = None, *, num_reduce_dim: int = 1, caffe2_gradient: bool = False
) -> Array:
    """The mean over the first dimensions, each cut to its length if given."""
    return _over_end("mean", x, lengths, num_reduce_dim, caffe2_gradient, front=True)


@operator("ReduceFrontMax")
def reduce_front_max(
    x: Float, lengths: Int | None = None, *, num_reduce_dim: int = 1, caffe2_gradient: bool = False
) -> Array:
    """The largest element over the first dimensions, each cut to its length if given."""
    return _over_end("max", x, lengths, num_reduce_dim, caffe2_gradient, front=True)


@operator("ReduceBackSum")
def reduce_back_sum(
    x: Array, lengths: Int | None = None, *, num_reduce_dim: int = 1, caffe2_gradient: bool = False
) -> Array:
    """The sum over the last dimensions, each cut to its length if given."""
    return _over_end("sum", x, lengths, num_reduce_dim, caffe2_gradient, front=False)


@operator("ReduceBackMean")
def reduce_back_mean(
    x: Array, lengths: Int | None = None, *, num_reduce_dim: int = 1, caffe2_gradient: bool = False
) -> Array:
    """The mean over the last dimensions, each cut to its length if given."""
    return _over_end("mean", x, lengths, num_reduce_dim, caffe2_gradient, front=False)


@operator("ReduceBackMax")
def reduce_back_max(
    x: Float, lengths: Int | None = None, *, num_reduce_dim: int = 1, caffe2_gradient: bool = False
) -> Array:
    """The largest element over the last dimensions, each cut to its length if given."""
    return _over_end("max", x, lengths, num_reduce_dim, caffe2_gradient, front=False)


def _total(x: Array, average: bool) -> Array:
    return _over_axes(_mean if average else _sum, x, (), keepdims=False)


@operator("SumElements")
def sum_elements(x: Float, *, average: bool = False) -> Array:
    """The sum or mean of all elements, as a scalar."""
    return _total(x, average)


@operator("SumSqrElements")
def sum_sqr_elements(x: Float, *, average: bool = False) -> Array:
    """The sum or mean of all squares, as a scalar."""
    return _total(x * x, average)


@operator("LpNorm")
def lp_norm(x: Float, *, p: int = 2, average: bool = False) -> Array:
    """The sum or mean of all |x| ** p, with no root taken, as a vector of one."""
    require(p in (1, 2), "p must be 1 or 2, but is {}", p)
    require(x.size > 0 or not average, "it cannot average an empty tensor")
    return _total(magnitude(x) if p == 1 else x * x, average).reshape(1)


@operator("SumElementsInt", differentiable=False)
def sum_elements_int(x: Int) -> Array:
    """The sum of all elements, as a scalar."""
    return _total(x, average=False)


@operator("ReduceTailSum")
def reduce_tail_sum(x: Float) -> Array:
    """The sum over all dimensions but the first."""
    return reduce_back_sum(x, num_reduce_dim=x.ndim - 1)


@operator("ReduceFrontWeightedSum", constant=("weights",))
def reduce_front_weighted_sum(x: Float, weights: Float, *, num_reduce_dim: int = 1) -> Array:
    """The sum over the first dimensions, with a weight for each slice."""
    front = x.shape[:num_reduce_dim]
    require(weights.shape == front, "its weights must have the shape {}, one for each slice", front)
    return reduce_front_sum(x * jnp.expand_dims(weights, range(len(front), x.ndim)), num_reduce_dim=num_reduce_dim)


@operator("SumReduceLike", mixes=True, constant=("b",))
def sum_reduce_like(a: Float, b: Array, *, axis: int = -1, axis_str: str = "", order: Order = "NCHW") -> Array:
    """a summed down to the shape of b, which undoes a broadcast with the same arguments."""
    shape = aligned_shape(a.shape, b.shape, broadcast=True, axis=axis, axis_str=axis_str, order=order)
    return a.sum([i for i, size in enumerate(shape) if size == 1]).reshape(b.shape)


def _matrix_max(x: Array, axis: int, caffe2_gradient: bool) -> Array:
    require(x.ndim == 3, "its input must be a batch of matrices, with 3 dimensions")
    return reduce_max(x, axes=[axis], keepdims=False, caffe2_gradient=caffe2_gradient)


@operator("RowwiseMax")
def rowwise_max(x: Float, *, caffe2_gradient: bool = False) -> Array:
    """The largest element of each row, in a batch of matrices."""
    return _matrix_max(x, 2, caffe2_gradient)


@operator("ColwiseMax")
def colwise_max(x: Float, *, caffe2_gradient: bool = False) -> Array:
    """The largest element of each column, in a batch of matrices."""
    return _matrix_max(x, 1, caffe2_gradient)
