"""Operators that pool a fixed grid of features from each region of interest."""

from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from c2jax.kernels.linear_maps import nonfinite_safe
from c2jax.kernels.precision import matmul_precision
from c2jax.kernels.regions import Regions, align, argmax, bin_size, in_chunks
from c2jax.ops.checks import require, require_images, require_in_range
from c2jax.ops.registry import operator
from c2jax.ops.sizes import OBJECT_BYTES, require_room
from c2jax.ops.tensors import Concrete, Fed, Float, Order, channel_axis, widest

__all__ = ["ps_roi_pool", "rmac_regions", "roi_align", "roi_align_rotated", "roi_pool"]

PER_ROI: dict[str, Any] = {"constant": ("rois",), "ragged": ("rois",), "ragged_outputs": (0, 1), "per_box": True}


@operator("RoIAlign", ordered=True, **PER_ROI)
def roi_align(
    x: Float,
    rois: Fed,
    *,
    spatial_scale: float = 1.0,
    pooled_h: int = 1,
    pooled_w: int = 1,
    sampling_ratio: int = -1,
    aligned: bool = False,
    order: Order = "NCHW",
) -> Array:
    """The mean of bilinear samples in each bin of each region, given as ([image,] x1, y1, x2, y2)."""
    x = _channels_last(x, order, spatial_scale, pooled_h, pooled_w)
    image, boxes = split_rois(rois, 4, x.shape[0])
    left, top, right, bottom = (boxes * spatial_scale - 0.5 * aligned).reshape(-1, 4).T
    regions = Regions(image, top, left, *_extents(bottom - top, right - left, aligned))
    return jnp.moveaxis(align(x, regions, (pooled_h, pooled_w), sampling_ratio), -1, channel_axis(order, 4))


@operator("RoIAlignRotated", ordered=True, **PER_ROI)
def roi_align_rotated(
    x: Float,
    rois: Fed,
    *,
    spatial_scale: float = 1.0,
    pooled_h: int = 1,
    pooled_w: int = 1,
    sampling_ratio: int = -1,
    aligned: bool = False,
    order: Order = "NCHW",
) -> Array:
    """RoIAlign of regions given as ([image,] centre x, centre y, width, height, degrees counter-clockwise)."""
    x = _channels_last(x, order, spatial_scale, pooled_h, pooled_w)
    image, boxes = split_rois(rois, 5, x.shape[0])
    column, row = (boxes[:, :2] * spatial_scale - 0.5 * aligned).T
    height, width = _extents(boxes[:, 3] * spatial_scale, boxes[:, 2] * spatial_scale, aligned)
    regions = Regions(image, row - height / 2, column - width / 2, height, width, jnp.deg2rad(boxes[:, 4]))
    return jnp.moveaxis(align(x, regions, (pooled_h, pooled_w), sampling_ratio), -1, channel_axis(order, 4))


@operator("RoIPool", "RoIPoolF", **PER_ROI)
def roi_pool(
    x: Float,
    rois: Fed,
    *,
    spatial_scale: float = 1.0,
    pooled_h: int = 1,
    pooled_w: int = 1,
    order: Literal["NCHW"] = "NCHW",
) -> tuple[Array, Array]:
    """The largest pixel in each bin of each region, and its place in the image. An empty bin gives 0 and -1."""
    x = _channels_last(x, order, spatial_scale, pooled_h, pooled_w)
    image, boxes = split_rois(rois, 4, x.shape[0])
    if x.size == 0:
        shape = boxes.shape[0], x.shape[3], pooled_h, pooled_w
        return jnp.zeros(shape, x.dtype), jnp.full(shape, -1, jnp.int32)
    left, top, right, bottom = _rounded(boxes * spatial_scale).T
    rows = _spans(_edges(jnp.maximum(bottom - top + 1, 1), pooled_h), top[:, None], x.shape[1])
    columns = _spans(_edges(jnp.maximum(right - left + 1, 1), pooled_w), left[:, None], x.shape[2])
    places = argmax(lax.stop_gradient(x), image, rows, columns)
    pixels = x.reshape(x.shape[0], x.shape[1] * x.shape[2], x.shape[3])
    y = pixels[image[:, None, None, None], places, np.arange(x.shape[3]).reshape(1, 1, 1, -1)]
    empty = (rows[0] >= rows[1])[:, :, None, None] | (columns[0] >= columns[1])[:, None, :, None]
    y = jnp.where(empty, 0, jnp.where(places < 0, jnp.finfo(x.dtype).min, y))  # Caffe2's answer for a bin of NaN
    return jnp.moveaxis(y, -1, 1), jnp.moveaxis(places, -1, 1)


