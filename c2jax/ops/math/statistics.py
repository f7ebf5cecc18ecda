"""Moments, quantiles and histograms."""

import math
from collections.abc import Sequence
from typing import Literal

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from c2jax.ops.checks import require, require_positive, require_same_dtype
from c2jax.ops.math.reductions import reduce_mean
from c2jax.ops.registry import operator
from c2jax.ops.tensors import Float, Order, channel_axis, per_channel, widest

__all__ = [
    "accumulate",
    "accumulate_histogram",
    "batch_moments",
    "channel_backprop_stats",
    "channel_stats",
    "histogram",
    "moments",
    "quantile",
    "self_binning_histogram",
]

_MOST_HALVINGS = 100
_HEADROOM = 1e-4  # of the range, so that the largest element lies inside the last bin


@operator("Moments")
def moments(x: Float, *, axes: Sequence[int] = (), keepdims: bool = True) -> tuple[Array, Array]:
    """The mean and the variance over `axes`, by default all."""
    mean = reduce_mean(x, axes=axes)
    deviations = jnp.zeros_like(x) if mean.shape == x.shape else x - mean  # in Caffe2, even a lone NaN does not vary
    variance = reduce_mean(jnp.square(deviations), axes=axes, keepdims=keepdims)
    return mean.reshape(variance.shape), variance


def _channel_sums(x: Array, order: Order) -> Array:
    require(x.ndim >= 2, "its input needs at least 2 dimensions")
    return x.sum([axis for axis in range(x.ndim) if axis != channel_axis(order, x.ndim)])


@operator("ChannelStats")
def channel_stats(x: Float, *, order: Order = "NCHW") -> tuple[Array, Array]:
    """The sum and the sum of squares of each channel."""
    return _channel_sums(x, order), _channel_sums(x * x, order)


@operator("BatchMoments")
def batch_moments(x: Float, *, order: Order = "NCHW") -> tuple[Array, Array]:
    """The mean and the mean square, not the variance, of each channel."""
    sums, squares = channel_stats(x, order=order)
    count = x.size // len(sums) if x.size else 1
    return sums / count, squares / count


@operator("ChannelBackpropStats")
def channel_backprop_stats(x: Float, mean: Float, inv_std: Float, output_grad: Float) -> tuple[Array, Array]:
    """The gradients of SpatialBN's scale and bias, for NCHW images."""
    require(output_grad.shape == x.shape, "its output gradient must have the shape of its input")
    bias_grad = _channel_sums(output_grad, "NCHW")
    require(mean.size == inv_std.size == len(bias_grad), "its mean and inv_std need one value for each channel")
    centred = x - per_channel(mean, "NCHW", x.ndim)
    return _channel_sums(centred * output_grad, "NCHW") * inv_std.ravel(), bias_grad


def _continued(before: Array | None, like: Array) -> Array:
    """What an accumulator holds. One that is new, or of another shape, starts at zero."""
    fits = before is not None and before.shape == like.shape and before.dtype == like.dtype
    return jnp.asarray(before) if fits else jnp.zeros_like(like)


@operator("Accumulate", mixes=True, differentiable=False, resumes="{}")
def accumulate(x: Float, total: Array | None = None, *, gamma: float = 1.0) -> Array:
    """x + gamma * total. In a net, the total is what the output blob holds."""
    return x + gamma * _continued(total, x)


def _pooled(xs: Sequence[Array], magnitudes: bool = False) -> Array:
    require(len(xs) > 0, "it needs at least one input")
    require_same_dtype(*xs)
    x = jnp.concatenate([x.ravel() for x in xs])
    return jnp.abs(x) if magnitudes else x


