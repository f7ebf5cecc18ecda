"""Tensors of random numbers, with Caffe2's distributions but not its sequence of draws."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from c2jax.errors import OperatorError
from c2jax.kernels import prng
from c2jax.ops.checks import require, require_not_negative, require_vector
from c2jax.ops.ragged import Count, real_rows
from c2jax.ops.registry import operator
from c2jax.ops.tensor.fills import ShapeArgument, fill_shape, shape_input
from c2jax.ops.tensors import Concrete, Int, dtype_of
from c2jax.proto import TensorProto

__all__ = [
    "float16_uniform_fill",
    "gaussian_fill",
    "msra_fill",
    "uniform_fill",
    "uniform_int_fill",
    "unique_uniform_fill",
    "xavier_fill",
]

Shape = tuple[int, ...]

_SHUFFLED = 4096  # so many candidates are cheap enough to sort


def _interval(
    shape: Shape, low: Concrete | None, high: Concrete | None, min: float, max: float
) -> tuple[Shape, float, float]:
    """The shape and bounds of a uniform fill. Bounds that come as inputs may cross, which leaves no rows."""
    if low is None and high is None:
        require(min < max, "min must be below max, but they are {} and {}", min, max)
        return shape, min, max
    if low is None or high is None or not low.size == high.size == 1:
        raise OperatorError("its bounds must be two inputs, each a single number")
    return ((0, *shape[1:]) if high.item() < low.item() else shape), low.item(), high.item()


@operator("UniformFill", random=True, static=shape_input("low", "high"), differentiable=False)
def uniform_fill(
    x: Array | None = None,
    low: Concrete | None = None,
    high: Concrete | None = None,
    *,
    key: Array,
    min: float = 0.0,
    max: float = 1.0,
    shape: ShapeArgument = (),
    extra_shape: Sequence[int] = (),
    input_as_shape: bool = False,
) -> Array:
    """Floats drawn evenly between `min` and `max`, or between the inputs `low` and `high`."""
    return prng.uniform(key, *_interval(fill_shape(x, shape, extra_shape, input_as_shape), low, high, min, max))


@operator("UniformIntFill", random=True, static=shape_input("low", "high"), differentiable=False)
def uniform_int_fill(
    x: Array | None = None,
    low: Concrete | None = None,
    high: Concrete | None = None,
    *,
    key: Array,
    min: int = 0,
    max: int = 1,
    shape: ShapeArgument = (),
    extra_shape: Sequence[int] = (),
    input_as_shape: bool = False,
) -> Array:
    """int32 drawn evenly from `min` to `max`, or from the input `low` to `high`, both included."""
    shape, first, last = _interval(fill_shape(x, shape, extra_shape, input_as_shape), low, high, min, max)
    fits = all(bound % 1 == 0 and -(2**31) <= bound < 2**31 for bound in (first, last))
    require(fits, "its bounds must be int32, but are {} and {}", first, last)
    span = int(last - first + 1)  # unsigned, because last + 1 may not be an int32
    flat = (math.prod(shape),)  # compiles several times faster than a shape of many dimensions
    if 0 < span < 2**32:
        offsets = jax.random.randint(key, flat, np.uint32(0), np.uint32(span), np.uint32)
    else:
        offsets = jax.random.bits(key, flat, np.uint32)
    return offsets.reshape(shape).astype(np.int32) + int(first)


@operator("GaussianFill", random=True, static=shape_input(), differentiable=False)
def gaussian_fill(
    x: Array | None = None,
    *,
    key: Array,
    mean: float = 0.0,
    std: float = 1.0,
    shape: ShapeArgument = (),
    extra_shape: Sequence[int] = (),
    input_as_shape: bool = False,
) -> Array:
    """Floats from a normal distribution."""
    require_not_negative(std=std)
    return mean + std * prng.normal(key, fill_shape(x, shape, extra_shape, input_as_shape))


def _fan(shape: Shape, axis: int) -> int:
    """How many elements share one index of `axis`."""
    require(len(shape) > axis, "its shape needs at least {} dimensions, but is {}", axis + 1, shape)
    return math.prod(shape[:axis] + shape[axis + 1 :]) or 1


@operator("XavierFill", random=True, static=shape_input(), differentiable=False)
def xavier_fill(
    x: Array | None = None,
    *,
    key: Array,
    shape: ShapeArgument = (),
    extra_shape: Sequence[int] = (),
    input_as_shape: bool = False,
) -> Array:
    """Uniform weights of variance 1 / fan-in, where the fan-in is the size over the first dimension."""
    shape = fill_shape(x, shape, extra_shape, input_as_shape)
    bound = math.sqrt(3 / _fan(shape, 0))
    return prng.uniform(key, shape, -bound, bound)


@operator("MSRAFill", random=True, static=shape_input(), differentiable=False)
def msra_fill(
    x: Array | None = None,
    *,
    key: Array,
    shape: ShapeArgument = (),
    extra_shape: Sequence[int] = (),
    input_as_shape: bool = False,
) -> Array:
    """Normal weights of variance 2 / fan-out, where the fan-out is the size over the second dimension."""
    shape = fill_shape(x, shape, extra_shape, input_as_shape)
    return math.sqrt(2 / _fan(shape, 1)) * prng.normal(key, shape)


@operator("Float16UniformFill", random=True, differentiable=False)
def float16_uniform_fill(*, key: Array, min: float = 0.0, max: float = 1.0, shape: ShapeArgument = ()) -> Array:
    """float16 drawn evenly between `min` and `max`."""
    return uniform_fill(key=key, min=min, max=max, shape=shape).astype(np.float16)


@operator("UniqueUniformFill", random=True, static=shape_input(), ragged=("avoid",), differentiable=False)
def unique_uniform_fill(
    x: Array | None = None,
    avoid: Int | None = None,
    *,
    key: Array,
    min: int,
    max: int,
    dtype: int = TensorProto.INT32,
    shape: ShapeArgument = (),
    extra_shape: Sequence[int] = (),
    input_as_shape: bool = False,
    count: Count = None,
) -> Array:
    """Distinct integers drawn evenly from `min` to `max` inclusive, none of which is in `avoid`."""
    shape, kind = fill_shape(x, shape, extra_shape, input_as_shape), dtype_of(dtype)
    require(kind in (np.int32, np.int64), "its dtype must be INT32 or INT64")
    require(np.iinfo(kind).min <= min < max <= np.iinfo(kind).max, "min must be below max, and both fit in {}", kind)
    size, span = math.prod(shape), max - min + 1
    avoid = jnp.zeros(0, kind) if avoid is None else avoid.ravel() if count is None else avoid
    require_vector(avoid, "avoid")
    real = np.arange(len(avoid), dtype=np.int32) < real_rows(len(avoid), count)
    enough = real.sum() <= np.clip(span - size, -1, len(avoid)).item()
    require(enough, f"it cannot draw {size} distinct values from {span} and avoid {{}}", real.sum())

    def avoided(values: Array) -> Array:
        return ((values[:, None] == avoid) & real).any(1)

    if span <= _SHUFFLED or span <= 4 * size:
        candidates = jnp.arange(span, dtype=kind) + min
        order = jnp.lexsort((prng.uniform(key, (span,)), avoided(candidates)))
        return candidates[order[:size]].reshape(shape)

    def redraw(state: tuple[int, Array, Array]) -> tuple[int, Array, Array]:
        attempt, values, clashing = state
        values = jnp.where(clashing, _integers(jax.random.fold_in(key, attempt), size, min, span, kind), values)
        order = jnp.argsort(values)
        repeated = jnp.zeros(size, bool).at[order[1:]].set(values[order[1:]] == values[order[:-1]])
        return attempt + 1, values, repeated | avoided(values)

    start = (0, jnp.zeros(size, kind), jnp.ones(size, bool))
    return lax.while_loop(lambda state: state[2].any() & enough, redraw, start)[1].reshape(shape)


def _integers(key: Array, size: int, low: int, span: int, dtype: np.dtype) -> Array:
    """Integers from `low` on. They are drawn unsigned, or `randint` could not reach the dtype's largest value."""
    unsigned = np.dtype(f"u{dtype.itemsize}")
    top = unsigned.type(np.minimum(span, np.iinfo(unsigned).max, dtype=object))
    return jax.random.randint(key, (size,), 0, top, unsigned).astype(dtype) + low
