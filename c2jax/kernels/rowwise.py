"""Rows of floats as small integers with a scale and a bias each, rounded exactly as Caffe2 rounds them.

XLA would multiply by a reciprocal instead of dividing, and skip a round trip through float16. Either changes
the last bit, and with it a byte, so each such step is made to stay as it is written. On a CPU it
also takes subnormal floats for zero, so those that get stored are handled by their bits.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from c2jax.kernels.target import on_cpu

EPSILON = 1e-8  # what Caffe2 adds to a range that might be zero


def divide(a: Array | float, b: Array | float) -> Array:
    """a / b in float32, correctly rounded. The `where` hides the divisor from XLA, which may drop a barrier."""
    a, b = jnp.asarray(a, jnp.float32), jnp.asarray(b, jnp.float32)
    b = jnp.where(jnp.isnan(a) | jnp.isnan(b), np.nan, b)
    if on_cpu():
        return a / b
    # A GPU's float32 quotient can be two units off in its last place, and LLVM would narrow a float64 one to that.
    with jax.enable_x64(True):
        return (a.astype(jnp.float64) * (1 / b.astype(jnp.float64))).astype(jnp.float32)


def bounds(x: Array) -> tuple[Array, Array]:
    """The least and the greatest value of each row. They are compared as integers, which keeps subnormal ones."""
    keys, infinity = _in_order(x.view(jnp.int32)), int(np.float32(np.inf).view(np.int32))
    low, high = keys.min(-1, keepdims=True, initial=infinity), keys.max(-1, keepdims=True, initial=~infinity)
    return _in_order(low).view(jnp.float32), _in_order(high).view(jnp.float32)


def _in_order(bits: Array) -> Array:
    """Turns the bits of floats into integers that sort as the floats do, and back."""
    return jnp.where(bits < 0, bits ^ (2**31 - 1), bits)


def _step(low: Array, high: Array, steps: int) -> Array:
    """`(high - low) / steps`, even if that is subnormal. Such a float's bits say how many times 2**-149 it is."""

    def count(x: Array) -> Array:
        bits = x.view(jnp.int32) & (2**31 - 1)
        size = jnp.where(bits < 2**23, bits.astype(jnp.float32), (bits + (149 << 23)).view(jnp.float32))
        return jnp.copysign(size, x)

    counted = jnp.round(divide(count(high) - count(low), steps))
    subnormal = (jnp.maximum(-low, high) < 2.0**-90) & (counted >= 0) & (counted < 2**23)
    return jnp.where(subnormal, counted.astype(jnp.int32).view(jnp.float32), divide(high - low, steps))


def to_bytes(column: Array) -> Array:
    """A column of floats as rows of their bytes."""
    return lax.bitcast_convert_type(column[..., 0], jnp.uint8)


def from_bytes(columns: Array) -> Array:
    """The float16 or float32 in each row of 2 or 4 bytes, as a float32 column."""
    return lax.bitcast_convert_type(columns, np.dtype(f"f{columns.shape[-1]}")).astype(jnp.float32)[..., None]


def pack(levels: Array, bits: int) -> Array:
    """The `8 // bits` levels along the last axis as one byte, the first in its lowest bits."""
    return (levels.astype(jnp.uint8) << _shifts(bits, levels.ndim)).sum(-1, dtype=jnp.uint8)


def unpack(packed: Array, bits: int) -> Array:
    """The inverse of `pack`."""
    return (packed[..., None] >> _shifts(bits, packed.ndim + 1)) & np.uint8(2**bits - 1)


def _shifts(bits: int, ndim: int) -> Array:
    return lax.expand_dims(np.arange(0, 8, bits, dtype=np.uint8), range(ndim - 1))


@dataclass(frozen=True)
class Format:
    """A fused row: levels of `bits` bits, then its scale and its bias, each a float of `float_bytes` bytes."""

    bits: int
    float_bytes: int

    def quantize(self, x: Array, *, may_vanish: bool = False) -> tuple[Array, Array, Array]:
        """The levels of float32 rows, and columns of their scales and biases.

        A scale too small for float16 is stored as 1, or as 0 if it `may_vanish`. Either way all levels are 0.
        """
        (low, high), top = bounds(x), 2**self.bits - 1
        if self.float_bytes == 4:
            scale, inverse = _step(low, high, top), divide(top, high - low + EPSILON)
        else:
            low = _as_half(low)
            scale = _as_half(divide(high - low, top))
            inverse = divide(1, jnp.where(scale == 0, 1, scale))
            scale = jnp.where(high == low if may_vanish else scale == 0, 1, scale)
        return jnp.clip(jnp.round((x - low) * inverse), 0, top).astype(jnp.uint8), scale, low

    def fuse(self, levels: Array, scale: Array, bias: Array) -> Array:
        per_byte = 8 // self.bits
        packed = pack(levels.reshape(*levels.shape[:-1], levels.shape[-1] // per_byte, per_byte), self.bits)
        return jnp.concatenate([packed, *(to_bytes(v.astype(f"f{self.float_bytes}")) for v in (scale, bias))], -1)

    def restore(self, fused: Array) -> Array:
        """The float32 values that fused rows stand for."""
        packed, scale, bias = jnp.split(fused, [fused.shape[-1] - n * self.float_bytes for n in (2, 1)], -1)
        return lax.collapse(unpack(packed, self.bits), -2).astype(jnp.float32) * from_bytes(scale) + from_bytes(bias)


def _as_half(x: Array) -> Array:
    return lax.optimization_barrier(x.astype(jnp.float16)).astype(jnp.float32)
