"""What the Int8 operators share: reading a quantized tensor, and rounding a result into one as Caffe2 does."""

import math
from collections.abc import Sequence
from typing import Annotated, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array

from c2jax.ops.checks import require
from c2jax.values import Int8Tensor, describe

Int8Weight: TypeAlias = Annotated[Int8Tensor, None, "weight"]


def levels(x: Int8Tensor, name: str = "x", dtypes: Sequence[type] = (np.uint8,)) -> Array:
    """The stored integers of the input `name`, which must be a quantized tensor of one of `dtypes`."""
    message = "its input {!r} must be quantized, not {}; pass it through Int8Quantize"
    require(isinstance(x, Int8Tensor), message, name, describe(x))
    require(x.data.dtype in dtypes, "its input {!r} must hold {}, not {}", name, np.dtype(dtypes[0]), x.data.dtype)
    require(0 <= x.zero_point <= 255, "the zero point of {!r} must be from 0 to 255, not {}", name, x.zero_point)
    return jnp.asarray(x.data)


def centred(x: Int8Tensor, name: str = "x", dtypes: Sequence[type] = (np.uint8,)) -> Array:
    """How many steps each element lies from zero."""
    return levels(x, name, dtypes).astype(jnp.int32) - int(x.zero_point)


def require_quantization(scale: float, zero_point: int) -> None:
    require(0 < scale < math.inf, "its Y_scale must be positive, not {}", scale)
    require(0 <= zero_point <= 255, "its Y_zero_point must be from 0 to 255, not {}", zero_point)


def like(x: Int8Tensor, data: Array, scale: float | None, zero_point: int | None) -> Int8Tensor:
    """The result of an operator that only moves or picks levels, and so cannot change what they stand for."""
    same = (scale is None or np.float32(scale) == np.float32(x.scale)) and zero_point in (None, x.zero_point)
    require(same, "its Y_scale and Y_zero_point must be those of its input, {} and {}", x.scale, x.zero_point)
    return Int8Tensor(data, x.scale, x.zero_point)


def saturated(steps: Array, scale: float, zero_point: int, *, relu: bool = False) -> Int8Tensor:
    """A quantized tensor from steps counted from zero, rounded down and held within uint8."""
    require_quantization(scale, zero_point)
    # Going by way of int32 makes this three times as fast.
    data = jnp.clip((steps + int(zero_point)).astype(jnp.int32), int(zero_point) if relu else 0, 255)
    return Int8Tensor(data.astype(jnp.uint8), scale, zero_point)


def ratio(scale: float, y_scale: float, count: int = 1) -> float:
    """`scale / (y_scale * count)` in float32, whose rounding decides the last level."""
    require_quantization(y_scale, 0)
    return float(np.float32(scale) / (np.float32(y_scale) * np.float32(count)))


def product_ratio(x_scale: float, w_scale: float, y_scale: float) -> float:
    """How many steps of `y_scale` the product of a step of x and a step of w makes."""
    return ratio(float(np.float32(x_scale) * np.float32(w_scale)), y_scale)
