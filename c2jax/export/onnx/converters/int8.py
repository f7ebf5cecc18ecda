"""Quantized operators, as their float forms between DequantizeLinear and QuantizeLinear. Runtimes fuse the three."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from c2jax.export.onnx.builder import Builder, Converter, Tensor, call
from c2jax.export.onnx.converters import elementwise, images, layers, shapes
from c2jax.ops.tensors import Order


def quantize(g: Builder, x: Tensor, *, outputs: Sequence[Tensor]) -> Tensor:
    scale, zero_point = np.float32(outputs[0].scale), np.uint8(outputs[0].zero_point)
    return g("QuantizeLinear", g.cast(x, np.float32), scale, zero_point, dtype=np.uint8)


def dequantize(g: Builder, x: Tensor) -> Tensor:
    if x.dtype == np.int32:  # for which ONNX takes no zero point
        y = g("DequantizeLinear", x - x.zero_point if x.zero_point else x, np.float32(x.scale), dtype=np.float32)
    else:
        y = g("DequantizeLinear", x, np.float32(x.scale), np.uint8(x.zero_point), dtype=np.float32)
    return replace(y, shape=x.shape)


def in_float(convert: Converter, *, relu: bool = False, **fixed: Any) -> Converter:
    def quantized(g: Builder, *inputs: Tensor, outputs: Sequence[Tensor], **given: Any) -> Sequence[Tensor]:
        y, *others = call(convert, g, [dequantize(g, x) for x in inputs], given | fixed)
        return quantize(g, g("Relu", y) if relu else y, outputs=outputs), *others

    return quantized


def layer(convert: Converter, *, relu: bool = False) -> Converter:
    """A bias counts in steps of the product of the other two scales, whatever it states."""

    def quantized(g: Builder, x: Tensor, w: Tensor, *bias: Tensor, **given: Any) -> Any:
        step = float(np.float32(x.scale) * np.float32(w.scale))
        return in_float(convert, relu=relu)(g, x, w, *(replace(b, scale=step, zero_point=0) for b in bias), **given)

    return quantized


def convolution(convert: Converter, *, relu: bool = False) -> Converter:
    """`layer` for NHWC images. It transposes the integers, as a Transpose among the floats would stop the fusion."""

    def quantized(g: Builder, x: Tensor, w: Tensor, *bias: Tensor, **given: Any) -> Tensor:
        inputs = g.channels_first(x), g.channels_first(w), *bias
        (y,) = call(layer(convert, relu=relu), g, inputs, given | {"order": "NCHW"})
        return g.in_order(y, "NHWC", x.ndim)

    return quantized


def fc(g: Builder, x: Tensor, w: Tensor, b: Tensor, *, axis: int, **given: Any) -> Sequence[Tensor]:
    """It flattens an image's integers, as a Flatten among the floats would stop the fusion."""
    if axis == 1:
        shape = x.shape[0], math.prod(x.shape[1:])
        x = replace(g.matrix(x, axis), shape=shape, scale=x.scale, zero_point=x.zero_point)
    return call(layer(layers.fc), g, [x, w, b], given | {"axis": axis})


def roi_align(g: Builder, x: Tensor, rois: Tensor, *, outputs: Sequence[Tensor], **given: Any) -> Tensor:
    """On the levels, since a sample outside the image counts as level 0."""
    (means,) = call(images.roi_align, g, [g.cast(x, np.float32), rois], given)
    return quantize(g, (means - x.zero_point) * x.scale, outputs=outputs)


def concat(g: Builder, *xs: Tensor, axis: int | None, order: Order | None) -> Sequence[Tensor]:
    return shapes.concat(g, *xs, axis=0 if axis is None and not order else axis, order=order if axis is None else None)


def slice_(g: Builder, x: Tensor, *bounds: Tensor, dim: int | None, **given: Any) -> Sequence[Tensor]:
    if None not in (dim, given["start_idx"], given["end_idx"]):
        before = len(x.shape[:dim])
        given |= {"starts": [0] * before + [given["start_idx"]], "ends": [-1] * before + [given["end_idx"]]}
    return call(shapes.slice_, g, [x, *bounds], given)


def resize_nearest(g: Builder, x: Tensor, *, output_size: Sequence[int], **given: Any) -> Tensor | Sequence[Tensor]:
    if output_size:
        size = g.integers(None, output_size)
        return images.nearest(g, x, 1, g.cast(size, np.float32) / images.image_size(g, x, 1), size)
    return call(images.resize_nearest, g, [x], given | {"order": "NHWC"})


def _with_relu(name: str, make: Callable[..., Converter], convert: Converter, **fixed: Any) -> dict[str, Converter]:
    return {name: make(convert, **fixed), f"{name}Relu": make(convert, relu=True, **fixed)}


CONVERTERS: dict[str, Converter] = {
    "Int8Quantize": quantize,
    "Int8Dequantize": dequantize,
    **_with_relu("Int8Add", in_float, lambda g, *xs: reduce(Tensor.__add__, xs)),
    **_with_relu("Int8AveragePool", in_float, images.pool("AveragePool"), count_include_pad=True),
    **_with_relu("Int8Conv", convolution, images.conv),
    **_with_relu("Int8MaxPool", in_float, images.pool("MaxPool")),
    **{f"Int8{name}": in_float(elementwise.CONVERTERS[name]) for name in ("LeakyRelu", "Relu", "Sigmoid")},
    "Int8Concat": in_float(concat),
    "Int8ConvTranspose": convolution(partial(images.conv_transpose, group=1)),
    "Int8FC": fc,
    "Int8RoIAlign": roi_align,
    "Int8Softmax": in_float(elementwise.softmax, axis=1),
    # These only move levels.
    **{f"Int8{name}": shapes.CONVERTERS[name] for name in ("Flatten", "Reshape", "Transpose")},
    "Int8ChannelShuffle": images.channel_shuffle,
    "Int8ResizeNearest": resize_nearest,
    "Int8Slice": slice_,
}
