"""Probabilities below the least normal float, which XLA on a CPU takes for zero in all arithmetic.

A confident softmax gives such values, and their logarithm is an ordinary number. So they are written and read
through their bits, which count multiples of the least positive float. Moving and selecting them loses nothing.
"""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

# An exponent below minus this is raised by as much. That sum is exact, and its exponential is a normal float.
_SHIFTS = {np.dtype(np.float32): 64, np.dtype(np.float64): 512}
_MAGNIFICATION = 2.0**64


def exp(x: Array) -> Array:
    return _exp(x) if x.dtype in _SHIFTS else jnp.exp(x)


def sigmoid(x: Array) -> Array:
    return _sigmoid(x) if x.dtype in _SHIFTS else jax.nn.sigmoid(x)


def softmax(x: Array, axis: int = -1) -> Array:
    return _softmax(x, axis) if x.dtype in _SHIFTS else jax.nn.softmax(x, axis)


def log(x: Array, logarithm: Callable[[Array], Array] = jnp.log) -> Array:
    if x.dtype not in _SHIFTS:
        return logarithm(x)
    return logarithm(_magnified(x)) - jnp.where(_is_subnormal(x), logarithm(jnp.asarray(_MAGNIFICATION, x.dtype)), 0)


@jax.custom_jvp
def _exp(x: Array) -> Array:
    low = x < -_SHIFTS[x.dtype]
    raised = jnp.exp(jnp.where(low, x + _SHIFTS[x.dtype], x))
    return jnp.where(low, _scaled_down(raised), raised)


@jax.custom_jvp
def _sigmoid(x: Array) -> Array:
    low = x < -_SHIFTS[x.dtype]  # where it equals exp(x)
    raised = jnp.exp(jnp.where(low, x + _SHIFTS[x.dtype], -x))
    return jnp.where(low, _scaled_down(raised), 1 / (1 + raised))


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def _softmax(x: Array, axis: int) -> Array:
    x -= x.max(axis, keepdims=True, initial=-np.inf)
    low = x < -_SHIFTS[x.dtype]
    raised = jnp.exp(jnp.where(low, x + _SHIFTS[x.dtype], x))
    shares = raised / jnp.where(low, 0, raised).sum(axis, keepdims=True)
    return jnp.where(low, _scaled_down(shares), shares)


_exp.defjvps(lambda dx, y, x: _times(dx, y))
_sigmoid.defjvps(lambda dx, y, x: _times(dx * (1 - y), y))


@_softmax.defjvp
def _softmax_jvp(axis: int, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    y, (dx,) = _softmax(*primals, axis), tangents
    return y, _times(dx - (y * dx).sum(axis, keepdims=True), y)


def _scaled_down(y: Array) -> Array:
    """`y * exp(-shift)` for y from 0 to 1, with gradual underflow."""
    info, factor = jnp.finfo(y.dtype), math.exp(-_SHIFTS[y.dtype])
    fraction = y * math.ldexp(factor, -info.minexp)  # of the least normal float
    bits = _count(1 + fraction) - _count(jnp.ones((), y.dtype))  # the sum rounds it to the mantissa's width
    return jnp.where(fraction < 1, bits.view(y.dtype), y * factor)


def _count(x: Array) -> Array:
    """The bits of |x|."""
    bits = lax.stop_gradient(x).view(f"int{8 * x.dtype.itemsize}")
    return bits & np.iinfo(bits.dtype).max


def _is_subnormal(x: Array) -> Array:
    return (_count(x) > 0) & (_count(x) < 2 ** jnp.finfo(x.dtype).nmant)


@jax.custom_jvp
def _magnified(x: Array) -> Array:
    """x, times `_MAGNIFICATION` where it is subnormal."""
    info = jnp.finfo(x.dtype)
    size = _count(x).astype(x.dtype) * math.ldexp(_MAGNIFICATION, info.minexp - info.nmant)
    return jnp.where(_is_subnormal(x), jnp.copysign(size, x), x)


_magnified.defjvps(lambda dx, y, x: jnp.where(_is_subnormal(x), dx * _MAGNIFICATION, dx))


def _times(dx: Array, y: Array) -> Array:
    """`dx * y`. The cotangent from a logarithm is as large as y is small, so a subnormal y still counts."""
    product = dx * _magnified(y)
    return jnp.where(_is_subnormal(y), product * (1 / _MAGNIFICATION), product)
