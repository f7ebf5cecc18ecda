"""Arithmetic, comparisons and logic between two or more tensors."""

from collections.abc import Callable, Sequence
from functools import partial, reduce

import jax
import jax.numpy as jnp
from jax import Array, lax

from c2jax.errors import OperatorError
from c2jax.kernels.ties import materialized, tangent_among
from c2jax.ops.broadcasting import aligned_shape
from c2jax.ops.checks import require, require_numbers, require_same_dtype, require_same_shape
from c2jax.ops.families import define
from c2jax.ops.registry import operator
from c2jax.ops.tensors import Bool, Float, Order
from c2jax.values import is_float

__all__ = [
    "add",
    "and_",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "conditional",
    "div",
    "eq",
    "ge",
    "gt",
    "le",
    "lt",
    "max",
    "mean",
    "min",
    "mul",
    "ne",
    "or_",
    "pow",
    "scale_blobs",
    "sub",
    "sum",
    "sum_relu",
    "weighted_sum",
    "where",
    "xor",
]

Combine = Callable[[Array, Array], Array]
_NUMBERS, _BOOLS, _BITS, _ANY = ("numeric",), ("bool",), ("integral", "bool"), ("numeric", "bool")


def _binary(name: str, combine: Combine, kinds: tuple[str, ...], doc: str) -> Callable[..., Array]:
    """Register `combine`, for operands of one dtype among `kinds`, with either way to broadcast."""

    def function(
        a: Array,
        b: Array,
        *,
        broadcast: bool = False,
        axis: int = -1,
        axis_str: str = "",
        order: Order = "NCHW",
    ) -> Array:
        require_same_dtype(a, b)
        require(jnp.isdtype(a.dtype, kinds), "its inputs must be {}, not {}", " or ".join(kinds), a.dtype)
        shape = aligned_shape(a.shape, b.shape, broadcast=broadcast, axis=axis, axis_str=axis_str, order=order)
        return combine(*jnp.broadcast_arrays(a, b.reshape(shape)))

    return define(name, function, doc, elementwise=True, differentiable=kinds is _NUMBERS)


def _divide(a: Array, b: Array) -> Array:
    if not is_float(b):
        require(jnp.all(b != 0), "it divides an integer by zero")
    return lax.div(a, b)


add = _binary("Add", jnp.add, _NUMBERS, "a + b.")
sub = _binary("Sub", jnp.subtract, _NUMBERS, "a - b.")
mul = _binary("Mul", jnp.multiply, _NUMBERS, "a * b.")
div = _binary("Div", _divide, _NUMBERS, "a / b, which for integers rounds toward zero.")
eq = _binary("EQ", jnp.equal, _ANY, "a == b.")
ne = _binary("NE", jnp.not_equal, _ANY, "a != b.")
lt = _binary("LT", jnp.less, _ANY, "a < b.")
le = _binary("LE", jnp.less_equal, _ANY, "a <= b.")
gt = _binary("GT", jnp.greater, _ANY, "a > b.")
ge = _binary("GE", jnp.greater_equal, _ANY, "a >= b.")
and_ = _binary("And", jnp.logical_and, _BOOLS, "True where both are.")
or_ = _binary("Or", jnp.logical_or, _BOOLS, "True where either is.")
xor = _binary("Xor", jnp.logical_xor, _BOOLS, "True where exactly one is.")
bitwise_and = _binary("BitwiseAnd", jnp.bitwise_and, _BITS, "a & b.")
bitwise_or = _binary("BitwiseOr", jnp.bitwise_or, _BITS, "a | b.")
bitwise_xor = _binary("BitwiseXor", jnp.bitwise_xor, _BITS, "a ^ b.")


@operator("Pow", elementwise=True)
def pow(
    a: Float,
    b: Float | None = None,
    *,
    exponent: float | None = None,
    broadcast: bool = False,
    axis: int = -1,
    axis_str: str = "",
    order: Order = "NCHW",
) -> Array:
    """a to the power b, or to the constant `exponent`."""
    if b is not None:
        require_same_dtype(a, b)
        shape = aligned_shape(a.shape, b.shape, broadcast=broadcast, axis=axis, axis_str=axis_str, order=order)
        return jnp.power(*jnp.broadcast_arrays(a, b.reshape(shape)))
    if exponent is None:
        raise OperatorError("it needs a second input or the argument 'exponent'")
    return lax.integer_pow(a, int(exponent)) if exponent in range(-4, 5) else jnp.power(a, exponent)


