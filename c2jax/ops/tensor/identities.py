"""Operators that compute nothing: copies, markers for gradients, and checks of values."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from c2jax.ops.checks import require
from c2jax.ops.elementwise import pointwise
from c2jax.ops.registry import operator
from c2jax.ops.tensors import Float
from c2jax.values import is_float

__all__ = [
    "assert_",
    "copy",
    "copy_on_device_like",
    "data_couple",
    "enforce_finite",
    "free",
    "nan_check",
    "negate_gradient",
    "stop_gradient",
    "zero_gradient",
]


@pointwise(
    "Copy",
    "Alias",
    "AliasWithName",
    "CopyCPUToGPU",
    "CopyCPUToIDEEP",
    "CopyFromCPUInput",
    "CopyGPUToCPU",
    "CopyIDEEPToCPU",
    "EnsureCPUOutput",
    "EnsureDense",
    strings=True,
)
def copy(x: Array) -> Array:
    """x itself: arrays never change, and JAX decides where they live."""
    return x


@operator("CopyOnDeviceLike", strings=True, mixes=True, constant=("like",), ragged=("x",), ragged_outputs=(0,))
def copy_on_device_like(x: Array, like: Array) -> Array:
    """x itself: JAX decides where arrays live."""
    return x


@pointwise("StopGradient", strings=True, constant=("x",))
def stop_gradient(x: Array) -> Array:
    """x, through which no gradient passes."""
    return lax.stop_gradient(x)


@jax.custom_jvp
def _reversed(x: Array) -> Array:
    return x


_reversed.defjvps(lambda tangent, y, x: -tangent)


@pointwise("NegateGradient", strings=True)
def negate_gradient(x: Array) -> Array:
    """x, whose gradient changes sign on its way back."""
    return _reversed(x) if is_float(x) else x


@operator("ZeroGradient", strings=True, differentiable=False)
def zero_gradient(x: Array) -> tuple[()]:
    """Nothing. It marks a blob that is to have a gradient of zeros though nothing reads it."""
    return ()


def _require_everywhere(holds: Array, x: Array, complaint: str) -> None:
    """`complaint` is plain text, not a format."""
    if x.size:
        first = holds.ravel().argmin()
        text = complaint.replace("{", "{{").replace("}", "}}")
        require(holds.all(), "element {} is {}" + text, first, lax.stop_gradient(x).ravel()[first])


@operator("NanCheck", mixes=True, constant=("context",))
def nan_check(x: Float, *context: Array) -> Array:
    """x, or an error if it holds NaN or an infinity. Further inputs are not checked."""
    _require_everywhere(jnp.isfinite(x), x, ", but all must be finite")
    return x


@operator("EnforceFinite", differentiable=False)
def enforce_finite(x: Float) -> tuple[()]:
    """Nothing, or an error if x holds NaN or an infinity."""
    _require_everywhere(jnp.isfinite(x), x, ", but all must be finite")
    return ()


@operator("Assert", differentiable=False)
def assert_(x: Array, *, error_msg: str = "") -> tuple[()]:
    """Nothing, or an error with `error_msg` unless all of x is true."""
    require(not is_float(x), "its input must be bool or integer, not {}; cast it", x.dtype)
    _require_everywhere(x.astype(bool), x, ", so the assertion fails" + (f": {error_msg}" if error_msg else ""))
    return ()


@operator("DataCouple", "AsyncNetBarrier", strings=True, mixes=True)
def data_couple(*xs: Array) -> tuple[Array, ...]:
    """The inputs themselves: XLA orders the work by what depends on what."""
    return xs


@operator("Free", strings=True, differentiable=False)
def free(*xs: Array) -> tuple[Array, ...]:
    """An empty tensor in place of each input."""
    return tuple(jnp.zeros(0, jnp.float32) for _ in xs)
