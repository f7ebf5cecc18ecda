"""Convolution in 1, 2 or 3 dimensions, and its transpose."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Unpack

import jax.numpy as jnp
from jax import Array

from c2jax.kernels.convolution import convolve, direct
from c2jax.kernels.precision import downcast
from c2jax.kernels.window import Window
from c2jax.ops.checks import require, require_same_dtype
from c2jax.ops.nn.activations import relu
from c2jax.ops.nn.windows import WindowArguments, per_axis, sliding_window, spatial_axes, stated_window
from c2jax.ops.registry import operator
from c2jax.ops.tensors import Float, Order, Weight, channel_axis

__all__ = ["conv", "conv_fusion", "conv_relu", "conv_transpose"]

CONVOLUTIONS = ("Conv", "Conv1D", "Conv2D", "Conv3D")
PACKED_CONV = "c2jax::PackedConv"  # what the layout pass makes of a Conv
FUSE_RELU, FUSE_SUM = 1, 2  # the bits of ConvFusion's `fusion_type`


@operator(*CONVOLUTIONS, rowwise=True)
def conv(
    x: Float,
    w: Weight,
    b: Weight | None = None,
    *,
    group: int = 1,
    order: Order = "NCHW",
    activation: Literal["identity", "Relu"] = "identity",
    **window: Unpack[WindowArguments],
) -> Array:
    """Cross-correlate images with filters, which are laid out like a batch of images, and add a bias."""
    x, w = _channels_last(x, w, order)
    y = _conv_channels_last(x, jnp.moveaxis(w, 0, -1), b, group, window)
    return jnp.moveaxis(relu(y) if activation == "Relu" else y, -1, channel_axis(order, y.ndim))


@operator(PACKED_CONV, rowwise=True)
def packed_conv(
    x: Float, w: Weight, b: Weight | None = None, *, group: int = 1, **window: Unpack[WindowArguments]
) -> Array:
    """Conv on NHWC images, with a filter laid out as [height, width, inputs per group, outputs]."""
    return _conv_channels_last(x, w, b, group, window)


def _conv_channels_last(x: Array, w: Array, b: Array | None, group: int, given: WindowArguments) -> Array:
    """Convolution on the layouts that the kernels take."""
    require_same_dtype(downcast(x), downcast(w))
    return _add_bias(convolve(x, w, filter_window(x, w, group, given), group), b)


def filter_window(x: Array, w: Array, group: int, given: WindowArguments) -> Window:
    """How a filter slides over an image that it must fit, both in the layouts that the kernels take."""
    require(x.ndim == w.ndim, "its image has {} dimensions, but its filter has {}", x.ndim, w.ndim)
    require(group > 0 and w.shape[-1] % group == 0, "its {} filters do not divide into {} groups", w.shape[-1], group)
    channels = w.shape[-2] * group
    require(x.shape[-1] == channels, "its image has {} channels, but its filter takes {}", x.shape[-1], channels)
    window = sliding_window(given, x.shape[1:-1], w.shape[:-2])
    _require_kernel(window, w.shape[:-2])
    return window


@operator("ConvRelu", rowwise=True)
def conv_relu(
    x: Float,
    w: Weight,
    b: Weight | None = None,
    *,
    group: int = 1,
    order: Order = "NCHW",
    **window: Unpack[WindowArguments],
) -> Array:
    """Conv, then Relu."""
    return relu(conv(x, w, b, group=group, order=order, **window))


@operator("ConvFusion", rowwise=True)
def conv_fusion(
    x: Float,
    w: Weight,
    b: Weight | None = None,
    s: Float | None = None,
    *,
    fusion_type: int,
    broadcast: bool = False,
    group: int = 1,
    order: Order = "NCHW",
    **window: Unpack[WindowArguments],
) -> Array:
    """Conv, then Relu (`fusion_type` 1), a sum with the last input (2), or both (3). `broadcast` sums as Add does."""
    require(fusion_type in (1, 2, 3), "its fusion_type must be 1 (Relu), 2 (Sum) or 3 (both), not {}", fusion_type)
    if fusion_type & FUSE_SUM and s is None:
        b, s = None, b
    require((s is not None) == bool(fusion_type & FUSE_SUM), "fusion_type 2 and 3 need a summand, and 1 takes none")
    y = conv(x, w, b, group=group, order=order, **window)
    if s is not None:
        require_same_dtype(y, s)
        require(broadcast or s.shape == y.shape, "its summand must have the convolution's shape, {}", y.shape)
        y = jnp.add(*jnp.broadcast_arrays(y, s))
    return relu(y) if fusion_type & FUSE_RELU else y


@operator("ConvTranspose", rowwise=True)
def conv_transpose(
    x: Float,
    w: Weight,
    b: Weight | None = None,
    *,
    adj: int | None = None,
    adj_h: int | None = None,
    adj_w: int | None = None,
    adjs: Sequence[int] = (),
    group: int = 1,
    order: Order = "NCHW",
    **window: Unpack[WindowArguments],
) -> Array:
    """The transpose of Conv with the same filters; `adj` adds rows and columns at the far edges."""
    x, w = _channels_last(x, w, order)
    require_same_dtype(x, w)
    require(group > 0 and w.shape[0] % group == 0, "its {} channels do not divide into {} groups", w.shape[0], group)
    kernel, ones = w.shape[1:-1], (1,) * (x.ndim - 2)
    stated, extra = transposed_window(x, w, {**window, "adj": adj, "adj_h": adj_h, "adj_w": adj_w, "adjs": adjs})
    # Caffe2 ignores the dilation of a transposed convolution.
    pads = tuple((k - 1 - lo, k - 1 - hi + a) for k, (lo, hi), a in zip(kernel, stated.pads, extra, strict=True))
    grouped = jnp.flip(w, range(1, w.ndim - 1)).reshape(group, -1, *w.shape[1:])
    filters = jnp.moveaxis(grouped, (0, 1), (-2, -3)).reshape(*kernel, w.shape[0] // group, -1)
    y = _add_bias(direct(x, filters, Window(kernel, ones, ones, pads), group, stated.strides), b)
    return jnp.moveaxis(y, -1, channel_axis(order, y.ndim))


def transposed_window(x: Array, w: Array, given: Mapping[str, Any]) -> tuple[Window, tuple[int, ...]]:
    """The window of a transposed convolution on channels-last tensors, and what `adj` adds along each axis."""
    require(x.shape[-1] == w.shape[0], "its image has {} channels, but its filter takes {}", x.shape[-1], w.shape[0])
    require(0 not in x.shape[1:-1], "its image has no pixels")
    window = stated_window(given, w.shape[1:-1])
    _require_kernel(window, w.shape[1:-1])
    extra = per_axis(given, "adj", [0] * len(window.kernel))
    require(all(0 <= a <= s for a, s in zip(extra, window.strides, strict=True)), "adj cannot exceed the stride")
    return window, extra


def _channels_last(x: Array, w: Array, order: Order) -> tuple[Array, Array]:
    spatial_axes(x, order)
    require(x.ndim == w.ndim, "its image has {} dimensions, but its filter has {}", x.ndim, w.ndim)
    axis = channel_axis(order, x.ndim)
    return jnp.moveaxis(x, axis, -1), jnp.moveaxis(w, axis, -1)


def _require_kernel(window: Window, kernel: tuple[int, ...]) -> None:
    require(window.kernel == kernel, "its kernel is {}, but its filter is {} wide", window.kernel, kernel)


def _add_bias(y: Array, b: Array | None) -> Array:
    if b is None:
        return y
    require(b.shape == y.shape[-1:], "its bias must have one value for each of {} outputs", y.shape[-1])
    return y + b.astype(y.dtype)
