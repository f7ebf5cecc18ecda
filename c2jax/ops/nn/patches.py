"""Relatives of convolution and pooling that work on the patches under a sliding window."""

import math
from typing import Literal, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from c2jax.kernels.convolution import patches
from c2jax.kernels.pooling import sum_pool
from c2jax.kernels.precision import matmul_precision
from c2jax.kernels.regions import interpolate
from c2jax.kernels.window import Window
from c2jax.ops.checks import require, require_images, require_same_dtype
from c2jax.ops.elementwise import magnitude
from c2jax.ops.nn.pooling import pool_window
from c2jax.ops.nn.windows import WindowArguments, sliding_window, spatial_axes
from c2jax.ops.registry import operator
from c2jax.ops.tensors import Float, Order, Weight, channel_axis

__all__ = ["col2im", "deform_conv", "im2col", "lc", "lp_pool", "max_pool_with_index"]


@operator("Im2Col", rowwise=True)
def im2col(x: Array, *, order: Order = "NCHW", **window: Unpack[WindowArguments]) -> Array:
    """Each patch as the channels of one pixel: channel by channel in NCHW, and tap by tap in NHWC."""
    require_images(x, order)
    # Unlike Conv, this reads kernel_h without kernel_w, and of the paddings only `pad`.
    given: dict[str, object] = {**window}
    sizes = {
        f"{name}s": [given.get(f"{name}_{axis}") or given.get(name) or default for axis in "hw"]
        for name, default in (("kernel", 0), ("stride", 1), ("dilation", 1))
    }
    x = jnp.moveaxis(x, channel_axis(order, 4), -1)
    columns = _columns(x, sliding_window({**sizes, "pad": window.get("pad")}, x.shape[1:3], (0, 0)), order)
    return jnp.moveaxis(columns, -1, channel_axis(order, 4))


@operator("Col2Im", constant=("like",))
def col2im(columns: Float, like: Array, *, order: Order = "NCHW", **window: Unpack[WindowArguments]) -> Array:
    """The transpose of Im2Col: patches added up into images of the shape of `like`."""
    made, transpose = jax.vjp(lambda x: im2col(x, order=order, **window), jnp.zeros(like.shape, columns.dtype))
    require(columns.size == made.size, "its columns must have the shape {} to make such images", made.shape)
    return transpose(columns.reshape(made.shape))[0]


@operator("LC", "LC1D", "LC2D", "LC3D", rowwise=True)
def lc(
    x: Float,
    w: Weight,
    b: Weight | None = None,
    *,
    group: int = 1,
    order: Order = "NCHW",
    **window: Unpack[WindowArguments],
) -> Array:
    """A locally connected layer: Conv with a filter and a bias of its own for each output pixel, stacked in front."""
    require_same_dtype(x, w)
    rank = len(spatial_axes(x, order))
    x = jnp.moveaxis(x, channel_axis(order, x.ndim), -1)
    require(
        w.ndim == 2 * rank + 2, "its filter must have {} dimensions: the output's pixels, then Conv's", 2 * rank + 2
    )
    require(group > 0 and x.shape[-1] % group == w.shape[rank] % group == 0, "group must divide channels and filters")
    require(group == 1 or order == "NCHW", "groups need the order NCHW")
    sliding = sliding_window(window, x.shape[1:-1], [0] * rank)
    size, depth = sliding.output_size(x.shape[1:-1]), x.shape[-1] // group
    shape = (*size, w.shape[rank], *((depth, *sliding.kernel) if order == "NCHW" else (*sliding.kernel, depth)))
    require(w.shape == shape, "its filter must have the shape {}", shape)
    require(b is None or b.shape == shape[: rank + 1], "its bias must have the shape {}", shape[: rank + 1])
    taps = math.prod(shape[rank + 1 :])
    columns = _columns(x, sliding, order).reshape(x.shape[0], *size, group, taps)
    y = jnp.einsum("n...k,...mk->n...m", columns, w.reshape(*size, group, -1, taps), precision=matmul_precision())
    y = y.reshape(x.shape[0], *shape[: rank + 1])
    return jnp.moveaxis(y if b is None else y + b[None], -1, channel_axis(order, y.ndim))


