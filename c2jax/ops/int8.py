"""Operators on quantized tensors. `Y_scale` and `Y_zero_point` say how the output is quantized."""

import math
from collections.abc import Sequence
from typing import Annotated, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from c2jax.ops.checks import require
from c2jax.ops.registry import operator
from c2jax.ops.tensors import Float, as_matrix, axis_of, widest
from c2jax.values import Int8Tensor, describe

__all__ = [
    "int8_dequantize",
    "int8_fc",
    "int8_given_int_tensor_fill",
    "int8_given_tensor_fill",
    "int8_quantize",
    "int8_relu",
]

Int8Weight: TypeAlias = Annotated[Int8Tensor, None, "weight"]


@operator("Int8Quantize", differentiable=False)
def int8_quantize(x: Float, *, Y_scale: float = 1.0, Y_zero_point: int = 0) -> Int8Tensor:
    """round(x / Y_scale) + Y_zero_point, saturated to uint8. Ties go to the even number."""
    _require_scale(Y_scale)
    return _saturated(x.astype(jnp.float32) / float(Y_scale), Y_scale, Y_zero_point)


@operator("Int8Dequantize", differentiable=False)
def int8_dequantize(x: Int8Tensor) -> Array:
    """The float32 values that a quantized tensor stands for."""
    return _centred(x, "x", (np.uint8, np.int32)).astype(jnp.float32) * float(x.scale)


@operator("Int8Relu", differentiable=False)
def int8_relu(x: Int8Tensor, *, Y_scale: float | None = None, Y_zero_point: int | None = None) -> Int8Tensor:
    """Raise each value to the zero point. The output is quantized as the input is."""
    data = _data(x, "x")
    same = (Y_scale is None or np.float32(Y_scale) == np.float32(x.scale)) and Y_zero_point in (None, x.zero_point)
    require(same, "its Y_scale and Y_zero_point must be those of its input, {} and {}", x.scale, x.zero_point)
    return Int8Tensor(jnp.maximum(data, np.uint8(np.clip(x.zero_point, 0, 255))), x.scale, x.zero_point)


@operator("Int8FC", differentiable=False)
def int8_fc(
    x: Int8Tensor,
    w: Int8Weight,
    b: Int8Weight,
    *,
    Y_scale: float = 1.0,
    Y_zero_point: int = 0,
    axis: int = 1,
    axis_w: int = 1,
) -> Int8Tensor:
    """FC, summed exactly in int32. The bias counts in steps of x.scale * w.scale, whatever scale it states."""
    _require_scale(Y_scale)
    rows, weights, bias = _centred(x, "x"), _centred(w, "w"), _data(b, "b", (np.int32,))
    rows, weights = as_matrix(rows, axis_of(axis, rows.ndim)), as_matrix(weights, axis_of(axis_w, weights.ndim))
    outputs, features = weights.shape
    require(rows.shape[1] == features, "its weights take {} features, but its input has {}", features, rows.shape[1])
    require(bias.shape == (outputs,), "its bias must be a vector of {}, one for each output", outputs)
    sums = (rows @ weights.T + bias[None]).reshape(*x.shape[:axis], outputs)
    return _saturated(_rescaled(sums, x.scale, w.scale, Y_scale), Y_scale, Y_zero_point)


def _rescaled(sums: Array, x_scale: float, w_scale: float, y_scale: float) -> Array:
    """Caffe2 works in fixed point and rounds twice: up after the mantissa, and away from zero after the shift."""
    factor = float(np.float32(x_scale) * np.float32(w_scale) / np.float32(y_scale))
    divisor = 2.0 ** max(-math.frexp(factor)[1], 0)
    product = jnp.floor(sums.astype(widest(np.float64)) * (factor * divisor) + 0.5)
    return lax.round(product / divisor, lax.RoundingMethod.AWAY_FROM_ZERO)


@operator("Int8GivenTensorFill", literal=True, differentiable=False)
def int8_given_tensor_fill(
    *, values: bytes = b"", shape: Sequence[int] = (), Y_scale: float = 1.0, Y_zero_point: int = 0
) -> Int8Tensor:
    """A quantized tensor with one byte of `values` for each element."""
    return _given(np.frombuffer(values, np.uint8), shape, Y_scale, Y_zero_point)


@operator("Int8GivenIntTensorFill", literal=True, differentiable=False)
def int8_given_int_tensor_fill(
    *, values: Sequence[int] = (), shape: Sequence[int] = (), Y_scale: float = 1.0, Y_zero_point: int = 0
) -> Int8Tensor:
    """A quantized tensor of int32 `values`, as a bias is."""
    return _given(np.array(values, np.int32), shape, Y_scale, Y_zero_point)


def _given(values: np.ndarray, shape: Sequence[int], scale: float, zero_point: int) -> Int8Tensor:
    size = math.prod(shape)
    require(values.size == size, "shape {} needs {} values, but it has {}", tuple(shape), size, values.size)
    return Int8Tensor(values.reshape(shape), scale, zero_point)


def _data(x: Int8Tensor, name: str, dtypes: Sequence[type] = (np.uint8,)) -> Array:
    message = "its input {!r} must be quantized, not {}; pass it through Int8Quantize"
    require(isinstance(x, Int8Tensor), message, name, describe(x))
    require(x.data.dtype in dtypes, "its input {!r} must hold {}, not {}", name, np.dtype(dtypes[0]), x.data.dtype)
    return jnp.asarray(x.data)


def _centred(x: Int8Tensor, name: str, dtypes: Sequence[type] = (np.uint8,)) -> Array:
    return _data(x, name, dtypes).astype(jnp.int32) - int(x.zero_point)


def _require_scale(scale: float) -> None:
    require(0 < scale < math.inf, "its Y_scale must be positive, not {}", scale)


def _saturated(steps: Array, scale: float, zero_point: int) -> Int8Tensor:
    levels = jnp.nan_to_num(jnp.clip(jnp.round(steps) + int(zero_point), 0, 255))
    return Int8Tensor(levels.astype(jnp.uint8), scale, zero_point)
