"""Distances and similarities between matching rows of two tensors."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from c2jax.kernels.clamp import above_zero, log_probability
from c2jax.ops.checks import require, require_same_dtype, require_same_shape
from c2jax.ops.registry import operator
from c2jax.ops.tensors import Float, as_matrix

__all__ = [
    "bernoulli_jsd",
    "cosine_similarity",
    "dot_product",
    "dot_product_with_padding",
    "l1_distance",
    "squared_l2_distance",
]

_NEGLIGIBLE = 1e-12


def _rows(x: Array, y: Array) -> tuple[Array, Array]:
    require_same_shape(x, y)
    require_same_dtype(x, y)
    return as_matrix(x, min(x.ndim, 1)), as_matrix(y, min(y.ndim, 1))


@operator("DotProduct")
def dot_product(x: Float, y: Float) -> Array:
    """The inner product of each pair of rows."""
    x, y = _rows(x, y)
    return (x * y).sum(1)


@operator("CosineSimilarity")
def cosine_similarity(x: Float, y: Float, *, caffe2_gradient: bool = False) -> Array:
    """The cosine of the angle between each pair of rows, or 0 where one is all zeros."""
    x, y = _rows(x, y)
    x_norm, y_norm = (jnp.sqrt(above_zero((v * v).sum(1), _NEGLIGIBLE, through=caffe2_gradient)) for v in (x, y))
    return (x * y).sum(1) / (x_norm * y_norm)


@operator("L1Distance")
def l1_distance(x: Float, y: Float, *, caffe2_gradient: bool = False) -> Array:
    """The sum of absolute differences in each pair of rows."""
    gap = jnp.abs(jnp.subtract(*_rows(x, y)))
    return jnp.where(gap > (_NEGLIGIBLE if caffe2_gradient else 0), gap, lax.stop_gradient(gap)).sum(1)


@operator("SquaredL2Distance")
def squared_l2_distance(x: Float, y: Float) -> Array:
    """Half the sum of squared differences in each pair of rows."""
    return jnp.square(jnp.subtract(*_rows(x, y))).sum(1) / 2


@operator("DotProductWithPadding")
def dot_product_with_padding(x: Float, y: Float, *, pad_value: float = 0.0, replicate: bool = False) -> Array:
    """DotProduct, once the shorter rows are padded with `pad_value`, or repeated as often as they fit whole."""
    require(x.ndim == y.ndim and x.shape[:1] == y.shape[:1], "its inputs must agree in rows and in dimensions")
    short, long = sorted((as_matrix(v, min(v.ndim, 1)) for v in (x, y)), key=lambda v: v.shape[1])
    if replicate:
        short, pad_value = jnp.tile(short, (1, long.shape[1] // max(short.shape[1], 1))), 0
    return dot_product(jnp.pad(short, [(0, 0), (0, long.shape[1] - short.shape[1])], constant_values=pad_value), long)


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def _entropy(p: Array, through: bool) -> Array:
    """The entropy of a Bernoulli distribution. It is 0 outside (0, 1), and its slope stays finite at both ends."""
    terms = -p * log_probability(p, through) - (1 - p) * log_probability(1 - p, through)
    return jnp.where((p <= 0) | (p >= 1), 0, terms)


@_entropy.defjvp
def _entropy_jvp(through: bool, ps: tuple[Array], dps: tuple[Array]) -> tuple[Array, Array]:
    (p,), (dp,) = ps, dps
    slope = log_probability(1 - p, through) - log_probability(p, through)
    return _entropy(p, through), dp * (slope if through else jnp.where((p < 0) | (p > 1), 0, slope))


@operator("BernoulliJSD", constant=("target",))
def bernoulli_jsd(p: Float, target: Float, *, caffe2_gradient: bool = False) -> Array:
    """The Jensen-Shannon divergence between each pair of Bernoulli distributions."""
    require(p.size == target.size, "its inputs must have equally many elements")
    target = target.reshape(p.shape)
    mixed, first, second = (_entropy(each, caffe2_gradient) for each in ((p + target) / 2, p, target))
    return mixed - (first + second) / 2
