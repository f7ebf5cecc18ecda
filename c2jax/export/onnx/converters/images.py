"""Convolution, pooling and resampling, for images of any size. ONNX has these with channels first only."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np

from c2jax.export.onnx.builder import Builder, Converter, Tensor
from c2jax.export.onnx.converters.indexing import columns, take
from c2jax.kernels.window import Window
from c2jax.ops.nn.convolution import FUSE_RELU, FUSE_SUM
from c2jax.ops.nn.windows import caffe_pads_for_any_size, per_axis, stated_window
from c2jax.ops.tensors import Order, channel_axis
from c2jax.ops.vision.preprocessing import packed_int8_bgra_nhwc_to_nchwc_stylizer_preprocess
from c2jax.proto.caffe2_legacy_pb2 import CAFFE_LEGACY_POOLING, SAME


def _pad(g: Builder, x: Tensor, pads: Any, value: float | None = None, first: int = 2, **mode: str) -> Tensor:
    """`pads` has a pair for each spatial axis. A negative one crops."""
    widths = np.array(pads, np.int64)
    return g("Pad", x, widths.T.ravel(), value, range(first, first + len(widths)), **mode) if widths.any() else x


def _attributes(window: Window) -> dict[str, Any]:
    pads = np.maximum(window.pads, 0).T.ravel().tolist()
    return {"kernel_shape": window.kernel, "strides": window.strides, "pads": pads}


def _spans(window: Window) -> np.ndarray:
    return (np.array(window.kernel, np.int64) - 1) * window.dilations + 1


def _window(given: Mapping[str, Any], kernel: Sequence[int]) -> tuple[Window, bool]:
    """A window that is right for every size of image, and whether it lacks SAME padding that follows the size."""
    window, legacy = stated_window(given, kernel, may_crop=True), given.get("legacy_pad")
    axes = list(zip(_spans(window).tolist(), window.strides, window.pads, strict=True))
    if legacy == CAFFE_LEGACY_POOLING:
        return replace(window, pads=tuple(caffe_pads_for_any_size(k, s, head) for k, s, (head, _) in axes)), False
    if legacy == SAME and set(window.strides) == {1}:
        return replace(window, pads=tuple(((k - 1) // 2, k // 2) for k, _, _ in axes)), False
    return window, legacy == SAME


def _same_attributes(window: Window) -> dict[str, Any] | None:
    """ONNX's own SAME padding, where it serves. It cannot crop, and ONNX Runtime refuses it with dilation."""
    if set(window.dilations) != {1} or (_spans(window) < window.strides).any():
        return None
    return {"kernel_shape": window.kernel, "strides": window.strides, "auto_pad": "SAME_UPPER"}


def _same_pads(g: Builder, image: Tensor, window: Window) -> Tensor:
    """The pads before each spatial axis, then those after."""
    total = g("Mod", g("Neg", g("Shape", image, start=2)), window.strides) + (_spans(window) - window.strides)
    return g.join(head := total / 2, total - head)


def conv(
    g: Builder, x: Tensor, w: Tensor, b: Tensor | None = None, *, group: int, order: Order, **given: Any
) -> Tensor:
    x, w = g.channels_first(x, order), g.channels_first(w, order)
    window, same = _window(given, w.shape[2:])
    attributes = _same_attributes(window) if same else None
    if same and not attributes:
        image = g("Pad", x, _same_pads(g, x, window), None, range(2, x.ndim))
    else:
        image = _pad(g, x, np.minimum(window.pads, 0))
    attributes = attributes or _attributes(window)
    y = g("Conv", image, w, b and g.cast(b, x.dtype), group=group, dilations=window.dilations, **attributes)
    return g.in_order(g("Relu", y) if given.get("activation") == "Relu" else y, order, x.ndim)


def conv_fusion(g: Builder, *inputs: Tensor, fusion_type: int, **given: Any) -> Tensor:
    y = conv(g, *inputs[:-1], **given) + inputs[-1] if fusion_type & FUSE_SUM else conv(g, *inputs, **given)
    return g("Relu", y) if fusion_type & FUSE_RELU else y


