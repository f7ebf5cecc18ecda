"""Random floats that are cheap to compile.

An init net holds dozens of random fills, and on the CPU XLA takes 0.3 to 1.3 s to compile each call of
`jax.random.uniform`. Hashing each element's index under the key is one small fused loop instead.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike


def key_of(stream: ArrayLike, salt: ArrayLike) -> Array:
    """A key from the state of a random stream, which differs for each `salt`."""
    return jax.random.fold_in(jax.random.wrap_key_data(jnp.asarray(stream), impl="threefry2x32"), salt)


def _mix(x: Array) -> Array:
    """The finalizer of MurmurHash3: a permutation of uint32 in which each input bit flips half the output."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        x = (x ^ (x >> shift)) * np.uint32(factor)
    return x ^ (x >> 16)


def _bits(key: Array, shape: tuple[int, ...]) -> Array:
    words = jax.random.key_data(key)
    # Keys made from small seeds differ only in a few low bits, and `_mix` leaves the key of seed 0 at zero.
    first = _mix(words[0] ^ _mix(words[-1] + np.uint32(0x9E3779B9)))
    index = lax.iota(np.uint32, math.prod(shape))
    return _mix(_mix(index + first) ^ words[-1]).reshape(shape)


def uniform(key: Array, shape: tuple[int, ...], low: float = 0.0, high: float = 1.0) -> Array:
    """float32 drawn evenly between `low` and `high`."""
    return low + (_bits(key, shape) >> 8).astype(np.float32) * ((high - low) * 2.0**-24)


def normal(key: Array, shape: tuple[int, ...]) -> Array:
    """float32 from the standard normal distribution."""
    odd = (_bits(key, shape).astype(np.int32) >> 7) | 1  # symmetric about 0, and strictly within 2 ** 24
    return math.sqrt(2) * lax.erf_inv(odd.astype(np.float32) * 2.0**-24)


def numpy_generator(key: Array) -> np.random.Generator:
    """For a host operator, which needs a different number of draws in each batch."""
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))
