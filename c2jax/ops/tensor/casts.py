"""Conversions between dtypes."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from c2jax.ops.checks import require
from c2jax.ops.elementwise import pointwise
from c2jax.ops.sizes import require_room
from c2jax.ops.tensors import Float, at_least_float32, dtype_of
from c2jax.proto import TensorProto
from c2jax.values import is_float, on_host

__all__ = ["cast", "float_to_half", "half_to_float"]


def _to_strings(arguments: Mapping[str, Any]) -> bool:
    return dtype_of(arguments["to"]).kind == "O"


@pointwise(
    "Cast",
    when=lambda arguments: not _to_strings(arguments),
    host=_to_strings,
    differentiable=lambda arguments: dtype_of(arguments["to"]).kind == "f",
)
def cast(x: Array, *, to: int | str = TensorProto.FLOAT) -> Any:
    """x as the dtype `to`, a `TensorProto.DataType` number or name. Floats are cut toward zero."""
    dtype = dtype_of(to)
    if dtype.kind == "O":
        require(not on_host(x), "its input must be numbers")
        require_room(x.size, itemsize=48)  # the least that a short string takes
        pattern = b"%f" if is_float(x) else b"%d"
        return np.array([pattern % item for item in x.ravel().tolist()], object).reshape(x.shape)
    if is_float(x) and dtype.kind in "iu":
        # XLA saturates. Caffe2 converts as x86 does: to 32 or 64 bits, where NaN and whatever does not fit
        # become the lowest integer, and from there to a narrower type by wrapping around.
        wide = jnp.iinfo(np.int64 if dtype.itemsize == 8 else np.int32)
        x = at_least_float32(x)
        x = jnp.where(jnp.abs(x) < -float(wide.min), x.astype(wide.dtype), wide.min)
    return x.astype(dtype)


def _within_half(x: Array) -> Array:
    """As in Caffe2, NaN becomes the lowest value."""
    largest = float(np.finfo(np.float16).max)
    return jnp.fmin(jnp.fmax(x, -largest), largest)


_straight_through = jax.custom_jvp(_within_half)  # in Caffe2, clipping does not stop the gradient
_straight_through.defjvps(lambda tangent, y, x: tangent)


@pointwise("FloatToHalf")
def float_to_half(x: Float, *, clip: bool = False, caffe2_gradient: bool = False) -> Array:
    """x as float16. With `clip`, what would overflow becomes the nearest finite value."""
    within = _straight_through if caffe2_gradient else _within_half
    return (within(x) if clip else x).astype(np.float16)


@pointwise("HalfToFloat")
def half_to_float(x: Float) -> Array:
    """x as float32."""
    return x.astype(np.float32)
