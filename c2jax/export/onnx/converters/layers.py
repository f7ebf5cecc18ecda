"""Matrix products and normalization."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from c2jax.export.onnx.builder import END, Builder, Converter, Tensor
from c2jax.export.onnx.converters.indexing import stack
from c2jax.ops.checks import require
from c2jax.ops.nn.normalization import AFFINE_CHANNELS
from c2jax.ops.tensors import Order, channel_axis


def fc(g: Builder, x: Tensor, w: Tensor, b: Tensor, *, axis: int, axis_w: int, outputs_first: bool = True) -> Tensor:
    y = g("Gemm", g.matrix(x, axis), g.matrix(w, axis_w), b, transB=int(outputs_first))
    return y if axis % x.ndim == 1 else g.reshape(y, g("Shape", x, end=axis), g("Shape", y, start=1))


def mat_mul(
    g: Builder,
    a: Tensor,
    b: Tensor,
    like: Tensor | None = None,
    *,
    axis_a: int,
    axis_b: int,
    trans_a: bool,
    trans_b: bool,
) -> Tensor:
    y = g("Gemm", g.matrix(a, axis_a), g.matrix(b, axis_b), transA=int(trans_a), transB=int(trans_b))
    return g.reshape(y, g("Shape", like)) if like else y


def product(g: Builder, a: Tensor, b: Tensor) -> Tensor:
    """NumPy's matmul. Over an empty inner axis, as for attention on empty lists, ONNX Runtime leaves garbage."""
    y = g("MatMul", a, b)
    return g("Where", g("Equal", g("Size", a), 0), 0, y) if a.value is None and b.value is None else y


def batch_mat_mul(g: Builder, a: Tensor, b: Tensor, *, trans_a: bool, trans_b: bool) -> Tensor:
    def transposed(x: Tensor, asked: bool) -> Tensor:
        return g.transpose(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2]) if asked and x.ndim > 1 else x

    y = product(g, transposed(a, trans_a), transposed(b, trans_b))
    return g.vector(y) if a.ndim == b.ndim == 1 else y


def elementwise_linear(g: Builder, x: Tensor, w: Tensor, b: Tensor, *, axis: int) -> Tensor:
    if axis in (-1, x.ndim - 1):
        return x * w + b
    return g.reshape(g.matrix(x, axis) * w + b, g("Shape", x))


def affine(g: Builder, x: Tensor, scale: Tensor, bias: Tensor, order: Order, ndim: int) -> Tensor:
    scale, bias = (g.per_channel(g.cast(each, x.dtype), order, ndim) for each in (scale, bias))
    return x * scale + bias