def conv_transpose(
    g: Builder, x: Tensor, w: Tensor, b: Tensor | None = None, *, group: int, order: Order, **given: Any
) -> Tensor:
    x, w = g.channels_first(x, order), g.channels_first(w, order)
    window = stated_window(given, w.shape[2:])
    # ONNX wants `adj` below the stride. One more row of zeros stands for a whole stride.
    rows, adj = np.divmod(per_axis(given, "adj", [0] * len(window.kernel)), window.strides)
    image, bias = _pad(g, x, [(0, more) for more in rows]), b and g.cast(b, x.dtype)
    y = g("ConvTranspose", image, w, bias, group=group, output_padding=adj.tolist(), **_attributes(window))
    return g.in_order(y, order, x.ndim)


def pool(op_type: str) -> Callable[..., Tensor]:
    def convert(g: Builder, x: Tensor, *, global_pooling: bool, order: Order, **given: Any) -> Tensor:
        if x.ndim == 2:
            return x
        image = g.channels_first(x, order)
        if global_pooling:
            return g.in_order(g(f"Global{op_type}", image), order, x.ndim)
        window, same = _window(given, [0] * (x.ndim - 2))
        counting: dict[str, Any] = {"count_include_pad": 1} if given.get("count_include_pad") else {}
        fits = all(max(pads) < kernel for pads, kernel in zip(window.pads, window.kernel, strict=True))
        if attributes := _same_attributes(window) if same else fits and _attributes(window):
            y = g(op_type, _pad(g, image, np.minimum(window.pads, 0)), **attributes, **counting)
        else:
            pads = _same_pads(g, image, window) if same else g.integers(None, np.transpose(window.pads))
            y = _pad_and_pool(g, op_type, image, window, pads, bool(counting))
        return g.in_order(y, order, x.ndim)

    return convert


def lp_pool(g: Builder, x: Tensor, *, p: float, global_pooling: bool, order: Order, **given: Any) -> Tensor:
    powers = replace(g("Pow", g("Abs", x), p), shape=x.shape)
    if global_pooling:
        return g("Pow", g("ReduceSum", powers, range(2, x.ndim) if order == "NCHW" else range(1, x.ndim - 1)), 1 / p)
    mean = pool("AveragePool")(g, powers, global_pooling=False, order=order, **given | {"count_include_pad": True})
    return g("Pow", mean * math.prod(_window(given, [0] * (x.ndim - 2))[0].kernel), 1 / p)


def _pad_and_pool(g: Builder, op_type: str, image: Tensor, window: Window, pads: Tensor, counts_pads: bool) -> Tensor:
    """For pads that ONNX's pooling does not take: those that follow the size, or that can fill a window."""
    fill = float(np.finfo(image.dtype).min) if op_type == "MaxPool" else 0
    padded = g("Pad", image, pads, fill, range(2, image.ndim))
    y = g(op_type, padded, kernel_shape=window.kernel, strides=window.strides)
    if op_type == "MaxPool" or counts_pads:
        return y
    for axis, (kernel, stride) in enumerate(zip(window.kernel, window.strides, strict=True), 2):
        starts = g.arange(g.dim(y, axis)) * stride - g("Gather", pads, [axis - 2])
        inside = g("Min", starts + kernel, g.dim(image, axis)) - g("Max", starts, 0)
        y = y * kernel / g.unsqueeze(g.cast(inside, y.dtype), range(1, image.ndim - axis))
    return y


def pad(g: Builder, x: Tensor, pads: np.ndarray, value: float | None, first: int, mode: str) -> Tensor:
    """With a pair for each axis from `first` on. It crops last, so a reflection still sees what is cropped."""
    padded = _pad(g, x, np.maximum(pads, 0), value if mode == "constant" else None, first, mode=mode)
    return _pad(g, padded, np.minimum(pads, 0), first=first)


