"""Resizing images and videos."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any, Literal, cast

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import max_dim

from c2jax.kernels.linear_maps import weighted
from c2jax.kernels.symbolic import is_symbolic
from c2jax.ops.checks import require, require_at_least, require_images
from c2jax.ops.nn.windows import spatial_axes
from c2jax.ops.registry import operator
from c2jax.ops.sizes import require_room
from c2jax.ops.tensors import Concrete, Float, Order

__all__ = ["resize_nearest", "resize_nearest_3d", "upsample_bilinear", "upsample_nearest"]

_LONGEST_SIDE = 2**15


@operator("ResizeNearest", static=("scales",), rowwise=True, ordered=True)
def resize_nearest(
    x: Array,
    scales: Concrete | None = None,
    *,
    height_scale: float = 1.0,
    width_scale: float = 1.0,
    order: Order = "NCHW",
) -> Array:
    """x resized by repeating or skipping pixels. `scales` is the height's and the width's, as an input."""
    require_images(x, order)
    return _nearest(x, spatial_axes(x, order), _scales(scales, height_scale, width_scale))


@operator("ResizeNearest3D", rowwise=True)
def resize_nearest_3d(
    x: Array,
    *,
    temporal_scale: float = 1.0,
    height_scale: float = 1.0,
    width_scale: float = 1.0,
    order: Literal["NCHW"] = "NCHW",
) -> Array:
    """ResizeNearest for videos, whose dimensions are NCTHW."""
    require(x.ndim == 5, "its input must have the 5 dimensions NCTHW, not {}", x.ndim)
    scales = np.array([temporal_scale, height_scale, width_scale], np.float32)
    require((scales > 0).all(), "the scales {} must be positive", scales)
    return _nearest(x, (2, 3, 4), scales)


@operator("UpsampleNearest", rowwise=True)
def upsample_nearest(x: Array, *, scale: int = 2) -> Array:
    """Each pixel of the last two dimensions as a square of `scale` by `scale`."""
    require(x.ndim >= 3 and scale >= 1, "it needs at least 3 dimensions and a scale of at least 1")
    return x.repeat(scale, -2).repeat(scale, -1)


@operator("UpsampleBilinear", static=("scales",), rowwise=True)
def upsample_bilinear(
    x: Float, scales: Concrete | None = None, *, height_scale: float = 1.0, width_scale: float = 1.0
) -> Array:
    """NCHW images resized by linear interpolation, with the corner pixels kept in the corners."""
    require_images(x)
    for axis, scale in zip((2, 3), _scales(scales, height_scale, width_scale), strict=True):
        _require_room(x, axis, scale)
        positions = _positions(x.shape[axis], scale)
        source = positions * _quotient(x.shape[axis] - 1, max_dim(positions.size - 1, 1))
        share = jnp.asarray(source % 1, x.dtype).reshape(source.size, *[1] * (3 - axis))
        x = (1 - share) * _pixels(x, source, axis) + weighted(share, _pixels(x, source // 1 + 1, axis))
    return x


def _nearest(x: Array, axes: Sequence[int], scales: Concrete) -> Array:
    for axis, scale in zip(axes, scales, strict=True):
        _require_room(x, axis, scale)
        if scale % 1 == 0:  # a broadcast, whose gradient is a sum rather than a scatter
            x = jnp.repeat(x, int(scale), axis)
        else:
            x = _pixels(x, _positions(x.shape[axis], scale) / scale, axis)
    return x


def _scales(scales: Concrete | None, height: float, width: float) -> Concrete:
    """The two scales in float32, whose rounding decides the size of the result and which pixel is the nearest."""
    both = np.array([height, width] if scales is None else scales, np.float32)
    require(both.shape == (2,), "its input 'scales' must be two numbers: the height's and the width's")
    require((np.isfinite(both) & (both > 0)).all(), "the scales {} must be positive", both)
    return both


def _require_room(x: Array, axis: int, scale: np.float32) -> None:
    if not is_symbolic(*x.shape):
        require_room(*x.shape[:axis], x.shape[axis] * float(scale), *x.shape[axis + 1 :], itemsize=x.dtype.itemsize)


def _positions(dim: int, scale: np.float32) -> Concrete:
    if not is_symbolic(dim):
        return np.arange(int(np.float32(dim) * scale), dtype=np.float32)
    ratio = _as_ratio(float(scale))
    require_at_least(_LONGEST_SIDE, dim, "a symbolic side may have {} pixels at most", _LONGEST_SIDE)
    return cast(Concrete, jnp.arange(dim * ratio.numerator // ratio.denominator, dtype=np.float32))


def _as_ratio(scale: float) -> Fraction:
    """A ratio of integers that gives every side the length that float32's rounding does."""
    sides, ratio = np.arange(_LONGEST_SIDE + 1), Fraction(scale).limit_denominator(1000)
    lengths = (sides.astype(np.float32) * np.float32(scale)).astype(int)
    message = "its size cannot be symbolic, since float32 rounds a scale of {:g} unevenly; use one such as 0.5 or 1.25"
    require(np.array_equal(lengths, sides * ratio.numerator // ratio.denominator), message, scale)
    return ratio


def _quotient(a: int, b: int) -> Any:
    return jnp.float32(a) / jnp.float32(b) if is_symbolic(a, b) else np.float32(a / b)


def _pixels(x: Array, positions: Concrete, axis: int) -> Array:
    """The pixel at or before each position."""
    return jnp.take(x, positions.astype(np.int32), axis, mode="clip")