def _checked(xs: Sequence[Array]) -> Sequence[Array]:
    """`xs`, which must be numbers of one shape and dtype."""
    require(len(xs) > 0, "it needs at least one input")
    require_same_dtype(*xs)
    require_numbers(xs[0])
    require_same_shape(*xs)
    return xs


def _as_first(xs: Sequence[Array]) -> Sequence[Array]:
    """`_checked`, where a tensor of another rank may differ from the first by axes of one, as [N] does from [N, 1]."""

    def aligned(x: Array) -> Array:
        return x.reshape(xs[0].shape) if x.ndim != xs[0].ndim and x.squeeze().shape == xs[0].squeeze().shape else x

    return _checked([aligned(x) for x in xs])


@operator("Sum", "SumInt", elementwise=True)
def sum(*xs: Array) -> Array:
    """The sum of tensors of one shape."""
    return reduce(jnp.add, _checked(xs))


@operator("Mean", elementwise=True)
def mean(*xs: Float) -> Array:
    """The mean of tensors of one shape."""
    return reduce(jnp.add, _checked(xs)) / len(xs)


@operator("WeightedSum", elementwise=True, constant=lambda given: () if given["grad_on_w"] else (slice(1, None, 2),))
def weighted_sum(*pairs: Float, grad_on_w: bool = False) -> Array:
    """x0 * w0 + x1 * w1 + ..., where tensors of one shape alternate with their single weights."""
    require(len(pairs) % 2 == 0, "its inputs must be pairs of a tensor and its weight")
    xs, weights = _as_first(pairs[::2]), pairs[1::2]
    require(all(w.size == 1 for w in weights), "each weight must be a single number")
    return reduce(jnp.add, [x * w.reshape(()).astype(x.dtype) for x, w in zip(xs, weights, strict=True)])


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _extreme(pick: Combine, whole: bool, *xs: Array) -> Array:
    return reduce(pick, xs)


@_extreme.defjvp
def _extreme_jvp(pick: Combine, whole: bool, xs: Sequence[Array], dxs: Sequence[Array]) -> tuple[Array, Array]:
    xs = materialized(xs)
    y = _extreme(pick, whole, *xs)
    return y, tangent_among(y, xs, dxs, whole)


@operator("Max", elementwise=True)
def max(*xs: Array, caffe2_gradient: bool = False) -> Array:
    """The largest at each position of tensors of one shape."""
    return _extreme(jnp.maximum, caffe2_gradient, *_as_first(xs))


@operator("Min", elementwise=True)
def min(*xs: Array, caffe2_gradient: bool = False) -> Array:
    """The smallest at each position of tensors of one shape."""
    return _extreme(jnp.minimum, caffe2_gradient, *_as_first(xs))


@operator("Where", elementwise=lambda arguments: not arguments["broadcast_on_rows"], strings=True)
def where(condition: Bool, a: Array, b: Array, *, broadcast_on_rows: bool = False) -> Array:
    """a where the condition holds and b elsewhere. With `broadcast_on_rows`, one condition picks a row."""
    require_same_dtype(a, b)
    require(a.shape == b.shape, "its two choices must have one shape")
    wanted = a.shape[:1] if broadcast_on_rows else a.shape
    require(condition.shape == wanted, "its condition must have shape {}, not {}", wanted, condition.shape)
    return jnp.where(condition.reshape(wanted + (1,) * (a.ndim - len(wanted))), a, b)


@operator("Conditional", strings=True)
def conditional(condition: Bool, a: Array, b: Array) -> Array:
    """The rows of a where the condition holds, and those of b elsewhere."""
    return where(condition, a, b, broadcast_on_rows=True)


@operator("SumRelu", elementwise=True)
def sum_relu(*xs: Array) -> Array:
    """The sum of tensors of one shape, with 0 for what is negative."""
    return jax.nn.relu(sum(*xs))


@operator("ScaleBlobs")
def scale_blobs(*xs: Float, scale: float = 1.0) -> tuple[Array, ...]:
    """Each input times a constant."""
    return tuple(x * scale for x in xs)
