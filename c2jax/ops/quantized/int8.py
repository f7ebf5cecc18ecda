"""Making quantized tensors, and arithmetic on them. `Y_scale` and `Y_zero_point` say how the output is quantized."""

import math
from collections.abc import Sequence
from functools import reduce

import jax.numpy as jnp
import numpy as np
from jax import Array

from c2jax.ops.checks import require, require_same_shape
from c2jax.ops.quantized.requantize import centred, levels, like, ratio, saturated
from c2jax.ops.registry import operator
from c2jax.ops.tensors import Float, as_matrix, axis_of
from c2jax.values import Int8Tensor

__all__ = [
    "int8_add",
    "int8_add_relu",
    "int8_dequantize",
    "int8_given_int_tensor_fill",
    "int8_given_tensor_fill",
    "int8_leaky_relu",
    "int8_quantize",
    "int8_relu",
    "int8_sigmoid",
    "int8_softmax",
]

_PROBABILITY_STEP = 1 / 256


@operator("Int8Quantize", rowwise=True, differentiable=False)
def int8_quantize(x: Float, *, Y_scale: float = 1.0, Y_zero_point: int = 0) -> Int8Tensor:
    """round(x / Y_scale) + Y_zero_point, saturated to uint8. Ties go to the even number."""
    return saturated(jnp.round(x.astype(jnp.float32) * ratio(1, Y_scale)), Y_scale, Y_zero_point)


@operator("Int8Dequantize", rowwise=True, differentiable=False)
def int8_dequantize(x: Int8Tensor) -> Array:
    """The float32 values that a quantized tensor stands for."""
    return centred(x, "x", (np.uint8, np.int32)).astype(jnp.float32) * float(x.scale)


@operator("Int8Add", "Int8Sum", rowwise=True, differentiable=False)
def int8_add(*xs: Int8Tensor, Y_scale: float = 1.0, Y_zero_point: int = 0) -> Int8Tensor:
    """The sum of tensors of one shape, each with a quantization of its own."""
    return saturated(_total(xs, Y_scale), Y_scale, Y_zero_point)


@operator("Int8AddRelu", "Int8SumRelu", rowwise=True, differentiable=False)
def int8_add_relu(*xs: Int8Tensor, Y_scale: float = 1.0, Y_zero_point: int = 0) -> Int8Tensor:
    """Int8Add, then Relu."""
    return saturated(_total(xs, Y_scale), Y_scale, Y_zero_point, relu=True)


def _total(xs: Sequence[Int8Tensor], y_scale: float) -> Array:
    """The sum in steps of `y_scale`, computed in fixed point and rounded with ties away from zero."""
    require(len(xs) > 0, "it needs at least one input")
    terms = [centred(x, "xs") for x in xs]
    require_same_shape(*terms)
    factors, shift = fixed_point(xs, y_scale)
    total = reduce(jnp.add, (term * factor for term, factor in zip(terms, factors, strict=True)))
    return jnp.sign(total) * (((jnp.abs(total) >> (shift - 1)) + 1) >> 1)


def fixed_point(xs: Sequence[Int8Tensor], y_scale: float) -> tuple[list[int], int]:
    """The factors that turn each term's steps into those of `y_scale`, and how many of their bits are fractional.

    With two terms the factors have 22 bits, as in Caffe2. With more they have fewer, so that the sum fits int32.
    """
    factors = [ratio(x.scale, y_scale) for x in xs]
    shift = min(23 - max(len(xs) - 1, 1).bit_length() - math.frexp(max(factors))[1], 31)
    require(shift > 0, "its Y_scale is {:.3g} times finer than an input's scale; raise it", max(factors))
    return [round(factor * 2**shift) for factor in factors], shift


@operator("Int8Relu", rowwise=True, differentiable=False)
def int8_relu(x: Int8Tensor, *, Y_scale: float | None = None, Y_zero_point: int | None = None) -> Int8Tensor:
    """Raise each value to the zero point. The output is quantized as the input is."""
    return like(x, jnp.maximum(levels(x), np.uint8(x.zero_point)), Y_scale, Y_zero_point)


@operator("Int8LeakyRelu", rowwise=True, differentiable=False)
def int8_leaky_relu(x: Int8Tensor, *, alpha: float = 0.01, Y_scale: float = 1.0, Y_zero_point: int = 0) -> Int8Tensor:
    """x where it is positive, and alpha * x elsewhere."""
    require(0 < alpha < 1, "its alpha must be between 0 and 1, not {}", alpha)
    data, steps = levels(x), _every_step(x) * np.float32(ratio(x.scale, Y_scale))
    table = np.round(np.where(steps < 0, steps * np.float32(alpha), steps))
    return saturated(_look_up(table, data), Y_scale, Y_zero_point)


@operator("Int8Sigmoid", rowwise=True, differentiable=False)
def int8_sigmoid(x: Int8Tensor, *, Y_scale: float = _PROBABILITY_STEP, Y_zero_point: int = 0) -> Int8Tensor:
    """1 / (1 + exp(-x))."""
    data, real = levels(x), _every_step(x) * np.float32(x.scale)
    table = np.round(ratio(1, Y_scale) * (1 + np.tanh(real.astype(np.float64) / 2)) / 2)
    return saturated(_look_up(table.astype(np.float32), data), Y_scale, Y_zero_point)


@operator("Int8Softmax", rowwise=True, differentiable=False)
def int8_softmax(x: Int8Tensor, *, Y_scale: float = _PROBABILITY_STEP, Y_zero_point: int = 0) -> Int8Tensor:
    """Softmax over all dimensions but the first, in steps of 1/256. As in Caffe2, `axis` is ignored."""
    require((Y_scale, Y_zero_point) == (_PROBABILITY_STEP, 0), "its Y_scale must be 1/256 and its Y_zero_point 0")
    data = levels(x)
    rows = as_matrix(data, axis_of(0, data.ndim) + 1)
    unit = min((2**32 - 1) / max(rows.shape[1], 1), 2**23 - 1)  # a row's sum must fit uint32, also 256 times a term
    table = np.round(unit * np.exp(-np.arange(256) * float(x.scale))).astype(np.uint32)
    terms = _look_up(table, rows.max(1, keepdims=True, initial=0) - rows)
    total = terms.sum(1, keepdims=True, dtype=jnp.uint32)
    return saturated((((terms << 8) + (total >> 1)) // total).reshape(data.shape), Y_scale, 0)


def _every_step(x: Int8Tensor) -> np.ndarray:
    """How far each of the 256 levels lies from zero. A function of x is computed on these, and then looked up."""
    return np.arange(256, dtype=np.float32) - np.float32(x.zero_point)


def _look_up(table: np.ndarray, data: Array) -> Array:
    return jnp.take(table, data.astype(jnp.int32), mode="clip")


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
