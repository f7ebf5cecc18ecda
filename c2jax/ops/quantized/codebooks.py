"""Weights stored as codes, which stand for evenly spaced values or for the entries of a table."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from c2jax.kernels.rowwise import divide
from c2jax.kernels.segments import take
from c2jax.ops.checks import require, require_in_range
from c2jax.ops.registry import operator
from c2jax.ops.sizes import require_room, text_bytes
from c2jax.ops.tensors import Concrete, Int, Weight
from c2jax.values import describe, is_strings

__all__ = ["byte_weight_dequant", "quant_decode"]


@operator("ByteWeightDequant", host=True, differentiable=False)
def byte_weight_dequant(x: Concrete, *, shape: Sequence[int] = (), min: float = -3.0, max: float = 3.0) -> Array:
    """Bytes, given as uint8 or as one string, spread evenly from `min` to `max` in a tensor of `shape`."""
    require_room(text_bytes(x) or x.size)
    levels = np.frombuffer(b"".join(x.flat), np.uint8) if is_strings(x) else x.ravel()
    require(levels.dtype == np.uint8, "its input must be uint8 or a string, not {}", describe(x))
    size = math.prod(shape)
    require(levels.size == size, "shape {} needs {} bytes, but it has {}", tuple(shape), size, levels.size)
    return jnp.asarray(levels.reshape(shape), jnp.float32) * divide(max - min, 255) + min


@operator("QuantDecode")
def quant_decode(codebook: Weight, *codes: Int) -> tuple[Array, ...]:
    """Each tensor of codes, looked up in one vector of values."""
    codebook = codebook.ravel()
    for each in codes:
        require_in_range(each, len(codebook), "code")
    return tuple(take(codebook, each) for each in codes)
