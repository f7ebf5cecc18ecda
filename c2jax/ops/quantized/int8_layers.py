"""Quantized layers on NHWC images. Products are summed exactly, and only the result is rounded.

A bias counts in steps of `x.scale * w.scale`, whatever scale it states.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal, TypeAlias, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from c2jax.kernels import integer, pooling
from c2jax.ops.checks import require
from c2jax.ops.families import define
from c2jax.ops.nn.convolution import filter_window, transposed_window
from c2jax.ops.nn.pooling import pool_window
from c2jax.ops.nn.windows import WindowArguments
from c2jax.ops.quantized.int8 import int8_relu
from c2jax.ops.quantized.requantize import Int8Weight, levels, like, product_ratio, ratio, saturated
from c2jax.ops.registry import operator, past_first_axis
from c2jax.ops.tensors import Float, as_matrix, axis_of
from c2jax.ops.vision.regions import PER_ROI, roi_align
from c2jax.values import Int8Tensor

__all__ = [
    "int8_average_pool",
    "int8_average_pool_relu",
    "int8_conv",
    "int8_conv_relu",
    "int8_conv_transpose",
    "int8_fc",
    "int8_max_pool",
    "int8_max_pool_relu",
    "int8_roi_align",
]

NHWC: TypeAlias = Literal["NHWC"]
_SPATIAL = range(1, 3)


@operator("Int8FC", rowwise=past_first_axis, differentiable=False)
def int8_fc(
    x: Int8Tensor,
    w: Int8Weight,
    b: Int8Weight,
    *,
    Y_scale: float = 1.0,
    Y_zero_point: int = 0,
    axis: int = 1,
    axis_w: int = 1,
) -> Int8Tensor:
    """FC on quantized tensors, with an int32 bias."""
    rows, weights = levels(x), levels(w, "w")
    rows, weights = as_matrix(rows, axis_of(axis, rows.ndim)), as_matrix(weights, axis_of(axis_w, weights.ndim))
    outputs, features = weights.shape
    require(rows.shape[1] == features, "its weights take {} features, but its input has {}", features, rows.shape[1])
    sums = integer.matmul(replace(x, data=rows), replace(w, data=weights)).reshape(*x.shape[:axis], outputs)
    return _requantized(sums, x, w, b, Y_scale, Y_zero_point)


@operator("Int8Conv", rowwise=True, differentiable=False)
def int8_conv(
    x: Int8Tensor,
    w: Int8Weight,
    b: Int8Weight | None = None,
    *,
    Y_scale: float = 1.0,
    Y_zero_point: int = 0,
    group: int = 1,
    order: NHWC = "NHWC",
    **window: Unpack[WindowArguments],
) -> Int8Tensor:
    """Conv on quantized images, with filters laid out as [outputs, height, width, inputs per group]."""
    sliding = filter_window(_image(x), jnp.moveaxis(_image(w, "w"), 0, -1), group, window)
    return _requantized(integer.convolve(x, w, sliding, group), x, w, b, Y_scale, Y_zero_point)


@operator("Int8ConvTranspose", rowwise=True, differentiable=False)
def int8_conv_transpose(
    x: Int8Tensor,
    w: Int8Weight,
    b: Int8Weight | None = None,
    *,
    Y_scale: float = 1.0,
    Y_zero_point: int = 0,
    adj: int | None = None,
    adj_h: int | None = None,
    adj_w: int | None = None,
    adjs: Sequence[int] = (),
    order: NHWC = "NHWC",
    **window: Unpack[WindowArguments],
) -> Int8Tensor:
    """ConvTranspose on quantized images, with filters laid out as [inputs, height, width, outputs] and no groups."""
    given = {**window, "adj": adj, "adj_h": adj_h, "adj_w": adj_w, "adjs": adjs}
    sums = integer.convolve_transposed(x, w, *transposed_window(_image(x), _image(w, "w"), given))
    return _requantized(sums, x, w, b, Y_scale, Y_zero_point)


def _image(x: Int8Tensor, name: str = "x") -> Array:
    data = levels(x, name)
    require(data.ndim == 4, "its input {!r} must have 4 dimensions, not {}", name, data.ndim)
    return data


def _requantized(
    sums: Array, x: Int8Tensor, w: Int8Tensor, b: Int8Tensor | None, scale: float, zero_point: int
) -> Int8Tensor:
    """The int32 sums plus the bias, as uint8 of this scale and zero point.

    Caffe2 rounds twice: up after multiplying by the factor's mantissa, and away from zero after shifting by its
    exponent. That equals one rounding of a value that lies `nudge` further from zero.
    """
    if b is not None:
        bias = levels(b, "b", (np.int32,))
        require(bias.shape == sums.shape[-1:], "its bias must be a vector of {}, one for each output", sums.shape[-1])
        sums += lax.expand_dims(bias, range(sums.ndim - 1))
    factor = product_ratio(x.scale, w.scale, scale)
    nudge = 2.0 ** (math.frexp(factor)[1] - 1) if factor < 0.5 else 0.0
    with jax.enable_x64(True):  # in a caller's 32-bit trace too, since float32 would move a value near a tie
        steps = sums.astype(np.float64) * factor
        return saturated(steps + jnp.where(steps < 0, 0.5 - nudge, 0.5 + nudge), scale, zero_point)


@operator("Int8MaxPool", rowwise=True, differentiable=False)
def int8_max_pool(
    x: Int8Tensor,
    *,
    Y_scale: float | None = None,
    Y_zero_point: int | None = None,
    global_pooling: bool = False,
    order: NHWC = "NHWC",
    **window: Unpack[WindowArguments],
) -> Int8Tensor:
    """The largest value in each window. The output is quantized as the input is."""
    image = lax.optimization_barrier(_image(x)).astype(jnp.float32)
    top = pooling.max_pool(image, pool_window(image, _SPATIAL, global_pooling, window), _SPATIAL)
    return like(x, top.astype(jnp.uint8), Y_scale, Y_zero_point)


@operator("Int8AveragePool", rowwise=True, differentiable=False)
def int8_average_pool(
    x: Int8Tensor,
    *,
    Y_scale: float = 1.0,
    Y_zero_point: int = 0,
    global_pooling: bool = False,
    order: NHWC = "NHWC",
    **window: Unpack[WindowArguments],
) -> Int8Tensor:
    """The mean of each window, with ties away from zero. Unlike in AveragePool, padding counts as zeros."""
    image = lax.optimization_barrier(_image(x)).astype(jnp.int32) - int(x.zero_point)
    sliding = pool_window(image, _SPATIAL, global_pooling, window)
    sums = pooling.sum_pool(image, sliding, _SPATIAL)
    with jax.enable_x64(True):
        steps = sums.astype(np.float64) * ratio(x.scale, Y_scale, math.prod(sliding.kernel))
        return saturated(lax.round(steps, lax.RoundingMethod.AWAY_FROM_ZERO), Y_scale, Y_zero_point)


@operator("Int8RoIAlign", differentiable=False, **PER_ROI)
def int8_roi_align(
    x: Int8Tensor,
    rois: Float,
    *,
    Y_scale: float = 1.0,
    Y_zero_point: int = 0,
    spatial_scale: float = 1.0,
    pooled_h: int = 1,
    pooled_w: int = 1,
    sampling_ratio: int = -1,
    aligned: bool = False,
    order: NHWC = "NHWC",
) -> Int8Tensor:
    """RoIAlign of a quantized image. As in Caffe2, a sample far outside it counts as level 0, not as zero."""
    means = roi_align(
        levels(x).astype(jnp.float32),
        rois,
        spatial_scale=spatial_scale,
        pooled_h=pooled_h,
        pooled_w=pooled_w,
        sampling_ratio=sampling_ratio,
        aligned=aligned,
        order=order,
    )
    return saturated(jnp.round((means - int(x.zero_point)) * ratio(x.scale, Y_scale)), Y_scale, Y_zero_point)


def _then_relu(name: str, layer: Callable[..., Int8Tensor]) -> Callable[..., Int8Tensor]:
    @functools.wraps(layer)
    def function(*inputs: Any, **arguments: Any) -> Int8Tensor:
        return int8_relu(layer(*inputs, **arguments))

    return define(f"{name}Relu", function, f"{name}, then Relu.", rowwise=True, differentiable=False)


int8_conv_relu = _then_relu("Int8Conv", int8_conv)
int8_max_pool_relu = _then_relu("Int8MaxPool", int8_max_pool)
int8_average_pool_relu = _then_relu("Int8AveragePool", int8_average_pool)
