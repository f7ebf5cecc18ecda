"""ATen's resizing, adaptive pooling and grid sampling. Each output is a few weighted taps along each axis."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array

from c2jax.kernels.linear_maps import weighted
from c2jax.kernels.precision import matmul_precision
from c2jax.ops.aten.operator import aten
from c2jax.ops.checks import require
from c2jax.ops.sizes import require_room
from c2jax.ops.tensors import widest

Taps = tuple[np.ndarray, np.ndarray]  # positions and their weights, both [output, tap]

_SHARPNESS = -0.75  # of PyTorch's cubic kernel


def _nearest(old: int, new: int, align_corners: bool) -> Taps:
    positions = np.arange(new, dtype=np.float32) * (np.float32(old) / np.float32(new))  # PyTorch's rounding
    return positions.astype(np.int32)[:, None], np.ones((new, 1))


def _centres(old: int, new: int, align_corners: bool) -> np.ndarray:
    return (np.linspace(0, old - 1, new) if align_corners else (np.arange(new) + 0.5) * old / new - 0.5)[:, None]


def _linear(old: int, new: int, align_corners: bool) -> Taps:
    centres = _centres(old, new, align_corners)
    positions = np.floor(centres) + np.arange(2)
    return positions, 1 - np.abs(centres - positions)


def _cubic(old: int, new: int, align_corners: bool) -> Taps:
    centres = _centres(old, new, align_corners)
    positions = np.floor(centres) + np.arange(-1, 3)
    d, a = np.abs(centres - positions), _SHARPNESS
    return positions, np.where(d <= 1, ((a + 2) * d - a - 3) * d * d + 1, a * (d - 1) * (d - 2) ** 2)


def _windows(old: int, new: int, align_corners: bool = False) -> Taps:
    """The taps of adaptive pooling. A window shorter than the longest repeats its last position, with weight 0."""
    edges = np.arange(new + 1)[:, None] * old
    starts, ends = edges[:-1] // new, -(-edges[1:] // new)
    positions = starts + np.arange((ends - starts).max())
    return np.minimum(positions, ends - 1), (positions < ends) / (ends - starts)


def _axes(x: Array, rank: int, output_size: Sequence[int]) -> list[tuple[int, int]]:
    """Each spatial axis and its new size, the last first."""
    require(len(output_size) == rank < x.ndim, "it needs {} output sizes, and more dimensions than that", rank)
    require(min(*output_size, *x.shape[-rank:]) > 0, "its sizes must be positive")
    require_room(*x.shape[:-rank], *output_size, itemsize=x.dtype.itemsize)
    return list(enumerate(output_size, x.ndim - rank))[::-1]


def _resample(
    taps: Callable[..., Taps], rank: int, self: Array, output_size: Sequence[int], align_corners: bool = False
) -> Array:
    for axis, size in _axes(self, rank, output_size):
        positions, weights = taps(self.shape[axis], size, align_corners)
        picked = jnp.take(self, positions.astype(np.int32), axis, mode="clip")
        weights = weights.astype(self.dtype).reshape(weights.shape + (1,) * (self.ndim - axis - 1))
        self = weighted(jnp.asarray(weights), picked).sum(axis + 1, dtype=self.dtype)
    return self


def _adaptive_max(rank: int, self: Array, output_size: Sequence[int]) -> tuple[Array, Array]:
    """The maxima, and where each lies in its flattened image."""
    image = self.shape[-rank:]
    places = jnp.broadcast_to(jnp.arange(math.prod(image), dtype=widest(np.int64)).reshape(image), self.shape)
    for axis, size in _axes(self, rank, output_size):
        windows = [jnp.take(x, _windows(x.shape[axis], size)[0], axis) for x in (self, places)]
        best = windows[0].argmax(axis + 1, keepdims=True)
        self, places = (jnp.take_along_axis(x, best, axis + 1).squeeze(axis + 1) for x in windows)
    return self, places


for rank, linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    aten(f"upsample_nearest{rank}d")(partial(_resample, _nearest, rank))
    aten(f"upsample_{linear}{rank}d")(partial(_resample, _linear, rank))
    aten(f"adaptive_avg_pool{rank}d")(partial(_resample, _windows, rank))
    aten(f"adaptive_max_pool{rank}d")(partial(_adaptive_max, rank))
aten("upsample_bicubic2d")(partial(_resample, _cubic, 2))


def _pixel(grid: Array, size: int, padding_mode: int, align_corners: bool) -> Array:
    """Coordinates from -1 to 1 as pixels. Padding is zeros (0), the border (1) or a reflection (2)."""
    low, span = (0.0, size - 1) if align_corners else (-0.5, size)
    if padding_mode == 2:
        grid = 1 - jnp.abs((grid + 1) % 4 - 2)
    pixel = low + (grid + 1) / 2 * span
    return jnp.clip(pixel, 0, size - 1) if padding_mode else pixel


@aten("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def grid_sampler(
    input: Array, grid: Array, interpolation_mode: int, padding_mode: int, align_corners: bool = True
) -> Array:
    """`align_corners` defaults to true, which is what PyTorch did before it had that argument."""
    sizes = input.shape[2:]
    require(interpolation_mode in (0, 1), "its interpolation_mode must be 0 (linear) or 1 (nearest)")
    fits = grid.ndim == input.ndim and len(grid) == len(input) and grid.shape[-1] == len(sizes)
    require(fits, "its grid must hold {} coordinates for each output pixel of each image", len(sizes))
    taps = []
    for axis, size in enumerate(sizes):
        pixel = _pixel(grid[..., -1 - axis], size, padding_mode, align_corners)
        left, right = jnp.floor(pixel), pixel - jnp.floor(pixel)
        pairs = (
            [(jnp.round(pixel), ~jnp.isnan(pixel))] if interpolation_mode else [(left, 1 - right), (left + 1, right)]
        )
        inside = [(at.clip(0, size - 1), jnp.where((at < 0) | (at >= size), 0, share)) for at, share in pairs]
        taps.append([(at.astype(np.int32), share) for at, share in inside])
    images = jnp.arange(len(input)).reshape(-1, *[1] * len(sizes))
    y = jnp.zeros((*grid.shape[:-1], input.shape[1]), input.dtype)
    for corner in itertools.product(*taps):
        positions, shares = zip(*corner, strict=True)
        y += weighted(jnp.asarray(math.prod(shares), input.dtype)[..., None], input[images, :, *positions])
    return jnp.moveaxis(y, -1, 1)


@aten()
def affine_grid_generator(theta: Array, size: Sequence[int], align_corners: bool = True) -> Array:
    require_room(*theta.shape[:2], *size[2:])
    steps = [np.linspace(-1, 1, n) * (n > 1 if align_corners else (n - 1) / n) for n in size[2:]]
    points = np.stack([*np.meshgrid(*steps, indexing="ij")[::-1], np.ones(size[2:])], -1).astype(theta.dtype)
    return jnp.einsum("...j,nij->n...i", points, theta, precision=matmul_precision())
