"""Translators of the Caffe layers that slide a window or cut one out."""

from typing import Any

import numpy as np

from c2jax.build.caffe.parts import (
    Blobs,
    Layer,
    Shape,
    Step,
    Translation,
    chain,
    from_front,
    known,
    make,
    names,
    parameters,
    require,
    trained,
)
from c2jax.proto.caffe2_legacy_pb2 import CAFFE_LEGACY_POOLING

__all__ = [
    "TranslateConv",
    "TranslateConvNd",
    "TranslateCrop",
    "TranslateDeconv",
    "TranslateLRN",
    "TranslatePool",
    "TranslatePool3D",
    "TranslateROIPooling",
]

_POOLS = {0: "MaxPool", 1: "AveragePool"}
_FLOOR = 1
Sizes = tuple[int, ...]


def _sizes(param: Any, field: str, default: int, axes: int) -> Sizes:
    """One for each axis. Caffe gives one for all, one for each, or fields for the height and the width."""
    prefix = field.removesuffix("_size")
    if any(pair := tuple(getattr(param, f"{prefix}_{axis}", 0) for axis in "hw")):
        return tuple(size or default for size in pair)
    given = np.ravel(getattr(param, field, ())).astype(int).tolist() or [default]
    return tuple(given * axes if len(given) == 1 else given)


def _window(param: Any, axes: int = 2) -> tuple[Sizes, Sizes, Sizes]:
    return _sizes(param, "kernel_size", 0, axes), _sizes(param, "stride", 1, axes), _sizes(param, "pad", 0, axes)


def _window_3d(param: Any) -> tuple[Sizes, Sizes, Sizes]:
    """As C3D, a fork of Caffe, spells it."""
    depths = param.kernel_depth, param.temporal_stride, param.temporal_pad
    kernel, stride, pad = ((depth, *sizes) for depth, sizes in zip(depths, _window(param), strict=True))
    return kernel, stride, pad


def _arguments(**sizes: Sizes) -> dict[str, Any]:
    """`kernel=3` for a square, or else `kernels=[3, 1]`."""
    square = {name: each[0] for name, each in sizes.items() if each == each[:1] * 2}
    others = {f"{name}s": list(each) * (1 + (name == "pad")) for name, each in sizes.items() if name not in square}
    return square | others


def _convolve(op_type: str, layer: Layer, blobs: Blobs, **arguments: Any) -> Translation:
    """Each bottom gives one top, with the same weights."""
    weights = parameters(layer, _w=trained(layer, blobs)[0], **({"_b": blobs[1].ravel()} if blobs[1:] else {}))
    ops = [make(op_type, [x, *names(weights)], [y], **arguments) for x, y in zip(layer.bottom, layer.top, strict=True)]
    return ops if ops[1:] else ops[0], weights


def _convolution(op_type: str, layer: Layer, blobs: Blobs) -> Translation:
    param, axes = layer.convolution_param, trained(layer, blobs)[0].ndim - 2
    require(getattr(param, "axis", 1) == 1, layer, "its channels must be on axis 1")
    kernel, stride, pad = _window(param, axes)
    arguments = _arguments(stride=stride, pad=pad, kernel=kernel)
    if max(dilation := _sizes(param, "dilation", 1, axes)) > 1:
        require(op_type == "Conv", layer, "ConvTranspose has no dilation")
        arguments |= _arguments(dilation=dilation)
    return _convolve(op_type, layer, blobs, **arguments, group=param.group if param.group > 1 else None)


def TranslateConv(layer: Layer, pretrained_blobs: Blobs, is_test: bool, **kwargs: Any) -> Translation:
    return _convolution("Conv", layer, pretrained_blobs)


def TranslateDeconv(layer: Layer, pretrained_blobs: Blobs, is_test: bool, **kwargs: Any) -> Translation:
    return _convolution("ConvTranspose", layer, pretrained_blobs)


def TranslateConvNd(layer: Layer, pretrained_blobs: Blobs, is_test: bool, **kwargs: Any) -> Translation:
    kernel, stride, pad = _window_3d(layer.convolution3d_param)
    return _convolve("Conv", layer, pretrained_blobs, **_arguments(kernel=kernel, stride=stride, pad=pad))


def TranslatePool(layer: Layer, pretrained_blobs: Blobs, is_test: bool, **kwargs: Any) -> Translation:
    param = layer.pooling_param
    return _pool(layer, param, *_window(param), **kwargs)


def TranslatePool3D(layer: Layer, pretrained_blobs: Blobs, is_test: bool, **kwargs: Any) -> Translation:
    param = layer.pooling3d_param
    return _pool(layer, param, *_window_3d(param), **kwargs)


