from functools import partial

import jax
import numpy as np

from c2jax import ops
from c2jax.values import Int8Tensor
from tests.ops.cases import case, floats, ints


def quantized(*shape, scale, zero_point, dtype=np.uint8):
    return lambda rng: Int8Tensor(ints(*shape, high=256, dtype=dtype)(rng), scale, zero_point)


def real(x):
    return (x.data.astype(np.float64) - x.zero_point) * x.scale


def levels(x, scale, zero_point):
    return np.clip(np.round(x / scale) + zero_point, 0, 255)


def layer(function, scale, zero_point, relu=False, **arguments):
    """What the float operator gives, quantized. The scales are such that no value lies on a tie."""

    def want(*inputs):
        values = [real(x).astype(np.float32) if isinstance(x, Int8Tensor) else x for x in inputs]
        y = jax.jit(partial(function, **arguments))(*values)
        return levels(np.maximum(y, 0) if relu else np.asarray(y), scale, zero_point)

    return {"want": want, "Y_scale": scale, "Y_zero_point": zero_point, **arguments}


def image(*shape):
    return quantized(*shape, scale=0.5, zero_point=120)


def filters(*shape):
    return quantized(*shape, scale=0.25, zero_point=130)


def bias(size):
    return quantized(size, scale=0.125, zero_point=0, dtype=np.int32)


NHWC = {"order": "NHWC"}

CASES = [
    case("Int8Add", image(2, 5), filters(2, 5), **layer(ops.add, 0.71, 100)),
    case("Int8SumRelu", image(9), filters(9), image(9), **layer(lambda *xs: sum(xs), 0.71, 100, relu=True)),
    case("Int8LeakyRelu", image(9), **layer(ops.leaky_relu, 0.41, 50, alpha=0.3)),
    case("Int8Sigmoid", quantized(9, scale=0.05, zero_point=120), **layer(ops.sigmoid, 1 / 256, 0)),
    case("Int8Softmax", quantized(2, 2, 3, scale=0.02, zero_point=9), **layer(ops.softmax, 1 / 256, 0)),
    case(
        "Int8Conv",
        image(2, 5, 4, 4),
        filters(6, 3, 2, 2),
        bias(6),
        **layer(ops.conv, 77.7, 128, kernels=(3, 2), pads=(2, 0, 1, 1), dilation=2, group=2, **NHWC),
    ),
    case(
        "Int8ConvRelu",
        image(1, 5, 5, 3),
        filters(3, 3, 3, 1),
        **layer(ops.conv, 33.3, 9, relu=True, kernel=3, pad=1, stride=2, group=3, **NHWC),
    ),
    case(
        "Int8ConvTranspose",
        image(2, 3, 2, 2),
        filters(2, 3, 4, 3),
        bias(3),
        **layer(ops.conv_transpose, 44.4, 128, kernels=(3, 4), strides=(2, 3), pad=1, adjs=(1, 2), **NHWC),
    ),
    case("Int8MaxPool", image(1, 4, 4, 2), **layer(ops.max_pool, 0.5, 120, kernel=3, pad=1, stride=2, **NHWC)),
    case("Int8MaxPoolRelu", image(1, 2, 2, 9), **layer(ops.max_pool, 0.5, 120, relu=True, kernels=(1, 2), **NHWC)),
    case("Int8AveragePool", image(2, 3, 3, 2), **layer(ops.average_pool, 0.31, 99, global_pooling=True, **NHWC)),
    case("Int8AveragePoolRelu", image(1, 3, 3, 2), **layer(ops.average_pool, 0.31, 99, relu=True, kernel=2, **NHWC)),
    case(
        "Int8RoIAlign",
        image(1, 5, 5, 2),
        np.float32([[0, 0.3, 1, 3.4, 4]]),
        **layer(ops.roi_align, 0.31, 99, pooled_h=2, pooled_w=2, sampling_ratio=1, **NHWC),
    ),
    case("Int8Flatten", image(2, 3, 2), want=lambda x: x.data.reshape(2, 6)),
    case("Int8Reshape", image(2, 3), want=lambda x: (x.data.ravel(), [2, 3]), shape=(-1,)),
    case("Int8Transpose", image(2, 3), want=lambda x: x.data.T),
    case("Int8Slice", image(2, 4, 2), want=lambda x: x.data[:, 1:3], dim=1, start_idx=1, end_idx=3),
    case("Int8Concat", image(1, 2), image(2, 2), want=lambda a, b: (np.vstack([a.data, b.data]), [1, 2])),
    case("Int8ChannelShuffle", image(1, 2, 1, 4), want=lambda x: x.data[..., [0, 2, 1, 3]], group=2),
    case("Int8ResizeNearest", image(1, 2, 2, 1), want=lambda x: x.data.repeat(2, 2), width_scale=2.0),
    case("Int8ResizeNearest", image(1, 2, 2, 1), want=lambda x: x.data[:, [0, 0, 1], :1], output_size=(3, 1)),
    case("Int8Quantize", floats(3, 7), want=lambda x: levels(x, 1 / 128, 100), Y_scale=1 / 128, Y_zero_point=100),
    case("Int8Dequantize", quantized(2, 3, scale=0.1, zero_point=7), want=real),
    case("Int8Relu", quantized(9, scale=0.5, zero_point=120), want=lambda x: levels(real(x).clip(0), 0.5, 120)),
    case(
        "Int8FC",
        quantized(3, 2, 4, scale=0.5, zero_point=120),
        quantized(5, 8, scale=0.25, zero_point=130),
        quantized(5, scale=0.125, zero_point=0, dtype=np.int32),
        want=lambda x, w, b: levels(real(x).reshape(3, 8) @ real(w).T + real(b), 16, 90),
        Y_scale=16.0,
        Y_zero_point=90,
    ),
    case("Int8GivenTensorFill", want=lambda: np.uint8([[0, 255]]), values=b"\x00\xff", shape=(1, 2)),
    case("Int8GivenIntTensorFill", want=lambda: np.int32([-70000, 3]), values=(-70000, 3), shape=(2,)),
]
