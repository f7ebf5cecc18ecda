"""Indices drawn by weight."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from c2jax.kernels import prng
from c2jax.ops.checks import require, require_not_negative
from c2jax.ops.registry import operator
from c2jax.ops.tensors import Float, at_least_float32

__all__ = ["weighted_multi_sampling", "weighted_sample"]


@operator("WeightedSample", random=True, differentiable=False)
def weighted_sample(weights: Float, values: Float | None = None, *, key: Array) -> tuple[Array, ...]:
    """A column of one int32 index drawn from each row of weights; also the values there, if given."""
    require(weights.ndim == 2, "its weights must be a matrix")
    require(values is None or values.shape == weights.shape, "its values must have the shape of its weights")
    if not weights.size:
        return jnp.zeros(0, np.int32), *([] if values is None else [values.ravel()])
    require(weights.min() >= 0, "its weights must not be negative, but one is {}", weights.min())
    cdf = at_least_float32(weights).cumsum(1)
    indices = (cdf > prng.uniform(key, (len(cdf), 1)) * cdf[:, -1:]).argmax(1, keepdims=True).astype(np.int32)
    return indices, *([] if values is None else [jnp.take_along_axis(values, indices, 1)])


@operator("WeightedMultiSampling", random=True, strings=True, differentiable=False)
def weighted_multi_sampling(cdf: Float, like: Array | None = None, *, key: Array, num_samples: int = 0) -> Array:
    """int32 indices drawn by cumulative weights: `num_samples` of them, or one for each element of `like`."""
    require(cdf.ndim == 1, "its cumulative weights must be a vector")
    require_not_negative(num_samples=num_samples)
    require(like is None or not num_samples, "it has both a second input and num_samples; leave one out")
    if not cdf.size:
        return jnp.zeros(0, np.int32)
    points = prng.uniform(key, (num_samples,) if like is None else like.shape) * cdf[-1]
    return jnp.searchsorted(cdf[:-1], points, side="right").astype(np.int32)
