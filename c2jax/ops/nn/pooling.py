"""Pooling in 1, 2 or 3 dimensions."""

import math
from dataclasses import replace
from typing import Unpack

import numpy as np
from jax import Array

from c2jax.kernels import pooling
from c2jax.kernels.window import Window
from c2jax.ops.checks import require
from c2jax.ops.nn.windows import WindowArguments, sliding_window, spatial_axes
from c2jax.ops.registry import operator
from c2jax.ops.tensors import Float, Order, numpy_for

__all__ = ["average_pool", "max_pool"]


@operator("MaxPool", "MaxPool1D", "MaxPool2D", "MaxPool3D", rowwise=True, ordered=True)
def max_pool(
    x: Float,
    *,
    global_pooling: bool = False,
    order: Order = "NCHW",
    caffe2_gradient: bool = False,
    **window: Unpack[WindowArguments],
) -> Array:
    """The largest value in each window."""
    if global_pooling and x.ndim == 2:
        return x
    axes = spatial_axes(x, order)
    return pooling.max_pool(x, pool_window(x, axes, global_pooling, window), axes, whole=caffe2_gradient)


@operator("AveragePool", "AveragePool1D", "AveragePool2D", "AveragePool3D", rowwise=True, ordered=True)
def average_pool(
    x: Float,
    *,
    count_include_pad: bool = False,
    global_pooling: bool = False,
    order: Order = "NCHW",
    **window: Unpack[WindowArguments],
) -> Array:
    """The mean of each window, over the pixels that are not padding unless `count_include_pad`."""
    if global_pooling and x.ndim == 2:
        return x
    axes = spatial_axes(x, order)
    sliding = pool_window(x, axes, global_pooling, window)
    total = pooling.sum_pool(x, sliding, axes)
    if count_include_pad or not any(map(any, sliding.pads)):
        return total / math.prod(sliding.kernel)
    return total / pixels_inside(x.shape, total.shape, sliding, axes).astype(total.dtype)


def pool_window(x: Array, axes: range, whole: bool, given: WindowArguments) -> Window:
    size = x.shape[axes.start : axes.stop]
    if whole:
        stated = sliding_window({**given, "kernels": (1,) * len(size)}, size, size)
        plain = not any(map(any, stated.pads)) and set(stated.strides) == {1}
        require(plain, "global_pooling takes no padding and no stride")
        return replace(stated, kernel=size, dilations=(1,) * len(size))
    window = sliding_window(given, size, [0] * len(size))
    require(set(window.dilations) == {1}, "pooling takes no dilation")
    inside = given.get("legacy_pad") or all(max(pads) < k for pads, k in zip(window.pads, window.kernel, strict=True))
    require(inside, "its padding must be smaller than its kernel")
    return window


def pixels_inside(image: tuple[int, ...], pooled: tuple[int, ...], window: Window, axes: range) -> np.ndarray:
    xp, counts = numpy_for(*image[axes.start : axes.stop]), np.ones([1] * len(image), int)
    for axis, kernel, stride, (head, _) in zip(axes, window.kernel, window.strides, window.pads, strict=True):
        starts = xp.arange(pooled[axis]) * stride - head
        inside = xp.minimum(starts + kernel, image[axis]) - xp.maximum(starts, 0)
        counts = counts * inside.reshape(-1, *[1] * (len(image) - 1 - axis))
    return counts
