"""Gradient clipping, and constraints on parameters.

The sparse ones take a `grad` only because Caffe2's nets pass one.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from c2jax.kernels.rows import Arrays
from c2jax.ops.checks import require, require_not_negative, require_positive
from c2jax.ops.optim.optimizers import squared_norm
from c2jax.ops.optim.sparse_optimizers import SPARSE, at_indices
from c2jax.ops.ragged import Count
from c2jax.ops.registry import operator
from c2jax.ops.tensors import Float, Int, Weight, at_least_float32, scalar

__all__ = ["clip_tensor_by_scaling", "ensure_clipped", "sparse_lp_regularizer", "sparse_normalize", "weight_scale"]

_LARGEST = float(np.finfo(np.float32).max)
_NEVER = int(np.iinfo(np.int64).max)


@operator("ClipTensorByScaling", differentiable=False)
def clip_tensor_by_scaling(
    x: Float, norm: Float, additional_threshold: Float | None = None, *, threshold: float
) -> Array:
    """x * threshold / norm if `norm` exceeds the threshold, which `additional_threshold` multiplies."""
    require_positive(threshold=threshold)
    limit = threshold * (1 if additional_threshold is None else scalar(additional_threshold, "additional_threshold"))
    norm = scalar(norm, "norm")
    return (x * jnp.where(norm > limit, limit / norm, 1)).astype(x.dtype)


@operator("WeightScale", differentiable=False)
def weight_scale(
    param: Weight, iteration: Int, *, stepsize: int = _NEVER, upper_bound_iter: int = _NEVER, scale: float = 1.0
) -> Array:
    """Multiplies by `scale` once in every `stepsize` iterations before `upper_bound_iter`."""
    require_positive(stepsize=stepsize)
    t = scalar(iteration, "iteration") + 1
    most = jnp.iinfo(t.dtype).max
    return jnp.where((t % min(stepsize, most) == 0) & (t < min(upper_bound_iter, most)), param * scale, param)


@operator("EnsureClipped", **SPARSE)
def ensure_clipped(
    param: Weight,
    indices: Int | None = None,
    grad: Array | None = None,
    *,
    min: float = -_LARGEST,
    max: float = _LARGEST,
    count: Count = None,
) -> Array:
    """Clips the indexed rows, or without `indices` the whole parameter."""

    def rule(x: Array) -> Arrays:
        return (jnp.clip(at_least_float32(x), min, max).astype(x.dtype),)

    return (rule(param) if indices is None else at_indices(rule, (param,), indices, count))[0]


@operator("SparseNormalize", "Float16SparseNormalize", **SPARSE)
def sparse_normalize(
    param: Weight,
    indices: Int,
    grad: Array | None = None,
    *,
    use_max_norm: bool = True,
    norm: float = 1.0,
    count: Count = None,
) -> Array:
    """Scales the indexed rows to length `norm`. With `use_max_norm`, shorter ones stay as they are."""
    require_not_negative(norm=norm)

    def rule(row: Array) -> Arrays:
        length = jnp.sqrt(squared_norm(row))
        return (jnp.where(use_max_norm & (length <= norm), row, row * (norm / (length + 1e-12))),)

    return at_indices(rule, (param,), indices, count)[0]


@operator("SparseLpRegularizer", **SPARSE)
def sparse_lp_regularizer(
    param: Weight,
    indices: Int,
    grad: Array | None = None,
    *,
    p: float = 2.0,
    reg_lambda: float = 1e-5,
    count: Count = None,
) -> Array:
    """Shrinks the indexed rows: by the amount `reg_lambda` if `p` is 1, by that share if it is 2."""
    require(p in (1, 2), "its p must be 1 or 2, not {}", p)
    require(0 < reg_lambda < 1, "its reg_lambda must lie between 0 and 1, not at {}", reg_lambda)

    def rule(row: Array) -> Arrays:
        return (row - jnp.clip(row, -reg_lambda, reg_lambda) if p == 1 else row * (1 - reg_lambda),)

    return at_indices(rule, (param,), indices, count)[0]
