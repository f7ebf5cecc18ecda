"""Tensors of random numbers, with Caffe2's distributions but not its sequence of draws."""

import math
from collections.abc import Sequence

import jax
import numpy as np
from jax import Array

from c2jax.errors import OperatorError
from c2jax.kernels import draws
from c2jax.ops.checks import require
from c2jax.ops.fills import fill_shape, shape_input
from c2jax.ops.registry import operator
from c2jax.ops.tensors import Concrete

__all__ = ["gaussian_fill", "msra_fill", "uniform_fill", "uniform_int_fill", "xavier_fill"]

Shape = tuple[int, ...]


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
    shape: Sequence[int] = (),
    extra_shape: Sequence[int] = (),
    input_as_shape: bool = False,
) -> Array:
    """Floats drawn evenly between `min` and `max`, or between the inputs `low` and `high`."""
    return draws.uniform(key, *_interval(fill_shape(x, shape, extra_shape, input_as_shape), low, high, min, max))


@operator("UniformIntFill", random=True, static=shape_input("low", "high"), differentiable=False)
def uniform_int_fill(
    x: Array | None = None,
    low: Concrete | None = None,
    high: Concrete | None = None,
    *,
    key: Array,
    min: int = 0,
    max: int = 1,
    shape: Sequence[int] = (),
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
    shape: Sequence[int] = (),
    extra_shape: Sequence[int] = (),
    input_as_shape: bool = False,
) -> Array:
    """Floats from a normal distribution."""
    require(std >= 0, "std cannot be negative, but is {}", std)
    return mean + std * draws.normal(key, fill_shape(x, shape, extra_shape, input_as_shape))


def _fan(shape: Shape, axis: int) -> int:
    """How many elements share one index of `axis`."""
    require(len(shape) > axis, "its shape needs at least {} dimensions, but is {}", axis + 1, shape)
    return math.prod(shape[:axis] + shape[axis + 1 :]) or 1


@operator("XavierFill", random=True, static=shape_input(), differentiable=False)
def xavier_fill(
    x: Array | None = None,
    *,
    key: Array,
    shape: Sequence[int] = (),
    extra_shape: Sequence[int] = (),
    input_as_shape: bool = False,
) -> Array:
    """Uniform weights of variance 1 / fan-in, where the fan-in is the size over the first dimension."""
    shape = fill_shape(x, shape, extra_shape, input_as_shape)
    bound = math.sqrt(3 / _fan(shape, 0))
    return draws.uniform(key, shape, -bound, bound)


@operator("MSRAFill", random=True, static=shape_input(), differentiable=False)
def msra_fill(
    x: Array | None = None,
    *,
    key: Array,
    shape: Sequence[int] = (),
    extra_shape: Sequence[int] = (),
    input_as_shape: bool = False,
) -> Array:
    """Normal weights of variance 2 / fan-out, where the fan-out is the size over the second dimension."""
    shape = fill_shape(x, shape, extra_shape, input_as_shape)
    return math.sqrt(2 / _fan(shape, 1)) * draws.normal(key, shape)
