"""Matrix products, convolution, pooling, normalization and resampling."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from c2jax.build.onnx.writer import Converter, Ints, Name, Writer, same
from c2jax.ops.checks import require
from c2jax.proto.caffe2_legacy_pb2 import CAFFE_LEGACY_POOLING, SAME


def gemm(
    net: Writer,
    a: str,
    b: str,
    c: Name = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 1,
) -> str:
    is_layer = (alpha, beta, transA, transB) == (1, 1, 0, 1)
    if c and is_layer and net.has_shape(b) and net.has_shape(c) and net.shape(c) == net.shape(b)[:1]:
        return net("FC", a, b, c)
    y = net("MatMul", a, b, trans_a=transA, trans_b=transB)
    y = y if alpha == 1 else net("Scale", y, scale=alpha)
    return net("Add", y, c if beta == 1 else net("Scale", c, scale=beta)) if c and beta else y


def mat_mul(net: Writer, a: str, b: str) -> str:
    y = net("BatchMatMul", a, b, broadcast=1)
    vectors = all(net.has_shape(x) and net.rank(x) == 1 for x in (a, b))
    return net("Squeeze", y, dims=[0]) if vectors else y


def _window(kernel: Sequence[Any], strides: Ints, pads: Ints, auto_pad: str) -> dict[str, Any]:
    require(None not in kernel, "it does not state its kernel_shape")
    is_same = auto_pad.startswith("SAME")
    require(auto_pad != "SAME_LOWER", "Caffe2 has no auto_pad SAME_LOWER")
    require(not is_same or np.less_equal(strides or 1, kernel).all(), "with auto_pad, its stride exceeds its kernel")
    padding = {"legacy_pad": SAME} if is_same else {"pads": None if auto_pad == "VALID" else pads}
    return {"kernels": kernel, "strides": strides, **padding}


def conv(
    net: Writer,
    x: str,
    w: str,
    b: Name = None,
    *,
    kernel_shape: Ints = None,
    strides: Ints = None,
    pads: Ints = None,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
) -> str:
    window = _window(kernel_shape or net.shape(w)[2:], strides, pads, auto_pad)
    return net("Conv", x, w, b, dilations=dilations, group=group, **window)


def conv_transpose(
    net: Writer,
    x: str,
    w: str,
    b: Name = None,
    *,
    kernel_shape: Ints = None,
    strides: Ints = None,
    pads: Ints = None,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    output_padding: Ints = None,
) -> str:
    window = _window(kernel_shape or net.shape(w)[2:], strides, pads, auto_pad)
    require(len(window["kernels"]) == 2, "Caffe2 has it for two spatial axes only")
    require(set(dilations) <= {1} and "legacy_pad" not in window, "Caffe2 has it without dilations and auto_pad")
    return net("ConvTranspose", x, w, b, adjs=output_padding, group=group, **window)


def pool(op_type: str) -> Converter:
    def convert(
        net: Writer,
        x: str,
        *,
        kernel_shape: Sequence[int],
        strides: Ints = None,
        pads: Ints = None,
        auto_pad: str = "NOTSET",
        dilations: Sequence[int] = (),
        ceil_mode: int = 0,
        count_include_pad: int = 0,
        storage_order: int = 0,
    ) -> str:
        require(set(dilations) <= {1}, "Caffe2 has it without dilations")
        window = _window(kernel_shape, strides, pads, auto_pad)
        if ceil_mode and "legacy_pad" not in window:
            heads, tails = np.reshape(window["pads"] or [0, 0], (2, -1))
            count_include_pad = count_include_pad and int(heads.any())
            is_plain = (heads == tails).all() and not count_include_pad
            require(is_plain, "with ceil_mode, its padding must be even and not counted")
            require(np.less_equal(strides or 1, kernel_shape).all(), "with ceil_mode, its stride exceeds its kernel")
            window["legacy_pad"] = CAFFE_LEGACY_POOLING
        return net(op_type, x, count_include_pad=count_include_pad or None, **window)

    return convert


def batch_norm(
    net: Writer,
    *inputs: str,
    outputs: int,
    epsilon: float = 1e-5,
    spatial: int = 1,
    training_mode: int = 0,
    **rest: Any,
) -> str:
    require(outputs == 1 and not training_mode, "it is in training mode")
    require(bool(spatial) or net.rank(inputs[1]) == 1, "it has statistics for each pixel")
    return net("SpatialBN", *inputs, epsilon=epsilon, is_test=1)


def layer_norm(
    net: Writer, x: str, scale: str, bias: Name = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> str:
    y = net("Mul", net.with_outputs("LayerNorm", 3, x, axis=net.axis(x, axis), epsilon=epsilon)[0], scale)
    return net("Add", y, bias) if bias else y


def pad(
    net: Writer,
    x: str,
    given: Name = None,
    fill: Name = None,
    *,
    pads: Ints = None,
    paddings: Ints = None,
    mode: str = "constant",
    value: float = 0,
) -> str:
    require(bool(given or pads or paddings), "it states no pads")
    widths = np.reshape(net.value(given, pads or paddings), (2, -1))
    if not widths.any():
        return x
    require(widths.shape[1] == 4 and not widths[:, :2].any(), "Caffe2 pads only the last two of four axes")
    require(widths.min() >= 0 and mode != "wrap", "Caffe2 neither crops nor wraps")
    return net("PadImage", x, pads=widths[:, 2:], mode=mode, value=net.number(fill, value))


def _image_scales(scales: Sequence[float]) -> dict[str, float]:
    require(len(scales) == 4 and tuple(scales[:2]) == (1, 1), "it needs scales, for the last two of four axes")
    return {"height_scale": float(scales[2]), "width_scale": float(scales[3])}


def upsample(
    net: Writer,
    x: str,
    given: Name = None,
    *,
    mode: str = "nearest",
    scales: Sequence[float] | None = None,
    height_scale: float = 1,
    width_scale: float = 1,
) -> str:
    require(mode == "nearest", "Caffe2 interpolates only with aligned corners")
    return net("ResizeNearest", x, **_image_scales(net.value(given, scales or [1, 1, height_scale, width_scale])))


def resize(
    net: Writer,
    x: str,
    roi: Name = None,
    scales: Name = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
) -> str:
    if net.opset < 11:  # the second input was then the scales
        return upsample(net, x, roi, mode=mode)
    factors, how = _image_scales(net.value(scales, ())), (mode, coordinate_transformation_mode)
    require(not any(factor % 1 for factor in factors.values()), "its scales must be whole")
    if how == ("linear", "align_corners"):
        return net("UpsampleBilinear", x, **factors)
    repeats = how == ("nearest", "asymmetric" if nearest_mode == "floor" else "half_pixel") and nearest_mode != "ceil"
    require(repeats, "Caffe2 only repeats pixels, or interpolates linearly with aligned corners")
    return net("ResizeNearest", x, **factors)


def depth_to_space(net: Writer, x: str, *, blocksize: int, mode: str = "DCR") -> str:
    """Reshape's 0 keeps a size only in its place, so the image's axes move to the front."""
    n = blocksize
    split, order = ([n, n, -1], [0, 5, 1, 3, 2, 4]) if mode == "DCR" else ([-1, n, n], [0, 3, 1, 4, 2, 5])
    blocks = net.reshape(net("Transpose", x, axes=[0, 2, 3, 1]), [0, 0, 0, *split])
    rows = net.reshape(net("Transpose", blocks, axes=order), [0, 0, 0, 0, -1])
    columns = net.reshape(net("Transpose", rows, axes=[0, 1, 4, 2, 3]), [0, 0, 0, -1])
    return net("Transpose", columns, axes=[0, 1, 3, 2])


CONVERTERS: dict[str, Converter] = {
    **{name: pool(name) for name in ("AveragePool", "MaxPool")},
    **{f"Global{name}": same(name, global_pooling=1) for name in ("AveragePool", "MaxPool")},
    "BatchNormalization": batch_norm,
    "Conv": conv,
    "ConvTranspose": conv_transpose,
    "DepthToSpace": depth_to_space,
    "Gemm": gemm,
    "InstanceNormalization": same("InstanceNorm"),
    "LayerNormalization": layer_norm,
    "LRN": same("LRN", alpha=1e-4, beta=0.75, bias=1.0),
    "MatMul": mat_mul,
    "Pad": pad,
    "Resize": resize,
    "Upsample": upsample,
}
