"""Operators that rescale a tensor by its own statistics, or by stored ones."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from c2jax.errors import OperatorError
from c2jax.ops.checks import require
from c2jax.ops.registry import operator
from c2jax.ops.tensors import (
    Float,
    Moment,
    Order,
    Weight,
    as_matrix,
    at_least_float32,
    axis_of,
    channel_axis,
    per_channel,
)

__all__ = [
    "affine_channel",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "lrn",
    "normalize",
    "normalize_l1",
    "rms_norm",
    "spatial_bn",
]

AFFINE_CHANNELS = ("AffineChannel", "AffineNd")


@operator(
    *AFFINE_CHANNELS,
    constant=lambda given: () if given["is_learnable"] else ("scale", "bias"),
    rowwise=True,
    ordered=True,
)
def affine_channel(
    x: Float,
    scale: Weight,
    bias: Weight,
    *,
    order: Order = "NCHW",
    is_learnable: bool = False,
    caffe2_gradient: bool = False,
) -> Array:
    """x * scale + bias, channel by channel. A net trains the scale and bias only if `is_learnable`."""
    _channels(x, order, scale=scale, bias=bias)
    if caffe2_gradient and not is_learnable:
        scale, bias = lax.stop_gradient((scale, bias))
    return _affine(x, scale, bias, order).astype(x.dtype)


@operator("SpatialBN", constant=("mean", "var"), rowwise=lambda given: given["is_test"], ordered=True)
def spatial_bn(
    x: Float,
    scale: Weight,
    bias: Weight,
    mean: Moment,
    var: Moment,
    sums: Float | None = None,
    sumsq: Float | None = None,
    *,
    is_test: bool = False,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    num_batches: int = 1,
    order: Order = "NCHW",
) -> Array | tuple[Array, Array, Array, Array, Array]:
    """Batch normalization: by the stored statistics if `is_test`, otherwise by those of the batch.

    Training also gives the new running mean and variance, and the batch's mean and inverse deviation. With
    `num_batches` above 1, the statistics come from `sums` and `sumsq`, totals over that many such batches.
    """
    channels = _channels(x, order, scale=scale, bias=bias, mean=mean, var=var, sums=sums, sumsq=sumsq)
    require(epsilon > 0, "epsilon must be positive, not {}", epsilon)
    require(0 <= momentum <= 1, "momentum must be between 0 and 1, not {}", momentum)
    if is_test:
        factor = scale.ravel() * lax.rsqrt(at_least_float32(var).ravel() + epsilon)
        return _affine(x, factor, bias.ravel() - mean.ravel() * factor, order).astype(x.dtype)
    if x.size == 0:
        return x, mean, var, jnp.zeros(channels, mean.dtype), jnp.zeros(channels, var.dtype)

    samples = x.size // channels * max(num_batches, 1)
    if num_batches <= 1:
        others = [axis for axis in range(x.ndim) if axis != channel_axis(order, x.ndim)]
        center, variance = (moment.ravel() for moment in _moments(x, others))
    elif sums is None or sumsq is None:
        raise OperatorError("with num_batches above 1 it needs the inputs 'sums' and 'sumsq'")
    else:
        center = at_least_float32(sums).ravel() / samples
        variance = at_least_float32(sumsq).ravel() / samples - center**2
    inverse = lax.rsqrt(variance + epsilon)
    pivot, factor = lax.stop_gradient(center), scale.ravel() * inverse  # as in _moments
    y = _affine(x - per_channel(pivot, order, x.ndim), factor, bias.ravel() - (center - pivot) * factor, order)
    # One sample has no unbiased variance, and Caffe2 stores NaN. As a constant, it spoils no gradient.
    unbiased = variance * (samples / (samples - 1)) if samples != 1 else jnp.full_like(variance, np.nan)

    def running(old: Array, new: Array) -> Array:
        return (momentum * old + (1 - momentum) * new.reshape(old.shape)).astype(old.dtype)

    saved = center.astype(mean.dtype), inverse.astype(var.dtype)
    return y.astype(x.dtype), running(mean, center), running(var, unbiased), *saved


@operator("GroupNorm", rowwise=True, ordered=True)
def group_norm(
    x: Float, scale: Weight, bias: Weight, *, group: int = 32, epsilon: float = 1e-5, order: Order = "NCHW"
) -> tuple[Array, Array, Array]:
    """Each example standardized within `group` runs of channels; also their means and inverse deviations."""
    channels, axis = _channels(x, order, scale=scale, bias=bias), channel_axis(order, x.ndim)
    require(group > 0 and channels % group == 0, "group {} must divide the {} channels", group, channels)
    grouped = x.reshape(*x.shape[:axis], group, channels // group, *x.shape[axis + 1 :])
    mean, variance = _moments(grouped, [i for i in range(1, grouped.ndim) if i != axis])
    inverse = lax.rsqrt(variance + epsilon)
    y = _affine(((grouped - mean) * inverse).reshape(x.shape), scale, bias, order)
    mean, inverse = (each.reshape(x.shape[0], group).astype(x.dtype) for each in (mean, inverse))
    return y.astype(x.dtype), mean, inverse


@operator("InstanceNorm", rowwise=True, ordered=True)
def instance_norm(
    x: Float, scale: Weight, bias: Weight, *, epsilon: float = 1e-5, order: Order = "NCHW"
) -> tuple[Array, Array, Array]:
    """GroupNorm with a group for every channel."""
    require(epsilon >= 0, "epsilon must not be negative, but is {}", epsilon)
    return group_norm(x, scale, bias, group=_channels(x, order), epsilon=epsilon, order=order)


@operator("LayerNorm", "C10LayerNorm_DontUseThisOpYet")
def layer_norm(
    x: Float,
    scale: Weight | None = None,
    bias: Weight | None = None,
    *,
    axis: int = 1,
    epsilon: float = 1e-5,
    elementwise_affine: bool = False,
) -> tuple[Array, Array, Array]:
    """x standardized over the dimensions from `axis` on; also the means and the deviations."""
    require(x.ndim >= 2, "its input needs at least 2 dimensions")
    axis = axis_of(axis, x.ndim)
    mean, variance = _moments(x, range(axis, x.ndim))
    y = (x - mean) * lax.rsqrt(variance + epsilon)
    if elementwise_affine:
        features = x.shape[axis:]
        if scale is None or bias is None or not scale.size == bias.size == math.prod(features):
            raise OperatorError(f"elementwise_affine needs a scale and a bias of shape {list(features)}")
        y = y * scale.reshape(features) + bias.reshape(features)
    deviation = jnp.sqrt(variance + epsilon)
    mean, deviation = (each.reshape(*x.shape[:axis], 1).astype(x.dtype) for each in (mean, deviation))
    return y.astype(x.dtype), mean, deviation


@operator("RMSNorm")
def rms_norm(x: Float, gamma: Weight, beta: Weight, *, axis: int = 1, eps: float = 0.0) -> tuple[Array, Array]:
    """x over its root mean square from `axis` on, times gamma plus beta; also one over those roots."""
    require(x.ndim >= 2, "its input needs at least 2 dimensions")
    axis = axis_of(axis, x.ndim)
    rows = as_matrix(x, axis)
    require(gamma.size == beta.size == rows.shape[1], "its gamma and beta must have shape {}", list(x.shape[axis:]))
    factors = lax.rsqrt(jnp.square(at_least_float32(rows)).mean(1, keepdims=True) + eps).astype(x.dtype)
    y = rows * factors * gamma.reshape(1, -1) + beta.reshape(1, -1)
    return y.reshape(x.shape), factors.reshape(x.shape[:axis])


@operator("LRN", ordered=True)
def lrn(
    x: Float, *, size: int, alpha: float = 0.0, beta: float = 0.0, bias: float = 1.0, order: Order = "NCHW"
) -> tuple[Array, Array]:
    """x / s**beta, where s is bias + alpha * the mean square over `size` nearby channels; also s."""
    require(size > 0, "size must be positive, not {}", size)
    channels, axis = _channels(x, order), channel_axis(order, x.ndim)
    border = [((size - 1) // 2, size // 2) if i == axis else (0, 0) for i in range(x.ndim)]
    squares = jnp.pad(at_least_float32(x), border) ** 2
    window = [lax.slice_in_dim(squares, start, start + channels, axis=axis) for start in range(size)]
    s = bias + alpha / size * sum(window[1:], window[0])
    # Nearly every model has beta = 0.75, for which two roots are much cheaper than a power.
    factor = lax.rsqrt(s) * jnp.sqrt(lax.rsqrt(s)) if beta == 0.75 else s**-beta
    return (x * factor).astype(x.dtype), s.astype(x.dtype)


@operator("Normalize")
def normalize(x: Float, *, axis: int = -1) -> Array:
    """x divided by its Euclidean length along `axis`, or by 1e-12 if that is more."""
    squared = jnp.square(at_least_float32(x)).sum(axis_of(axis, x.ndim), keepdims=True)
    return (x / jnp.sqrt(jnp.where(squared < 1e-24, 1e-24, squared))).astype(x.dtype)


@operator("NormalizeL1")
def normalize_l1(x: Float, *, axis: int = -1) -> Array:
    """x divided by the sum of its magnitudes along `axis`. Zeros stay zeros."""
    total = jnp.abs(at_least_float32(x)).sum(axis_of(axis, x.ndim), keepdims=True)
    return (x / jnp.where(total == 0, 1, total)).astype(x.dtype)


def _moments(x: Array, axes: Sequence[int]) -> tuple[Array, Array]:
    """Mean and variance, in two passes: the one-pass formula cancels when the mean is large. Those of nothing are 0."""
    if x.size == 0:
        zeros = at_least_float32(x).sum(tuple(axes), keepdims=True)
        return zeros, zeros
    mean = at_least_float32(x).mean(tuple(axes), keepdims=True)
    # The formula holds about any pivot, and a constant one saves the gradient a pass over x.
    pivot = lax.stop_gradient(mean)
    return mean, jnp.square(x - pivot).mean(tuple(axes), keepdims=True) - jnp.square(mean - pivot)


def _channels(x: Array, order: Order, **vectors: Array | None) -> int:
    """The number of channels, for each of which every vector must hold one value."""
    require(x.ndim >= 2, "its input needs at least 2 dimensions")
    channels = x.shape[channel_axis(order, x.ndim)]
    for name, vector in vectors.items():
        if vector is not None and vector.size != channels:
            raise OperatorError(f"{name!r} has {vector.size} values for {channels} channels in order {order}")
    return channels


def _affine(x: Array, scale: Array, bias: Array, order: Order) -> Array:
    return x * per_channel(scale, order, x.ndim) + per_channel(bias, order, x.ndim)
