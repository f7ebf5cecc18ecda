"""Distances and similarities between matching rows of two tensors."""

import jax.numpy as jnp
from jax import Array, lax

from c2jax.kernels.floor import above_zero
from c2jax.ops.checks import require, require_same_dtype
from c2jax.ops.registry import operator
from c2jax.ops.tensors import Float, as_matrix

__all__ = ["cosine_similarity", "dot_product", "l1_distance", "squared_l2_distance"]

_NEGLIGIBLE = 1e-12


def _rows(x: Array, y: Array) -> tuple[Array, Array]:
    require(x.shape == y.shape, "its inputs must have one shape, not {} and {}", x.shape, y.shape)
    require_same_dtype(x, y)
    return as_matrix(x, min(x.ndim, 1)), as_matrix(y, min(y.ndim, 1))


@operator("DotProduct")
def dot_product(x: Float, y: Float) -> Array:
    """The inner product of each pair of rows."""
    x, y = _rows(x, y)
    return (x * y).sum(1)


@operator("CosineSimilarity")
def cosine_similarity(x: Float, y: Float) -> Array:
    """The cosine of the angle between each pair of rows, or 0 where one is all zeros."""
    x, y = _rows(x, y)
    x_norm, y_norm = (jnp.sqrt(above_zero((v * v).sum(1), _NEGLIGIBLE)) for v in (x, y))
    return (x * y).sum(1) / (x_norm * y_norm)


@operator("L1Distance")
def l1_distance(x: Float, y: Float) -> Array:
    """The sum of absolute differences in each pair of rows."""
    gap = jnp.abs(jnp.subtract(*_rows(x, y)))
    return jnp.where(gap > _NEGLIGIBLE, gap, lax.stop_gradient(gap)).sum(1)


@operator("SquaredL2Distance")
def squared_l2_distance(x: Float, y: Float) -> Array:
    """Half the sum of squared differences in each pair of rows."""
    return jnp.square(jnp.subtract(*_rows(x, y))).sum(1) / 2
