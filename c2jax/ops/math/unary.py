"""Mathematical functions of one tensor, element by element."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from c2jax.kernels import subnormals
from c2jax.ops.checks import require, require_numbers
from c2jax.ops.elementwise import clamp, magnitude, pointwise
from c2jax.ops.tensors import Bool, Float, Int, widest

__all__ = [
    "abs",
    "acos",
    "asin",
    "atan",
    "cbrt",
    "ceil",
    "clip",
    "cos",
    "cosh",
    "cube",
    "erf",
    "exp",
    "floor",
    "is_nan",
    "log",
    "log1p",
    "logit",
    "mod",
    "negative",
    "not_",
    "reciprocal",
    "replace_nan",
    "rsqrt",
    "scale",
    "sign",
    "sin",
    "sinh",
    "sqr",
    "sqrt",
    "tan",
    "tanh",
]


@pointwise("Abs")
def abs(x: Float) -> Array:
    """|x|."""
    return magnitude(x)


@pointwise("Acos")
def acos(x: Float) -> Array:
    """The inverse cosine."""
    return jnp.arccos(x)


@pointwise("Asin")
def asin(x: Float) -> Array:
    """The inverse sine."""
    return jnp.arcsin(x)


@pointwise("Atan")
def atan(x: Float) -> Array:
    """The inverse tangent."""
    return jnp.arctan(x)


@pointwise("Cbrt")
def cbrt(x: Float) -> Array:
    """The cube root."""
    return jnp.cbrt(x)


@pointwise("Ceil", differentiable=False)
def ceil(x: Float) -> Array:
    """x rounded up."""
    return jnp.ceil(x)


@pointwise("Cos")
def cos(x: Float) -> Array:
    """The cosine."""
    return jnp.cos(x)


@pointwise("Cosh")
def cosh(x: Float) -> Array:
    """The hyperbolic cosine."""
    return jnp.cosh(x)


@pointwise("Cube")
def cube(x: Array) -> Array:
    """x to the third power."""
    require_numbers(x)
    return lax.integer_pow(x, 3)


@pointwise("Erf")
def erf(x: Float) -> Array:
    """The error function."""
    return lax.erf(x)


@pointwise("Exp")
def exp(x: Float) -> Array:
    """e to the power x."""
    return subnormals.exp(x)


@pointwise("Floor", differentiable=False)
def floor(x: Float) -> Array:
    """x rounded down."""
    return jnp.floor(x)


@pointwise("IsNaN", differentiable=False)
def is_nan(x: Float) -> Array:
    """1 where x is NaN and 0 elsewhere, as uint8."""
    return jnp.isnan(x).astype(jnp.uint8)


@pointwise("Log")
def log(x: Float) -> Array:
    """The natural logarithm."""
    return subnormals.log(x)


@pointwise("Log1p")
def log1p(x: Float) -> Array:
    """log(1 + x), exact for small x."""
    return jnp.log1p(x)


@pointwise("Negative")
def negative(x: Array) -> Array:
    """-x."""
    require_numbers(x)
    return -x


@pointwise("Not", differentiable=False)
def not_(x: Bool) -> Array:
    """Logical negation."""
    return ~x


@pointwise("Reciprocal")
def reciprocal(x: Float) -> Array:
    """1 / x."""
    return 1 / x


@pointwise("Rsqrt")
def rsqrt(x: Float) -> Array:
    """1 / sqrt(x)."""
    return lax.rsqrt(x)


@pointwise("Sign", differentiable=False)
def sign(x: Array) -> Array:
    """-1, 0 or 1 by the sign of x, and 0 for NaN."""
    require_numbers(x)
    return (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


@pointwise("Sin")
def sin(x: Float) -> Array:
    """The sine."""
    return jnp.sin(x)


@pointwise("Sinh")
def sinh(x: Float) -> Array:
    """The hyperbolic sine."""
    return jnp.sinh(x)


@pointwise("Sqr")
def sqr(x: Float) -> Array:
    """x squared."""
    return jnp.square(x)


@pointwise("Sqrt")
def sqrt(x: Float) -> Array:
    """The square root."""
    return jnp.sqrt(x)


@pointwise("Tan")
def tan(x: Float) -> Array:
    """The tangent."""
    return jnp.tan(x)


@pointwise("Tanh")
def tanh(x: Float) -> Array:
    """The hyperbolic tangent."""
    return jnp.tanh(x)


@pointwise("Scale")
def scale(x: Float, *, scale: float = 1.0) -> Array:
    """x times a constant."""
    return x * scale


@pointwise("ReplaceNaN")
def replace_nan(x: Float, *, value: float = 0.0) -> Array:
    """x, with `value` for each NaN."""
    return jnp.where(jnp.isnan(x), value, x)


@pointwise("Clip")
def clip(x: Float, *, min: float | None = None, max: float | None = None) -> Array:
    """x held within [min, max], which default to the finite range of its dtype."""
    largest = float(jnp.finfo(x.dtype).max)
    return clamp(x, -largest if min is None else min, largest if max is None else max)


@pointwise("Logit")
def logit(x: Float, *, eps: float = 1e-6) -> Array:
    """log(p / (1 - p)), where p is x held within [eps, 1 - eps]."""
    require(0 < eps < 0.5, "eps must lie between 0 and 0.5, but is {}", eps)
    p = jnp.where(x < eps, eps, jnp.where(x > 1 - eps, 1 - eps, x))  # unlike Clip, the bounds have a slope
    return jnp.log(p / (1 - p))


@pointwise("Mod", differentiable=False)
def mod(x: Int, *, divisor: int, sign_follow_divisor: bool = False) -> Array:
    """The remainder of x / divisor, with the sign of x or else of the divisor."""
    require(divisor != 0, "the divisor must not be 0")
    remainder = jnp.mod if sign_follow_divisor else jnp.fmod
    return remainder(x.astype(widest(np.int64)), divisor).astype(x.dtype)