@operator("DeformConv", rowwise=True)
def deform_conv(
    x: Float,
    offset: Float,
    w: Weight,
    b: Weight | None = None,
    *,
    group: int = 1,
    deformable_group: int = 1,
    order: Literal["NCHW"] = "NCHW",
    **window: Unpack[WindowArguments],
) -> Array:
    """Conv whose taps are each moved down and right by `offset`, for each output pixel and run of channels."""
    require_same_dtype(x, offset, w)
    require(x.ndim == w.ndim == 4, "its image and its filter must have 4 dimensions")
    images, channels, height, width = x.shape
    require(group > 0 and len(w) % group == 0, "its {} filters do not divide into {} groups", len(w), group)
    require(deformable_group > 0 and channels % deformable_group == 0, "deformable_group must divide the channels")
    sliding = sliding_window(window, (height, width), w.shape[2:])
    require(w.shape[1:] == (channels / group, *sliding.kernel), "its filter does not suit its image and its kernel")
    require(b is None or b.shape == w.shape[:1], "its bias must have one value for each of {} outputs", len(w))
    size, taps, runs = sliding.output_size((height, width)), math.prod(sliding.kernel), images * deformable_group
    shape = (images, deformable_group * taps * 2, *size)
    require(offset.shape == shape, "its offsets must have the shape {}", shape)
    places = offset.reshape(runs, taps, 2, *size) + _tap_places(sliding, size).astype(x.dtype)[None]
    rows, columns = places[:, :, 0], places[:, :, 1]
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    planes = jnp.moveaxis(x.reshape(runs, channels // deformable_group, height, width), 1, -1)
    run = jnp.arange(runs, dtype=jnp.int32).reshape(runs, 1, 1, 1)
    rows, columns = (jnp.where(at < last, at, last) for at, last in ((rows, height - 1), (columns, width - 1)))
    sampled = jnp.moveaxis(jnp.where(inside[..., None], interpolate(planes, run, rows, columns), 0), -1, 1)
    grouped = sampled.reshape(images, group, w[0].size, *size)
    y = jnp.einsum("ngkhw,gmk->ngmhw", grouped, w.reshape(group, -1, w[0].size), precision=matmul_precision())
    y = y.reshape(images, len(w), *size)
    return y if b is None else y + b.reshape(1, -1, 1, 1)


@operator("LpPool", rowwise=True)
def lp_pool(
    x: Float, *, p: float = 2.0, global_pooling: bool = False, order: Order = "NCHW", **window: Unpack[WindowArguments]
) -> Array:
    """The p-norm of each window."""
    axes = spatial_axes(x, order)
    return _power(sum_pool(_power(magnitude(x), p), pool_window(x, axes, global_pooling, window), axes), 1 / p)


@operator("MaxPoolWithIndex")
def max_pool_with_index(
    x: Float, *, global_pooling: bool = False, order: Literal["NCHW"] = "NCHW", **window: Unpack[WindowArguments]
) -> tuple[Array, Array]:
    """The largest value in each window, and its place in its channel. The first of equals gets the gradient."""
    require_images(x)
    sliding = pool_window(x, range(2, 4), global_pooling, window)
    values = jnp.stack(patches(jnp.moveaxis(x, 1, -1), sliding, -math.inf))
    best = values.argmax(0)[None]
    rows, columns = _tap_places(sliding, values.shape[2:4]).swapaxes(0, 1)
    places = jnp.asarray(rows * x.shape[3] + columns, jnp.int32)[:, None, :, :, None]
    y, index = (jnp.moveaxis(jnp.take_along_axis(each, best, 0)[0], -1, 1) for each in (values, places))
    return y, index


def _columns(x: Array, window: Window, order: Order) -> Array:
    """The patches of channels-last images, each flattened as a filter in that order is."""
    stacked = jnp.stack(patches(x, window), -1 if order == "NCHW" else -2)
    return stacked.reshape(*stacked.shape[:-2], math.prod(stacked.shape[-2:]))


def _tap_places(window: Window, size: tuple[int, ...]) -> np.ndarray:
    """[tap, 2, *size]: the row and the column that each tap reads for each output pixel."""
    taps = np.indices(window.kernel).reshape(2, -1).T * window.dilations - [head for head, _ in window.pads]
    return taps[:, :, None, None] + np.indices(size) * np.reshape(window.strides, (2, 1, 1))


def _power(x: Array, exponent: float) -> Array:
    """x ** exponent, with slope 0 at 0, where that of a root is infinite."""
    return jnp.where(x == 0, 0, jnp.where(x == 0, 1, x) ** exponent)
