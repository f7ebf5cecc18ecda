"""Operators that move the levels of quantized tensors. `Y_scale` and `Y_zero_point` must be the input's, if given."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np

from c2jax.ops.checks import require, require_images
from c2jax.ops.quantized.int8 import int8_add
from c2jax.ops.quantized.requantize import levels, like
from c2jax.ops.registry import operator
from c2jax.ops.tensor import shapes
from c2jax.ops.tensors import Concrete, Order, axis_of
from c2jax.ops.vision import images, resizing
from c2jax.values import Int8Tensor

__all__ = [
    "int8_channel_shuffle",
    "int8_concat",
    "int8_flatten",
    "int8_reshape",
    "int8_resize_nearest",
    "int8_slice",
    "int8_transpose",
]


@operator("Int8Flatten", rowwise=lambda arguments: arguments["axis"] == 1, differentiable=False)
def int8_flatten(
    x: Int8Tensor, *, axis: int = 1, Y_scale: float | None = None, Y_zero_point: int | None = None
) -> Int8Tensor:
    """A matrix whose rows are the dimensions before `axis`."""
    return like(x, shapes.flatten(levels(x), axis=axis), Y_scale, Y_zero_point)


@operator("Int8Reshape", static=("new_shape",), shape_outputs=(1,), differentiable=False)
def int8_reshape(
    x: Int8Tensor,
    new_shape: Concrete | None = None,
    *,
    shape: Sequence[int] | None = None,
    Y_scale: float | None = None,
    Y_zero_point: int | None = None,
) -> tuple[Int8Tensor, Concrete]:
    """x in a new shape, spelled as for Reshape; also the old shape."""
    data, old_shape = shapes.reshape(levels(x), new_shape, shape=shape)
    return like(x, data, Y_scale, Y_zero_point), old_shape


@operator("Int8Transpose", differentiable=False)
def int8_transpose(
    x: Int8Tensor, *, axes: Sequence[int] = (), Y_scale: float | None = None, Y_zero_point: int | None = None
) -> Int8Tensor:
    """x with its dimensions in the order `axes`, by default reversed."""
    return like(x, shapes.transpose(levels(x), axes=axes), Y_scale, Y_zero_point)


@operator("Int8Slice", static=("starts_input", "ends_input"), differentiable=False)
def int8_slice(
    x: Int8Tensor,
    starts_input: Concrete | None = None,
    ends_input: Concrete | None = None,
    *,
    starts: Sequence[int] | None = None,
    ends: Sequence[int] | None = None,
    dim: int | None = None,
    start_idx: int | None = None,
    end_idx: int | None = None,
    Y_scale: float | None = None,
    Y_zero_point: int | None = None,
) -> Int8Tensor:
    """Slice, whose bounds may also be given as `start_idx` and `end_idx` along `dim`."""
    data = levels(x)
    if dim is not None and start_idx is not None and end_idx is not None:
        before = axis_of(dim, data.ndim)
        starts, ends = [0] * before + [start_idx], [-1] * before + [end_idx]
    return like(x, shapes.slice(data, starts_input, ends_input, starts=starts, ends=ends), Y_scale, Y_zero_point)


def _keeps_rows(arguments: Mapping[str, Any]) -> bool:
    return arguments["order"] is not None if arguments["axis"] is None else arguments["axis"] > 0


@operator("Int8Concat", shape_outputs=(1,), rowwise=_keeps_rows, differentiable=False)
def int8_concat(
    *xs: Int8Tensor,
    axis: int | None = None,
    order: Order | None = None,
    Y_scale: float | None = None,
    Y_zero_point: int | None = None,
) -> tuple[Int8Tensor, Concrete]:
    """The inputs, requantized if need be, joined along `axis`, `order`'s channels or axis 0; also their lengths."""
    require(len(xs) > 0, "it needs at least one input")
    levels(xs[0], "xs")
    scale = xs[0].scale if Y_scale is None else Y_scale
    zero_point = xs[0].zero_point if Y_zero_point is None else Y_zero_point
    parts = [int8_add(x, Y_scale=scale, Y_zero_point=zero_point).data for x in xs]
    data, lengths = shapes.concat(*parts, axis={None: 0, "NCHW": 1, "NHWC": 3}[order] if axis is None else axis)
    return Int8Tensor(data, scale, zero_point), lengths


@operator("Int8ChannelShuffle", rowwise=True, differentiable=False)
def int8_channel_shuffle(
    x: Int8Tensor,
    *,
    group: int = 1,
    order: Literal["NHWC"] = "NHWC",
    Y_scale: float | None = None,
    Y_zero_point: int | None = None,
) -> Int8Tensor:
    """x with its `group` runs of channels interleaved."""
    return like(x, images.channel_shuffle(levels(x), group=group, order=order), Y_scale, Y_zero_point)


@operator("Int8ResizeNearest", rowwise=True, differentiable=False)
def int8_resize_nearest(
    x: Int8Tensor,
    *,
    height_scale: float = 1.0,
    width_scale: float = 1.0,
    output_size: Sequence[int] = (),
    Y_scale: float | None = None,
    Y_zero_point: int | None = None,
) -> Int8Tensor:
    """NHWC images resized by repeating or skipping pixels, by the scales or to the `output_size` (height, width)."""
    data = levels(x)
    if not output_size:
        data = resizing.resize_nearest(data, height_scale=height_scale, width_scale=width_scale, order="NHWC")
        return like(x, data, Y_scale, Y_zero_point)
    require_images(data, "NHWC")
    require(len(output_size) == 2 and min(output_size) > 0, "its output_size must be a positive height and width")
    for axis, size in enumerate(output_size, 1):
        sources = np.arange(size, dtype=np.float32) / (np.float32(size) / np.float32(data.shape[axis]))
        data = jnp.take(data, sources.astype(np.int32), axis, mode="clip")
    return like(x, data, Y_scale, Y_zero_point)