def pad_image(g: Builder, x: Tensor, *, mode: str, value: float, order: Order, **given: Any) -> Tensor:
    pads = np.reshape(per_axis(given, "pad", [0] * 4, "tlbr"), (2, 2)).T
    return pad(g, x, pads, value, 2 if order == "NCHW" else 1, mode)


def _scales(g: Builder, given: Tensor | None, height: float, width: float) -> Tensor:
    return g.cast(given, np.float32) if given else g.constant(np.array([height, width], np.float32))


def image_size(g: Builder, x: Tensor, first: int) -> Tensor:
    """The lengths of two axes, from `first` on, in float32, whose rounding decides the size of a resized image."""
    return g.cast(g("Shape", x, start=first, end=first + 2), np.float32)


def nearest(g: Builder, x: Tensor, first: int, scales: Tensor, sizes: Tensor, rank: int = 2) -> Tensor:
    """Resize `rank` axes, from `first` on, by listing the pixels to take."""
    y = x
    for slot, axis in enumerate(range(first, first + rank)):
        positions = g.cast(g.arange(g("Gather", sizes, [slot])), np.float32)
        sources = g.cast(positions / g("Gather", scales, [slot]), np.int64)
        y = g("Gather", y, g("Min", sources, g.dim(x, axis) - 1), axis=axis)
    return y