@operator("PSRoIPool", **PER_ROI)
def ps_roi_pool(
    x: Float, rois: Fed, *, spatial_scale: float = 1.0, group_size: int = 1, output_dim: int = 1
) -> tuple[Array, Array]:
    """R-FCN's pooling: the mean of each bin, in channels that serve that bin alone. Also those channels."""
    x = _channels_last(x, "NCHW", spatial_scale, group_size, output_dim)
    grid = (output_dim, group_size, group_size)
    require(x.shape[3] == np.prod(grid), "its image needs output_dim * group_size**2 = {} channels", np.prod(grid))
    image, boxes = split_rois(rois, 4, x.shape[0])
    left, top = (_rounded(boxes[:, :2]) * spatial_scale).T
    right, bottom = ((_rounded(boxes[:, 2:]) + 1) * spatial_scale).T

    def shares(start: Array, stop: Array, size: int) -> Array:
        """[region, bin, pixel]: each pixel's weight in each bin's mean, along one axis."""
        first, end = _spans(start[:, None] + _edges(jnp.maximum(stop - start, 0.1), group_size), 0, size)[..., None]
        pixels = jnp.arange(size, dtype=jnp.int32)[None, None]
        return ((pixels >= first) & (pixels < end)).astype(x.dtype) / jnp.maximum(end - first, 1).astype(x.dtype)

    def means(x: Array, *regions: Array) -> Array:
        def mean(region: tuple[Array, Array, Array]) -> Array:
            image, rows, columns = region
            maps = x[image if x.shape[0] > 1 else 0].reshape(*x.shape[1:3], *grid)
            return jnp.einsum("ih,hwdij,jw->dij", rows, maps, columns, precision=matmul_precision())

        return in_chunks(mean, regions, x[:1].size)

    y = nonfinite_safe(means, x, image, shares(top, bottom, x.shape[1]), shares(left, right, x.shape[2]))
    return y, jnp.broadcast_to(jnp.arange(x.shape[3], dtype=jnp.int32).reshape(grid), y.shape)


@operator("RMACRegions", shape_outputs=(0,), differentiable=False)
def rmac_regions(x: Array, *, scales: int = 3, overlap: float = 0.4) -> Concrete:
    """R-MAC's overlapping squares at each scale, as (image, x1, y1, x2, y2) for each of the NCHW images."""
    require_images(x)
    if not x.size:
        return np.zeros((0, 5), np.float32)
    short, long = sorted(x.shape[2:])
    overlaps = 1 - np.float32(long - short) / np.arange(1, 7, dtype=np.float32) / np.float32(short)
    extra = 1 + int(np.abs(overlaps - np.float32(overlap)).argmin())  # more squares along the longer side

    scales = max(min(scales, 2 * short - 1), 0)  # beyond that, a square has no side
    require_room(len(x), scales * (scales + 1) * (2 * scales + 1 + 3 * extra) // 6, itemsize=OBJECT_BYTES)

    def starts(size: int, side: int, scale: int) -> Concrete:
        count = scale + extra * (size > short)
        step = np.float32(size - side) / np.float32(max(count - 1, 1))
        return np.minimum(np.floor(step * np.arange(count, dtype=np.float32)), size - side)

    squares = [
        (left, top, left + side - 1, top + side - 1)
        for scale in range(1, scales + 1)
        for side in [2 * short // (scale + 1)]
        for left in starts(x.shape[3], side, scale)
        for top in starts(x.shape[2], side, scale)
    ]
    return np.array([(image, *square) for image in range(len(x)) for square in squares], np.float32).reshape(-1, 5)


def split_rois(rois: Array, width: int, images: int) -> tuple[Array, Array]:
    """Each region's image, which is the first unless a column says otherwise, and its `width` coordinates."""
    rois = rois.reshape(0, width) if rois.shape[:1] == (0,) else rois
    fits = rois.ndim == 2 and rois.shape[1] in (width, width + 1)
    require(fits, "its rois must have {} columns, or {} with a batch index first", width, width + 1)
    image = rois[:, 0].astype(jnp.int32) if rois.shape[1] > width else jnp.zeros(rois.shape[0], jnp.int32)
    require_in_range(image, images, "batch index")
    return image, rois[:, -width:].astype(jnp.promote_types(rois.dtype, widest(np.float32)))


def _channels_last(x: Array, order: Order, spatial_scale: float, *bins: int) -> Array:
    require_images(x, order)
    require(spatial_scale > 0 and min(bins) > 0, "its spatial_scale and the size of its output must be positive")
    return jnp.moveaxis(x, channel_axis(order, 4), -1)


def _extents(height: Array, width: Array, aligned: bool) -> tuple[Array, Array]:
    if not aligned:
        return jnp.maximum(height, 1), jnp.maximum(width, 1)
    require(~((height < 0) | (width < 0)).any(), "with aligned=1, no region may have a negative width or height")
    return height, width


def _rounded(x: Array) -> Array:
    return lax.round(x, lax.RoundingMethod.AWAY_FROM_ZERO)


def _edges(extent: Array, bins: int) -> Array:
    return jnp.arange(bins + 1, dtype=extent.dtype)[None] * bin_size(extent, bins)[:, None]


def _spans(edges: Array, shift: Array | int, size: int) -> Array:
    """[2, region, bin]: the first pixel that each bin touches, and the one after its last."""
    spans = jnp.stack([jnp.floor(edges[:, :-1]) + shift, jnp.ceil(edges[:, 1:]) + shift])
    return jnp.clip(spans, 0, size).astype(jnp.int32)
