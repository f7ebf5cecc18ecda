"""Convolution, pooling and resampling. ONNX has these with channels first only, and with explicit padding."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from c2jax.export.onnx.builder import Builder, Converter, Tensor
from c2jax.kernels.window import Window
from c2jax.ops.checks import require
from c2jax.ops.nn.convolution import FUSE_RELU, FUSE_SUM
from c2jax.ops.nn.windows import per_axis, sliding_window, stated_window
from c2jax.ops.tensors import Order, channel_axis


def _pad(g: Builder, x: Tensor, pads: Any, value: float | None = None, first: int = 2, **mode: str) -> Tensor:
    """`pads` has a pair for each spatial axis. A negative one crops."""
    widths = np.array(pads, np.int64)
    return g("Pad", x, widths.T.ravel(), value, range(first, first + len(widths)), **mode) if widths.any() else x


def _attributes(window: Window) -> dict[str, Any]:
    pads = np.maximum(window.pads, 0).T.ravel().tolist()
    return {"kernel_shape": window.kernel, "strides": window.strides, "pads": pads}


def conv(
    g: Builder, x: Tensor, w: Tensor, b: Tensor | None = None, *, group: int, order: Order, **given: Any
) -> Tensor:
    x, w = g.channels_first(x, order), g.channels_first(w, order)
    window = sliding_window(given, x.shape[2:], w.shape[2:])
    image, bias = _pad(g, x, np.minimum(window.pads, 0)), b and g.cast(b, x.dtype)
    y = g("Conv", image, w, bias, group=group, dilations=window.dilations, **_attributes(window))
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


def pool(op_type: str) -> Converter:
    def convert(g: Builder, x: Tensor, *, global_pooling: bool, order: Order, **given: Any) -> Tensor:
        if x.ndim == 2:
            return x
        image = g.channels_first(x, order)
        if global_pooling:
            return g.in_order(g(f"Global{op_type}", image), order, x.ndim)
        size = image.shape[2:]
        window = sliding_window(given, size, [0] * len(size))
        if given.get("legacy_pad"):
            window = _trimmed(window, size)
        counts_pads = bool(given.get("count_include_pad"))
        if any(max(pads) >= kernel for pads, kernel in zip(window.pads, window.kernel, strict=True)):
            require(op_type == "MaxPool" or counts_pads, "some of its windows hold nothing but padding")
            image = _pad(g, image, window.pads, 0 if counts_pads else float(np.finfo(x.dtype).min))
            window = replace(window, pads=((0, 0),) * len(size))
        attributes: dict[str, Any] = _attributes(window) | ({"count_include_pad": 1} if counts_pads else {})
        return g.in_order(g(op_type, _pad(g, image, np.minimum(window.pads, 0)), **attributes), order, x.ndim)

    return convert


def _trimmed(window: Window, size: tuple[int, ...]) -> Window:
    """The window less the padding that it never reaches. Legacy pooling adds more than ONNX Runtime accepts."""
    axes = zip(size, window.output_size(size), window.kernel, window.strides, window.pads, strict=True)
    return replace(window, pads=tuple((head, max((m - 1) * s + k - n - head, 0)) for n, m, k, s, (head, _) in axes))


def pad_image(g: Builder, x: Tensor, *, mode: str, value: float, order: Order, **given: Any) -> Tensor:
    pads, first = np.reshape(per_axis(given, "pad", [0] * 4, "tlbr"), (2, 2)).T, 2 if order == "NCHW" else 1
    padded = _pad(g, x, np.maximum(pads, 0), value if mode == "constant" else None, first, mode=mode)
    return _pad(g, padded, np.minimum(pads, 0), first=first)


def _scales(g: Builder, given: Tensor | None, height: float, width: float) -> Tensor:
    return g.cast(given, np.float32) if given else g.constant(np.array([height, width], np.float32))


def nearest(g: Builder, x: Tensor, first: int, scales: Any, sizes: Any) -> Tensor:
    """Resize two axes, from `first` on, by listing the pixels to take."""
    y = x
    for axis, (scale, size) in enumerate(zip(scales, sizes, strict=True), first):
        sources = (np.arange(size, dtype=np.float32) / scale).astype(np.int64)
        y = g("Gather", y, sources.clip(0, x.shape[axis] - 1), axis=axis)
    return y


def resize_nearest(
    g: Builder, x: Tensor, given: Tensor | None = None, *, height_scale: float, width_scale: float, order: Order
) -> Tensor:
    scales, first = _scales(g, given, height_scale, width_scale), 2 if order == "NCHW" else 1
    if scales.value is not None and (scales.value % 1).any():  # runtimes differ in how they round these
        sizes = (np.array(x.shape[first : first + 2], np.float32) * scales.value).astype(int)
        return nearest(g, x, first, scales.value, sizes)
    every = g("Concat", np.ones(first, np.float32), scales, np.ones(2 - first, np.float32), axis=0)
    return g(
        "Resize", x, None, every, mode="nearest", nearest_mode="floor", coordinate_transformation_mode="asymmetric"
    )


def upsample_bilinear(
    g: Builder, x: Tensor, given: Tensor | None = None, *, height_scale: float, width_scale: float
) -> Tensor:
    size = g.cast(_scales(g, given, height_scale, width_scale) * np.array(x.shape[2:], np.float32), np.int64)
    return g("Resize", x, None, None, size, axes=[2, 3], mode="linear", coordinate_transformation_mode="align_corners")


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
    """A box has its image's index in front, unless there is just one image."""
    if rois.shape[1] == 5:
        images, boxes = g.cast(g("Gather", rois, np.int64(0), axis=1), np.int64), g("Slice", rois, [1], [5], [1])
    else:
        images, boxes = g("Expand", np.int64(0), g.dim(rois, 0)), rois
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
    runs = g("Reshape", x, [0, *x.shape[1:axis], group, x.shape[axis] // group, *x.shape[axis + 1 :]])
    swapped = g.transpose(runs, [*range(axis), axis + 1, axis, *range(axis + 2, x.ndim + 1)])
    return g("Reshape", swapped, [0, *x.shape[1:]])


def _border(pad: int, top: int | None) -> np.ndarray:
    return np.array([(pad if top is None else top, pad), (pad, pad)])


def space_to_batch(
    g: Builder, x: Tensor, *, block_size: int, pad: int, pad_t: int | None, outputs: Sequence[Tensor]
) -> Tensor:
    _, c, h, w = outputs[0].shape
    blocks = g("Reshape", _pad(g, x, _border(pad, pad_t)), [0, c, h, block_size, w, block_size])
    return g("Reshape", g.transpose(blocks, [3, 5, 0, 1, 2, 4]), [-1, c, h, w])


def batch_to_space(g: Builder, x: Tensor, *, block_size: int, pad: int, pad_t: int | None) -> Tensor:
    _, c, h, w = x.shape
    blocks = g.transpose(g("Reshape", x, [block_size, block_size, -1, c, h, w]), [2, 3, 4, 0, 5, 1])
    return _pad(g, g("Reshape", blocks, [0, c, h * block_size, w * block_size]), -_border(pad, pad_t))


CONVERTERS: dict[str, Converter] = {
    "AveragePool": pool("AveragePool"),
    "BatchToSpace": batch_to_space,
    "ChannelShuffle": channel_shuffle,
    "Conv": conv,
    "ConvFusion": conv_fusion,
    "ConvRelu": partial(conv, activation="Relu"),
    "ConvTranspose": conv_transpose,
    "MaxPool": pool("MaxPool"),
    "NCHW2NHWC": lambda g, x: g.in_order(x, "NHWC", x.ndim),
    "NHWC2NCHW": lambda g, x: g.channels_first(x),
    "PadImage": pad_image,
    "ResizeNearest": resize_nearest,
    "RoIAlign": roi_align,
    "SpaceToBatch": space_to_batch,
    "UpsampleBilinear": upsample_bilinear,
}