def standardized(g: Builder, x: Tensor, axes: Sequence[int], epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """x with mean 0 and deviation 1 over `axes`; also the mean and the deviation that it had."""
    x = g.wide(x)
    mean = g("ReduceMean", x, axes)
    centred = x - mean
    deviation = g("Sqrt", g("ReduceMean", centred * centred, axes) + epsilon)
    return centred / deviation, mean, deviation


def _on_images(g: Builder, op_type: str, x: Tensor, order: Order, *weights: Tensor, **attributes: Any) -> Tensor:
    """Empty images go in as an empty batch, since they would kill ONNX Runtime."""
    image = g.channels_first(x, order)
    batch = g.reshape(image, g("Min", g.dim(image, 0), g("Size", x)), g("Max", g("Shape", image, start=1), 1))
    return g.in_order(g.reshape(g(op_type, batch, *weights, **attributes), g("Shape", image)), order, x.ndim)


def spatial_bn(
    g: Builder, x: Tensor, *vectors: Tensor, is_test: bool, epsilon: float, num_batches: int, order: Order
) -> Tensor:
    if not is_test:
        require(num_batches <= 1, "with num_batches it serves only for training; set is_test")
        others = [axis for axis in range(x.ndim) if axis != channel_axis(order, x.ndim)]
        return affine(g, standardized(g, x, others, epsilon)[0], vectors[0], vectors[1], order, x.ndim)
    image = g.channels_first(g.wide(x), order)
    y = g("BatchNormalization", image, *(g.vector(g.cast(v, image.dtype)) for v in vectors[:4]), epsilon=epsilon)
    return g.in_order(y, order, x.ndim)


def group_norm(
    g: Builder, x: Tensor, scale: Tensor, bias: Tensor, *, group: int, epsilon: float, order: Order
) -> Sequence[Tensor]:
    image = g.channels_first(x, order)
    runs = g.reshape(image, g.dim(image, 0), [group], g("ReduceProd", g("Shape", image, start=1)) / group)
    y, mean, deviation = standardized(g, runs, [2], epsilon)
    y = g.in_order(g.reshape(y, g("Shape", image)), order, x.ndim)
    return affine(g, y, scale, bias, order, x.ndim), g("Flatten", mean), g("Reciprocal", g("Flatten", deviation))


def instance_norm(
    g: Builder, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float, order: Order
) -> Sequence[Tensor]:
    y, *statistics = group_norm(g, x, scale, bias, group=math.prod(scale.shape), epsilon=epsilon, order=order)
    if x.ndim > 2 and x.dtype == np.float32:
        y = _on_images(g, "InstanceNormalization", x, order, g.vector(scale), g.vector(bias), epsilon=epsilon)
    return y, *statistics


def layer_norm(
    g: Builder, x: Tensor, *vectors: Tensor, axis: int, epsilon: float, elementwise_affine: bool
) -> Sequence[Tensor]:
    axis %= x.ndim
    y, *statistics = standardized(g, x, range(axis, x.ndim), epsilon)
    if elementwise_affine:
        shaped = [g.vector(v) if axis == x.ndim - 1 else g.reshape(v, g("Shape", x, start=axis)) for v in vectors]
        y = g("LayerNormalization", x, *(g.cast(v, x.dtype) for v in shaped), axis=axis, epsilon=epsilon)
    return y, *(g("Reshape", each, [0] * axis + [1]) for each in statistics)


def rms_norm(g: Builder, x: Tensor, gamma: Tensor, beta: Tensor, *, axis: int, eps: float) -> Sequence[Tensor]:
    rows = g.wide(g.matrix(x, axis))
    factors = g("Reciprocal", g("Sqrt", g("ReduceMean", rows * rows, [1]) + eps))
    y = affine(g, rows * factors, gamma, beta, "NHWC", 2)
    return g.reshape(y, g("Shape", x)), g.reshape(factors, g("Shape", x, end=axis))


def lrn(g: Builder, x: Tensor, *, size: int, alpha: float, beta: float, bias: float, order: Order) -> Sequence[Tensor]:
    axis, x = channel_axis(order, x.ndim), g.wide(x)
    squares = g("Pad", x * x, [(size - 1) // 2, size // 2], None, [axis])
    nearby = [g("Slice", squares, [start], [start + 1 - size or END], [axis]) for start in range(size)]
    s = g("Sum", *nearby) * (alpha / size) + bias
    if x.ndim == 4 and x.dtype == np.float32 and size % 2 and alpha > 0 and beta > 0:  # what ONNX Runtime takes
        return _on_images(g, "LRN", x, order, size=size, alpha=alpha, beta=beta, bias=bias), s
    return x * g("Pow", s, -beta), s


def normalize_l1(g: Builder, x: Tensor, *, axis: int) -> Tensor:
    total = g("ReduceL1", x, [axis % x.ndim])
    return x / g("Where", g("Equal", total, 0), 1, total)


def by_rows(measure: Any) -> Converter:
    """For a function of `(g, x, y, total)`, where `total` sums each row."""

    def convert(g: Builder, x: Tensor, y: Tensor) -> Tensor:
        rows = (g.matrix(each, min(each.ndim, 1)) for each in (x, y))
        return measure(g, *rows, lambda z: g("ReduceSum", z, [1], keepdims=0))

    return convert


def _cosine(g: Builder, x: Tensor, y: Tensor, total: Any) -> Tensor:
    x_norm, y_norm = (g("Sqrt", g("Max", total(v * v), 1e-12)) for v in (x, y))
    return total(x * y) / (x_norm * y_norm)


def dot_interaction(g: Builder, indices: Tensor, *xs: Tensor) -> Tensor:
    vectors = stack(g, *(g.matrix(x, 1) for x in xs))
    products = g("MatMul", g.transpose(vectors, [0, 2, 1]), vectors)
    return g("Gather", g("Flatten", products), g.nonnegative(indices), axis=1)


def affine_channel(g: Builder, x: Tensor, scale: Tensor, bias: Tensor, *, order: Order) -> Tensor:
    return affine(g, x, scale, bias, order, x.ndim)


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(AFFINE_CHANNELS, affine_channel),
    "BatchMatMul": batch_mat_mul,
    "ConcatBatchMatMulBatchGatherOp": dot_interaction,
    "CosineSimilarity": by_rows(_cosine),
    "DotProduct": by_rows(lambda g, x, y, total: total(x * y)),
    "ElementwiseLinear": elementwise_linear,
    "FC": fc,
    "FCTransposed": partial(fc, outputs_first=False),
    "GroupNorm": group_norm,
    "InstanceNorm": instance_norm,
    "L1Distance": by_rows(lambda g, x, y, total: total(g("Abs", x - y))),
    "LayerNorm": layer_norm,
    "LRN": lrn,
    "MatMul": mat_mul,
    "Normalize": lambda g, x, *, axis: g.wide(x) / g("Max", g("ReduceL2", g.wide(x), [axis % x.ndim]), 1e-12),
    "NormalizeL1": normalize_l1,
    "NormalizePlanarYUV": lambda g, x, mean, std: (x - g.per_channel(mean, "NCHW", 4)) / g.per_channel(std, "NCHW", 4),
    "RMSNorm": rms_norm,
    "SpatialBN": spatial_bn,
    "SquaredL2Distance": by_rows(lambda g, x, y, total: total(g("Pow", x - y, 2)) / 2),
}
