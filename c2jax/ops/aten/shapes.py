"""ATen's operators that arrange elements, or make ranges."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from c2jax.ops.aten.operator import aten
from c2jax.ops.checks import require
from c2jax.ops.sizes import require_room
from c2jax.ops.tensors import axis_of, widest


@aten()
def arange(start: float = 0, end: float | None = None, step: float = 1) -> Array:
    require(step != 0, "its step must not be 0")
    require_room(abs(start if end is None else end - start) / abs(step))
    return jnp.asarray(np.arange(start, end, step))


@aten("_dim_arange")
def dim_arange(like: Array, dim: int) -> Array:
    return jnp.arange(like.shape[dim], dtype=widest(np.int64))


@aten()
def flip(self: Array, dims: Sequence[int]) -> Array:
    return jnp.flip(self, dims)


@aten()
def roll(self: Array, shifts: Sequence[int], dims: Sequence[int] = ()) -> Array:
    return jnp.roll(self, shifts, dims or None)


@aten()
def triu(self: Array, diagonal: int = 0) -> Array:
    return jnp.triu(self, diagonal)


@aten()
def tril(self: Array, diagonal: int = 0) -> Array:
    return jnp.tril(self, diagonal)


@aten()
def diag(self: Array, diagonal: int = 0) -> Array:
    return jnp.diag(self, diagonal)


@aten()
def permute(self: Array, dims: Sequence[int]) -> Array:
    return self.transpose(dims)


@aten()
def transpose(self: Array, dim0: int, dim1: int) -> Array:
    return self.swapaxes(dim0, dim1)


@aten()
def repeat(self: Array, repeats: Sequence[int]) -> Array:
    require(len(repeats) >= self.ndim, "it needs a repeat for each of its input's {} dimensions", self.ndim)
    require_room(self.size, *repeats, itemsize=self.dtype.itemsize)
    return jnp.tile(self, repeats)


@aten()
def expand(self: Array, size: Sequence[int], implicit: bool = False) -> Array:
    return jnp.broadcast_to(self, [self.shape[i - len(size)] if n == -1 else n for i, n in enumerate(size)])


@aten()
def expand_as(self: Array, other: Array) -> Array:
    return jnp.broadcast_to(self, other.shape)


@aten("view_as", "reshape_as")
def view_as(self: Array, other: Array) -> Array:
    return self.reshape(other.shape)


@aten()
def narrow(self: Array, dim: int, start: int, length: int) -> Array:
    start += self.shape[dim] if start < 0 else 0
    require(0 <= start <= start + length <= self.shape[dim], "its range goes beyond a size of {}", self.shape[dim])
    return lax.slice_in_dim(self, start, start + length, axis=dim)


@aten()
def select(self: Array, dim: int, index: int) -> Array:
    return narrow(self, dim, index, 1).squeeze(dim)


@aten()
def unfold(self: Array, dimension: int, size: int, step: int) -> Array:
    axis = axis_of(dimension, self.ndim)
    require(size <= self.shape[axis] and step > 0, "it needs a positive step, and a size within {}", self.shape[axis])
    require_room(self.size // max(self.shape[axis], 1), (self.shape[axis] - size) // step + 1, size)
    windows = np.arange(0, self.shape[axis] - size + 1, step)[:, None] + np.arange(size)
    return jnp.moveaxis(jnp.take(self, windows, axis), axis + 1, -1)


@aten()
def cat(*tensors: Array, dim: int = 0) -> Array:
    return jnp.concatenate(tensors, dim)


@aten()
def stack(*tensors: Array, dim: int = 0) -> Array:
    return jnp.stack(tensors, dim)


@aten()
def meshgrid(*tensors: Array) -> tuple[Array, ...]:
    return tuple(jnp.meshgrid(*map(jnp.atleast_1d, tensors), indexing="ij"))


@aten()
def pixel_shuffle(self: Array, upscale_factor: int) -> Array:
    (*batch, channels, height, width), r = self.shape, upscale_factor
    require(r > 0 and channels % r**2 == 0, "its {} channels must divide by the square of its factor", channels)
    blocks = self.reshape(*batch, channels // r**2, r, r, height, width)
    return jnp.einsum("...ijhw->...hiwj", blocks).reshape(*batch, channels // r**2, height * r, width * r)


def _widths(x: Array, padding: Sequence[int]) -> list[tuple[int, int]]:
    """A pair for each dimension, from PyTorch's flat list, which starts with the last."""
    require(len(padding) % 2 == 0 and len(padding) <= 2 * x.ndim, "its padding must be a pair for each dimension")
    return [(0, 0)] * (x.ndim - len(padding) // 2) + list(zip(padding[::2], padding[1::2], strict=True))[::-1]


@aten()
def constant_pad_nd(self: Array, pad: Sequence[int], value: float = 0) -> Array:
    return lax.pad(self, jnp.asarray(value, self.dtype), [(*pair, 0) for pair in _widths(self, pad)])


def _pad(mode: Any, self: Array, padding: Sequence[int]) -> Array:
    widths = np.array(_widths(self, padding))
    require(mode == "edge" or (widths.max(1) < self.shape).all(), "its padding must be smaller than its input")
    return constant_pad_nd(jnp.pad(self, widths.clip(0).tolist(), mode), [min(n, 0) for n in padding])


for rank in (1, 2, 3):
    aten(f"reflection_pad{rank}d")(partial(_pad, "reflect"))
    aten(f"replication_pad{rank}d")(partial(_pad, "edge"))