@operator("Quantile", differentiable=False)
def quantile(*xs: Float, quantile: float, abs: bool = True, tol: float = 1e-3) -> Array:
    """The given quantile of all elements, found by bisection to within `tol`, as a vector of one."""
    require(0 <= quantile <= 1, "its quantile must be between 0 and 1, but is {}", quantile)
    require_positive(tol=tol)
    x = _pooled(xs, abs)
    require(x.size > 0, "its inputs have no elements")
    wanted = math.ceil(np.float32(x.size) * np.float32(quantile))

    def too_wide(state: tuple[Array, Array, Array]) -> Array:
        low, high, step = state
        return (high - low > tol * (jnp.abs(low) + jnp.abs(high))) & (step < _MOST_HALVINGS)

    def halve(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        low, high, step = state
        middle = low + (high - low) / 2
        found = (x <= middle).sum()
        return jnp.where(found <= wanted, middle, low), jnp.where(found >= wanted, middle, high), step + 1

    least = x.min()
    most = jnp.where((x == least).sum() >= wanted, least, x.max())
    return lax.while_loop(too_wide, halve, (least, most, jnp.int32(0)))[1][None]


def _counts(bins: Array, size: int) -> Array:
    """How often each bin occurs. Bins out of range do not count."""
    return jnp.zeros(size, widest(np.int64)).at[bins].add(1, mode="drop", wrap_negative_indices=False)


@operator("Histogram", differentiable=False)
def histogram(*xs: Float, bin_edges: Sequence[float]) -> Array:
    """How many of all elements lie in each bin, which includes its left edge only."""
    x, edges = _pooled(xs), np.asarray(bin_edges)
    require(len(edges) >= 2, "a bin needs two edges, but bin_edges has {}", len(edges))
    require((np.diff(edges) > 0).all(), "each of its bin_edges must lie above the one before")
    return _counts(jnp.searchsorted(edges.astype(x.dtype), x, side="right") - 1, len(edges) - 1)


@operator("SelfBinningHistogram", differentiable=False)
def self_binning_histogram(
    *xs: Float,
    num_bins: int,
    bin_spacing: Literal["linear", "logarithmic"] = "linear",
    logspace_start: float = 1e-24,
    abs: bool = False,
) -> tuple[Array, Array]:
    """The edges of bins that span all elements, and the count from each edge on, of which the last is 0."""
    require(num_bins >= 1, "its num_bins must be at least 1, but is {}", num_bins)
    require_positive(logspace_start=logspace_start)
    x = _pooled(xs, abs)
    if not x.size:
        return jnp.zeros(num_bins + 1, x.dtype), jnp.zeros(num_bins + 1, widest(np.int64))
    if bin_spacing == "logarithmic":
        x = jnp.maximum(x, logspace_start)
    low, high = x.min(), x.max()
    top = high + (high - low) * _HEADROOM
    edges = (jnp.geomspace if bin_spacing == "logarithmic" else jnp.linspace)(low, top, num_bins + 1, dtype=x.dtype)
    edges = jnp.where(low == high, low, edges.at[0].set(low))
    bins = jnp.searchsorted(edges[1:-1], x, side="right")
    return edges, _counts(jnp.where(low == high, 0, bins), num_bins + 1)


@operator("AccumulateHistogram", differentiable=False, resumes="{}")
def accumulate_histogram(
    x: Float, total: Array | None = None, *, lower_bound: float = 0.0, upper_bound: float = 1.0, num_buckets: int = 1
) -> tuple[Array, Array]:
    """The counts below the bounds, in equal buckets between them, and above them; also their running total."""
    require(num_buckets > 0 and lower_bound < upper_bound, "it needs a bucket, and lower_bound below upper_bound")
    x, width = x.ravel(), (upper_bound - lower_bound) / num_buckets
    inside = jnp.minimum(((x - lower_bound) / width).astype(np.int32) + 1, num_buckets)
    bins = jnp.where(x < lower_bound, 0, jnp.where(x < upper_bound, inside, num_buckets + 1))
    counts = _counts(bins, num_buckets + 2)
    return counts, counts + _continued(total, counts)