def _pool(
    layer: Layer,
    param: Any,
    kernel: Sizes,
    stride: Sizes,
    pad: Sizes,
    shape: Shape = None,
    remove_legacy_pad: bool = False,
    **kwargs: Any,
) -> Translation:
    require(param.pool in _POOLS and len(layer.top) == 1, layer, "it must be MAX or AVE pooling with one top")
    op_type = _POOLS[param.pool]
    steps: list[Step] = []
    if getattr(param, "global_pooling", False):
        return make(op_type, layer.bottom, layer.top, global_pooling=1, order="NCHW"), []
    rounds_up = getattr(param, "round_mode", 0) != _FLOOR and getattr(param, "ceil_mode", True)
    arguments = _arguments(stride=stride, pad=pad, kernel=kernel) | {"order": "NCHW"}
    if op_type == "AveragePool" and any(pad):
        if rounds_up and max(stride) > 1:  # Caffe counts the padding, but not what a last window covers beyond it
            fits = len(pad) == 2 and all(s <= k - p for k, s, p in zip(kernel, stride, pad, strict=True))
            require(fits, layer, "a padded average needs two axes, and a stride of at most its kernel less its pad")
            steps.append(("PadImage", [], _arguments(pad=pad)))
            shape = shape and (*shape[:2], shape[2] + 2 * pad[0], shape[3] + 2 * pad[1])
            arguments, pad = _arguments(stride=stride, kernel=kernel) | {"order": "NCHW"}, (0, 0)
        else:
            arguments["count_include_pad"] = 1
    if rounds_up and remove_legacy_pad:
        tails = map(_tail, known(layer, shape)[2:], kernel, stride, pad)
        arguments |= {"pad": None, "pads": [*pad, *tails]}
    elif rounds_up:
        arguments["legacy_pad"] = CAFFE_LEGACY_POOLING
    ops = chain(layer, *steps, (op_type, [], arguments))
    return ops if steps else ops[0], []


def _tail(size: int, kernel: int, stride: int, pad: int) -> int:
    """The padding at the end that gives as many windows as Caffe, which rounds up unless the last is all padding."""
    last = -(-(size + 2 * pad - kernel) // stride) * stride
    last -= stride * (pad > 0 and last >= size + pad)
    return max(last + kernel - size - pad, pad)


def TranslateLRN(layer: Layer, pretrained_blobs: Blobs, is_test: bool, **kwargs: Any) -> Translation:
    param, size = layer.lrn_param, layer.lrn_param.local_size
    if param.norm_region == param.ACROSS_CHANNELS:
        outputs = [*layer.top, f"_{layer.top[0]}_scale"]
        return make("LRN", layer.bottom, outputs, size=size, alpha=param.alpha, beta=param.beta, bias=param.k), []
    one = parameters(layer, _one=np.ones(1, np.float32))  # within a channel, Caffe ignores `k`
    return chain(
        layer,
        ("Sqr", [], {}),
        ("AveragePool", [], {"kernel": size, "pad": size // 2, "count_include_pad": 1}),
        ("Scale", [], {"scale": param.alpha}),
        ("Add", names(one), {"broadcast": 1}),
        ("Pow", [], {"exponent": -param.beta}),
        ("Mul", layer.bottom, {}),
    ), one


def TranslateROIPooling(layer: Layer, pretrained_blobs: Blobs, is_test: bool, **kwargs: Any) -> Translation:
    param, outputs = layer.roi_pooling_param, [*layer.top, *([] if is_test else [f"{layer.top[0]}_argmaxes"])]
    sizes = {"pooled_h": param.pooled_h, "pooled_w": param.pooled_w, "spatial_scale": param.spatial_scale}
    return make("RoIPool", layer.bottom, outputs, order="NCHW", is_test=int(is_test), **sizes), []


def TranslateCrop(
    layer: Layer, pretrained_blobs: Blobs, is_test: bool, shape: Shape = None, **kwargs: Any
) -> Translation:
    """A Slice for each axis. Its end comes from the second bottom as the net runs, so images may be of any size."""
    param, rank, top = layer.crop_param, len(shape) if shape else 4, layer.top[0]
    axes = range(from_front(layer, param.axis, shape), rank)
    offsets = list(param.offset) if len(param.offset) > 1 else list(param.offset or [0]) * len(axes)
    require(len(offsets) == len(axes), layer, "it needs one offset, or one for each axis that it crops")
    ops, constants, slices = [make("Shape", layer.bottom[1:], [f"{top}_like"])], [], []
    for axis, offset in zip(axes, offsets, strict=True):
        mask = (np.arange(rank) == axis).astype(np.int64)
        arrays = {f"_mask{axis}": mask, f"_starts{axis}": mask * offset, f"_shift{axis}": np.where(mask, offset, -1)}
        constants += parameters(layer, **arrays)
        (keep, starts, shift), ends = names(constants[-3:]), f"{top}_ends{axis}"
        ops += [make("Mul", [f"{top}_like", keep], [ends]), make("Add", [ends, shift], [ends])]
        slices.append(("Slice", [starts, ends], dict[str, Any]()))
    return ops + chain(layer, *slices), constants
