"""Activation functions and dropout. The slope at x = 0 is Caffe2's, which differs from one to the next."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from c2jax.errors import OperatorError
from c2jax.kernels import prng, subnormals
from c2jax.ops.checks import require, require_positive
from c2jax.ops.elementwise import clamp, pointwise
from c2jax.ops.registry import operator, past_first_axis
from c2jax.ops.tensors import Float, Order, Weight, as_matrix, axis_of, channel_axis, per_channel

__all__ = [
    "dropout",
    "elu",
    "gelu",
    "glu",
    "hard_sigmoid",
    "leaky_relu",
    "mish",
    "prelu",
    "relu",
    "relu_n",
    "selu",
    "sigmoid",
    "softmax",
    "softplus",
    "softsign",
    "swish",
    "thresholded_relu",
]


@pointwise("Relu")
def relu(x: Float) -> Array:
    """max(x, 0)."""
    return jax.nn.relu(x)  # slope 0 at 0, and a plain maximum, which oneDNN fuses into a convolution


@pointwise("ReluN")
def relu_n(x: Float, *, n: float = 6.0) -> Array:
    """x held within [0, n]."""
    require_positive(n=n)
    return clamp(x, 0.0, n)


@pointwise("LeakyRelu")
def leaky_relu(x: Float, *, alpha: float = 0.01) -> Array:
    """x, or alpha * x where x is negative."""
    return jnp.where(x >= 0, x, alpha * x)


@operator("PRelu", rowwise=True, ordered=True)
def prelu(x: Float, slope: Weight, *, order: Order = "NCHW") -> Array:
    """x, or slope * x where x is negative, with one slope for each channel or one for all."""
    require(x.ndim >= 2, "its input needs a batch and a channel dimension")
    channels = x.shape[channel_axis(order, x.ndim)]
    require(slope.size in (1, channels), "it needs 1 or {} slopes, but has {}", channels, slope.size)
    return jnp.where(x > 0, x, per_channel(slope.astype(x.dtype), order, x.ndim) * x)


@pointwise("ThresholdedRelu")
def thresholded_relu(x: Float, *, alpha: float = 1.0) -> Array:
    """x where it exceeds alpha, and 0 elsewhere."""
    return jnp.where(x > alpha, x, 0)


@pointwise("Elu")
def elu(x: Float, *, alpha: float = 1.0) -> Array:
    """x, or alpha * (exp(x) - 1) where x is negative."""
    return jnp.where(x < 0, alpha * jnp.expm1(jnp.where(x < 0, x, 0)), x)


@pointwise("Selu")
def selu(x: Float, *, alpha: float = 1.6732632423543772, scale: float = 1.0507009873554805) -> Array:
    """A scaled Elu, whose default constants keep the mean and variance of its input."""
    require(scale > 1, "scale must exceed 1, but is {}", scale)
    return scale * jax.nn.elu(x, alpha)


@pointwise("Gelu")
def gelu(x: Float, *, fast_gelu: bool = False) -> Array:
    """x times the normal distribution function at x, which `fast_gelu` approximates with tanh."""
    if fast_gelu:  # (1 + tanh(u)) / 2 is sigmoid(2 * u)
        return x * jax.nn.sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))
    return jax.nn.gelu(x, approximate=False)


@operator("Glu")
def glu(x: Float, *, dim: int = -1) -> Array:
    """The first half of x along `dim`, times the sigmoid of the second half."""
    axis = axis_of(dim, x.ndim)
    require(x.shape[axis] % 2 == 0, "dimension {} must be even, but is {}", dim, x.shape[axis])
    return jax.nn.glu(x, axis)


@pointwise("Sigmoid")
def sigmoid(x: Float) -> Array:
    """1 / (1 + exp(-x))."""
    return subnormals.sigmoid(x)


@pointwise("HardSigmoid")
def hard_sigmoid(x: Float, *, alpha: float = 0.2, beta: float = 0.5) -> Array:
    """alpha * x + beta, held within [0, 1]."""
    return clamp(alpha * x + beta, 0.0, 1.0)


@pointwise("Swish")
def swish(x: Float) -> Array:
    """x * sigmoid(x)."""
    return x * jax.nn.sigmoid(x)


@pointwise("Mish")
def mish(x: Float) -> Array:
    """x * tanh(softplus(x))."""
    return jax.nn.mish(x)


@pointwise("Softplus")
def softplus(x: Float) -> Array:
    """log(1 + exp(x))."""
    return jax.nn.softplus(x)


@pointwise("Softsign")
def softsign(x: Float) -> Array:
    """x / (1 + |x|)."""
    return jax.nn.soft_sign(x)


@operator("Softmax", rowwise=past_first_axis)
def softmax(x: Float, *, axis: int = 1) -> Array:
    """exp(x), normalized over all the dimensions from `axis` on, taken together."""
    return subnormals.softmax(as_matrix(x, axis_of(axis, x.ndim))).reshape(x.shape)


@pointwise(
    "Dropout",
    when=lambda arguments: bool(arguments["is_test"]),
    random=lambda arguments: not arguments["is_test"] and arguments["ratio"] != 0,
    ragged_outputs=lambda arguments: (0, 1) if arguments["is_test"] else (),
)
def dropout(x: Float, *, key: Array | None = None, ratio: float = 0.5, is_test: bool = False) -> tuple[Array, Array]:
    """x with a random share `ratio` zeroed and the rest scaled to keep the mean; also what was kept."""
    require(0 <= ratio < 1, "ratio must be at least 0 and below 1, but is {}", ratio)
    if is_test or ratio == 0:
        return x, jnp.ones(x.shape, bool)
    if key is None:
        raise OperatorError("it draws random numbers unless is_test is set; pass a PRNG key")
    kept = prng.uniform(key, x.shape) >= ratio
    return jnp.where(kept, x * (1 / (1 - ratio)), 0), kept
