"""Operators that rearrange, pad or crop batches of images."""

from collections.abc import Sequence
from typing import Literal

import jax.numpy as jnp
from jax import Array, lax

from c2jax.kernels.symbolic import is_symbolic
from c2jax.ops.checks import require, require_at_least, require_images
from c2jax.ops.nn.windows import spatial_axes
from c2jax.ops.registry import operator
from c2jax.ops.tensors import Float, Order, channel_axis

__all__ = [
    "batch_to_space",
    "channel_shuffle",
    "integral_image",
    "nchw2nhwc",
    "nhwc2nchw",
    "pad_image",
    "space_to_batch",
    "spatial_narrow_as",
]


@operator("NCHW2NHWC", rowwise=True)
def nchw2nhwc(x: Array) -> Array:
    """x with its channels moved from axis 1 to the end."""
    require(x.ndim >= 3, "its input needs at least 3 dimensions")
    return jnp.moveaxis(x, 1, -1)


@operator("NHWC2NCHW", rowwise=True)
def nhwc2nchw(x: Array) -> Array:
    """x with its channels moved from the end to axis 1."""
    require(x.ndim >= 3, "its input needs at least 3 dimensions")
    return jnp.moveaxis(x, -1, 1)


@operator("ChannelShuffle", rowwise=True, ordered=True)
def channel_shuffle(x: Array, *, group: int = 1, order: Order = "NCHW") -> Array:
    """x with its `group` runs of channels interleaved."""
    require(x.ndim >= 2, "its input needs at least 2 dimensions")
    axis = channel_axis(order, x.ndim)
    channels = x.shape[axis]
    require(group > 0 and channels % group == 0, "group {} must divide the {} channels", group, channels)
    grouped = x.reshape(*x.shape[:axis], group, channels // group, *x.shape[axis + 1 :])
    return grouped.swapaxes(axis, axis + 1).reshape(x.shape)


@operator("PadImage", rowwise=True, ordered=True)
def pad_image(
    x: Array,
    *,
    pads: Sequence[int] = (),
    pad: int | None = None,
    pad_t: int | None = None,
    pad_l: int | None = None,
    pad_b: int | None = None,
    pad_r: int | None = None,
    mode: Literal["constant", "reflect", "edge"] = "constant",
    value: float = 0.0,
    legacy_pad: int = 0,
    order: Order = "NCHW",
) -> Array:
    """x with a border at the top, left, bottom and right. A negative width crops."""
    require(legacy_pad == 0, "it takes only explicit pads; drop 'legacy_pad'")
    require_images(x, order)
    sides = [side for side in (pad_t, pad_l, pad_b, pad_r) if side is not None]
    # Caffe2 ignores the separate sides unless all four are given.
    widths = list(pads) or ([pad] * 4 if pad is not None else sides if len(sides) == 4 else [0] * 4)
    require(len(widths) == 4, "pads {} must be the top, left, bottom and right", widths)
    border, crop = [(0, 0)] * 4, [slice(None)] * 4
    for axis, before, after in zip(spatial_axes(x, order), widths[:2], widths[2:], strict=True):
        dim = x.shape[axis]
        require_at_least(dim + before + after, 1, "pads {} leave nothing of the image", widths)
        if mode == "reflect":
            require_at_least(dim, max(before, after) + 1, "pads {} reflect more than there is", widths)
        elif mode == "edge":
            require_at_least(dim, 1, "an empty image has no edge to repeat")
        border[axis] = (max(before, 0), max(after, 0))
        crop[axis] = slice(max(-before, 0), after if after < 0 else None)
    padded = jnp.pad(x, border, constant_values=value) if mode == "constant" else _extended(x, border, mode)
    return padded[tuple(crop)]


def _extended(x: Array, border: Sequence[tuple[int, int]], mode: str) -> Array:
    """`jnp.pad`, which for a symbolic size would have to know that the image is larger than its border."""
    if not is_symbolic(*x.shape[1:]):
        return jnp.pad(x, border, mode)
    for axis, (before, after) in enumerate(border):
        if before or after:
            last = x.shape[axis] - 1
            places = jnp.arange(before + x.shape[axis] + after) - before
            x = jnp.take(x, last - abs(last - abs(places)) if mode == "reflect" else places, axis, mode="clip")
    return x


@operator("SpatialNarrowAs", constant=("like",))
def spatial_narrow_as(x: Array, like: Array) -> Array:
    """The top left of x, as high and as wide as `like`. Each is NCHW or NHW."""
    require(x.ndim in (3, 4) and like.ndim in (3, 4), "its inputs must have the dimensions NCHW or NHW")
    require(x.shape[0] == like.shape[0], "it takes two batches of equal size")
    if x.ndim == like.ndim == 4:
        require(x.shape[1] == like.shape[1], "its inputs have {} and {} channels", x.shape[1], like.shape[1])
    height, width = like.shape[-2:]
    for size, least in zip(x.shape[-2:], (height, width), strict=True):
        require_at_least(size, least, "its first input must be at least {}x{}", height, width)
    crop = [(0, 0, 0)] * (x.ndim - 2) + [(0, height - x.shape[-2], 0), (0, width - x.shape[-1], 0)]
    return lax.pad(x, jnp.zeros((), x.dtype), crop) if is_symbolic(*x.shape[-2:]) else x[..., :height, :width]


@operator("SpaceToBatch")
def space_to_batch(
    x: Array, *, block_size: int = 2, pad: int = 0, pad_t: int | None = None, order: Literal["NCHW"] = "NCHW"
) -> Array:
    """Each position within a square block of the zero-padded images, as a batch of its own."""
    x = lax.pad(x, jnp.zeros((), x.dtype), _border(x, pad, pad_t, block_size))
    n, c, h, w = x.shape
    require(h % block_size == w % block_size == 0, "block_size {} must divide {} and {}", block_size, h, w)
    h, w = h // block_size, w // block_size
    blocks = x.reshape(n, c, h, block_size, w, block_size)
    return blocks.transpose(3, 5, 0, 1, 2, 4).reshape(block_size**2 * n, c, h, w)


@operator("BatchToSpace")
def batch_to_space(
    x: Array, *, block_size: int = 2, pad: int = 0, pad_t: int | None = None, order: Literal["NCHW"] = "NCHW"
) -> Array:
    """The inverse of SpaceToBatch."""
    crop = [(-before, -after, 0) for before, after, _ in _border(x, pad, pad_t, block_size)]
    n, c, h, w = x.shape
    require(n % block_size**2 == 0, "the square of block_size {} must divide the batch of {}", block_size, n)
    blocks = x.reshape(block_size, block_size, n // block_size**2, c, h, w)
    y = blocks.transpose(2, 3, 4, 0, 5, 1).reshape(n // block_size**2, c, h * block_size, w * block_size)
    left = [dim + sum(sides) for dim, sides in zip(y.shape, crop, strict=True)]
    for dim in left:
        require_at_least(dim, 0, "its pads are larger than the image")
    return lax.pad(y, jnp.zeros((), x.dtype), crop)


@operator("IntegralImage", rowwise=True)
def integral_image(x: Float) -> Array:
    """For each corner between the pixels of NCHW images, the sum of all that lies above it and to its left."""
    require_images(x)
    return jnp.pad(x.cumsum(3).cumsum(2), [(0, 0), (0, 0), (1, 0), (1, 0)])


def _border(x: Array, pad: int, top: int | None, block_size: int) -> list[tuple[int, int, int]]:
    """The padding of SpaceToBatch, as `lax.pad` takes it. Of the four separate sides, Caffe2 reads only `pad_t`."""
    require_images(x)
    top = pad if top is None else top
    require(block_size > 0 and min(pad, top) >= 0, "block_size must be positive, and no pad negative")
    return [(0, 0, 0), (0, 0, 0), (top, pad, 0), (pad, pad, 0)]