def repeat_pixels(g: Builder, x: Tensor, scales: np.ndarray) -> Tensor:
    how = {"mode": "nearest", "nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
    return g("Resize", x, None, scales.astype(np.float32), dtype=x.dtype, **how)


def resize_nearest(
    g: Builder, x: Tensor, given: Tensor | None = None, *, height_scale: float, width_scale: float, order: Order
) -> Tensor:
    scales, first = _scales(g, given, height_scale, width_scale), 2 if order == "NCHW" else 1
    if scales.value is None or (scales.value % 1).any():  # runtimes differ in how they round these
        return nearest(g, x, first, scales, g.cast(image_size(g, x, first) * scales, np.int64))
    return repeat_pixels(g, x, np.array([*[1] * first, *scales.value, *[1] * (2 - first)]))


def resize_nearest_3d(
    g: Builder, x: Tensor, *, temporal_scale: float, height_scale: float, width_scale: float
) -> Tensor:
    scales = g.constant(np.float32([temporal_scale, height_scale, width_scale]))
    return nearest(g, x, 2, scales, g.cast(g.cast(g("Shape", x, start=2), np.float32) * scales, np.int64), 3)


def upsample_bilinear(
    g: Builder, x: Tensor, given: Tensor | None = None, *, height_scale: float, width_scale: float
) -> Tensor:
    size = g.cast(_scales(g, given, height_scale, width_scale) * image_size(g, x, 2), np.int64)
    return g("Resize", x, None, None, size, axes=[2, 3], mode="linear", coordinate_transformation_mode="align_corners")


def split_rois(g: Builder, rois: Tensor) -> tuple[Tensor, Tensor]:
    """Each region's image, which is the first unless a column says otherwise, and its box."""
    rois = rois if rois.ndim == 2 else g("Reshape", rois, [-1, 4])
    indexed = g("Pad", rois, g.join(g("Sub", 5, g.dim(rois, 1)), [0]), None, [1])
    return g.nonnegative(g("Gather", indexed, np.int64(0), axis=1)), columns(g, indexed, 1, 5)


def roi_align(
    g: Builder,
    x: Tensor,
    rois: Tensor,
    *,
    spatial_scale: float,
    pooled_h: int,
    pooled_w: int,
    sampling_ratio: int,
    aligned: bool,
    order: Order,
) -> Tensor:
    images, boxes = split_rois(g, rois)
    y = g(
        "RoiAlign",
        g.channels_first(x, order),
        boxes,
        images,
        output_height=pooled_h,
        output_width=pooled_w,
        spatial_scale=spatial_scale,
        sampling_ratio=max(sampling_ratio, 0),
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
    )
    return g.in_order(y, order, 4)


def channel_shuffle(g: Builder, x: Tensor, *, group: int, order: Order) -> Tensor:
    axis = channel_axis(order, x.ndim)
    around = g("Shape", x, end=axis), [group], g.dim(x, axis) / group, g("Shape", x, start=axis + 1)
    swapped = g.transpose(g.reshape(x, *around), [*range(axis), axis + 1, axis, *range(axis + 2, x.ndim + 1)])
    return g.reshape(swapped, g("Shape", x))


def _border(pad: int, top: int | None) -> np.ndarray:
    return np.array([(pad if top is None else top, pad), (pad, pad)])


def space_to_batch(g: Builder, x: Tensor, *, block_size: int, pad: int, pad_t: int | None) -> Tensor:
    padded = _pad(g, x, _border(pad, pad_t))
    n, c, h, w = g.dim(x, 0), g.dim(x, 1), g.dim(padded, 2) / block_size, g.dim(padded, 3) / block_size
    blocks = g.reshape(padded, n, c, h, [block_size], w, [block_size])
    return g.reshape(g.transpose(blocks, [3, 5, 0, 1, 2, 4]), n * block_size**2, c, h, w)


def batch_to_space(g: Builder, x: Tensor, *, block_size: int, pad: int, pad_t: int | None) -> Tensor:
    n, c, size = g.dim(x, 0) / block_size**2, g.dim(x, 1), g("Shape", x, start=2)
    blocks = g.transpose(g.reshape(x, [block_size, block_size], n, c, size), [2, 3, 4, 0, 5, 1])
    return _pad(g, g.reshape(blocks, n, c, size * block_size), -_border(pad, pad_t))


def stylizer_preprocess(g: Builder, x: Tensor, mean: Tensor, *, noise_std: float, noise_size: int) -> Tensor:
    """One period of the noise is what the operator makes of a black row."""
    black = jnp.zeros((1, 1, noise_size, 4), np.uint8), jnp.zeros(3, np.float32)
    row = packed_int8_bgra_nhwc_to_nchwc_stylizer_preprocess(*black, noise_std=noise_std, noise_size=noise_size)
    pixels = g.cast(columns(g, x, 0, 3), mean.dtype)
    if noise_std:
        shape = g("Shape", pixels, start=1)
        places = g("Mod", g.arange(g("ReduceProd", shape)), noise_size)
        pixels += g.reshape(take(g, np.asarray(row, mean.dtype).T.ravel()[:noise_size], places), shape)
    return g.transpose(pixels - g.vector(mean), [0, 3, 1, 2])


def stylizer_deprocess(g: Builder, x: Tensor, mean: Tensor) -> Tensor:
    pixels = g("Clip", g.in_order(x, "NHWC", 4) + g.vector(mean), 0, 255)
    return g("Pad", pixels, [0, 1], 255, [3])


CONVERTERS: dict[str, Converter] = {
    "AveragePool": pool("AveragePool"),
    "BatchToSpace": batch_to_space,
    "BRGNCHWCToPackedInt8BGRAStylizerDeprocess": stylizer_deprocess,
    "ChannelShuffle": channel_shuffle,
    "Conv": conv,
    "ConvFusion": conv_fusion,
    "ConvRelu": partial(conv, activation="Relu"),
    "ConvTranspose": conv_transpose,
    "LpPool": lp_pool,
    "MaxPool": pool("MaxPool"),
    "NCHW2NHWC": lambda g, x: g.in_order(x, "NHWC", x.ndim),
    "NHWC2NCHW": lambda g, x: g.channels_first(x),
    "PackedInt8BGRANHWCToNCHWCStylizerPreprocess": stylizer_preprocess,
    "PadImage": pad_image,
    "ResizeNearest": resize_nearest,
    "ResizeNearest3D": resize_nearest_3d,
    "RoIAlign": roi_align,
    "SpaceToBatch": space_to_batch,
    "UpsampleBilinear": upsample_bilinear,
}
