import numpy as np

from c2jax.values import Int8Tensor
from tests.ops.cases import case, floats, ints


def quantized(*shape, scale, zero_point, dtype=np.uint8):
    return lambda rng: Int8Tensor(ints(*shape, high=256, dtype=dtype)(rng), scale, zero_point)


def real(x):
    return (x.data.astype(np.float64) - x.zero_point) * x.scale


def levels(x, scale, zero_point):
    return np.clip(np.round(x / scale) + zero_point, 0, 255)


CASES = [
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
