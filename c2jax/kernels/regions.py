"""Sampling regions of channels-last images. Coordinates are in pixels, with integers at pixel centres."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from c2jax.kernels.linear_maps import Map, linear_map, nonfinite_safe, transpose, weighted
from c2jax.kernels.precision import matmul_precision
from c2jax.kernels.symbolic import is_symbolic

_CHUNK_ELEMENTS = 2**22  # what a chunk of regions may hold at once


class Regions(NamedTuple):
    """One entry for each region. It is rotated counter-clockwise about its centre by `angle` radians."""

    image: Array
    top: Array
    left: Array
    height: Array
    width: Array
    angle: Array | None = None


def align(x: Array, regions: Regions, bins: tuple[int, int], ratio: int) -> Array:
    """[region, *bins, channel]: the mean of `ratio` by `ratio` samples in each bin, or of one for each pixel."""
    regions = lax.stop_gradient(regions)
    if not regions.image.size or not x.size:
        return jnp.zeros((regions.image.shape[0], *bins, x.shape[-1]), x.dtype)
    if ratio > 0:
        return reduce(jnp.add, (_sample(x, regions, bins, ratio, k) for k in range(ratio**2)))
    if regions.angle is not None:
        return _looped(x, regions, bins)
    rows = _weights(regions.top, regions.height, bins[0], x.shape[1]).astype(x.dtype)
    columns = _weights(regions.left, regions.width, bins[1], x.shape[2]).astype(x.dtype)
    return nonfinite_safe(_separable, x, regions.image, rows, columns)


def interpolate(x: Array, image: Array, rows: Array, columns: Array) -> Array:
    """x between its pixels, bilinearly, with zeros all around it. The coordinates broadcast against each other."""
    return reduce(
        jnp.add,
        (
            weighted((share * other)[..., None].astype(x.dtype), x.at[image, row, column].get(mode="clip"))
            for row, share in _neighbours(rows, x.shape[1])
            for column, other in _neighbours(columns, x.shape[2])
        ),
    )


def _neighbours(at: Array, size: int) -> list[tuple[Array, Array]]:
    """The pixels on both sides of each coordinate, with their shares."""
    low = jnp.floor(at)
    sides = [(low, 1 - (at - low)), (low + 1, at - low)]
    return [(jnp.clip(p, 0, size - 1).astype(jnp.int32), jnp.where((p >= 0) & (p < size), w, 0)) for p, w in sides]


def bin_size(extent: Array, bins: int) -> Array:
    """extent / bins, as a true division. By XLA's reciprocal, a bin of exactly 3 pixels could round up to 4."""
    return extent / lax.optimization_barrier(jnp.full_like(extent, bins))


def _samples_per_bin(extent: Array, bins: int, ratio: int) -> Array:
    return jnp.full_like(extent, ratio) if ratio > 0 else jnp.ceil(bin_size(extent, bins))


def _offsets(extent: Array, bins: int, samples: Array, k: Array | int) -> Array:
    """[..., bin]: how far sample `k` of each bin lies from the region's edge."""
    step = bin_size(extent, bins)[..., None]
    return jnp.arange(bins, dtype=extent.dtype) * step + (k + 0.5) * step / jnp.maximum(samples, 1)[..., None]


def _onto(at: Array, size: int) -> tuple[Array, Array]:
    """The coordinates clamped into the image, and which count: those that lie at most one pixel outside."""
    return jnp.clip(at, 0, size - 1), (at >= -1) & (at <= size)


def _sample(x: Array, regions: Regions, bins: tuple[int, int], ratio: int, k: Array | int) -> Array:
    """What the k-th sample of each bin adds to its mean."""
    image, top, left, height, width, angle = regions
    down, across = _samples_per_bin(height, bins[0], ratio), _samples_per_bin(width, bins[1], ratio)
    i, j = jnp.divmod(jnp.asarray(k, top.dtype), jnp.maximum(across, 1)[:, None])
    rows, columns = _offsets(height, bins[0], down, i)[:, :, None], _offsets(width, bins[1], across, j)[:, None]
    image, top, left, height, width, count = (v[:, None, None] for v in (*regions[:5], down * across))
    if angle is not None:
        cos, sin = jnp.cos(angle)[:, None, None], jnp.sin(angle)[:, None, None]
        dy, dx = rows - height / 2, columns - width / 2
        rows, columns = dy * cos - dx * sin + height / 2, dy * sin + dx * cos + width / 2
    (rows, near), (columns, close) = _onto(top + rows, x.shape[1]), _onto(left + columns, x.shape[2])
    share = jnp.where(near & close & (k < count), 1 / jnp.maximum(count, 1), 0)
    return weighted(share[..., None].astype(x.dtype), interpolate(x, image, rows, columns))


def _looped(x: Array, regions: Regions, bins: tuple[int, int]) -> Array:
    """The sum over as many samples as the largest region has. JAX cannot transpose such a loop by itself."""

    def sample(x: Array, k: Array, *fields: Array) -> Array:
        return _sample(x, Regions(*fields), bins, 0, k)

    def total(term: Map, shape: tuple[int, ...], x: Array, *fields: Array) -> Array:
        regions = Regions(*fields)
        most = (_samples_per_bin(regions.height, bins[0], 0) * _samples_per_bin(regions.width, bins[1], 0)).max()
        trips = jnp.where(jnp.isfinite(most), most, 1).astype(jnp.int32)
        return lax.fori_loop(jnp.int32(0), trips, lambda k, y: y + term(x, k, *fields), jnp.zeros(shape, x.dtype))

    forward = partial(total, sample, (regions.image.shape[0], *bins, x.shape[-1]))
    return linear_map(forward, partial(total, transpose(sample, x), x.shape), x, *regions)


def _separable(x: Array, image: Array, rows: Array, columns: Array) -> Array:
    """`align` for upright regions. Each is `rows @ image @ columns.T`, however many samples it takes."""

    def pooled(region: tuple[Array, Array, Array]) -> Array:
        image, rows, columns = region
        strips = jnp.tensordot(rows, x[image if x.shape[0] != 1 else 0], 1, precision=matmul_precision())
        return jnp.einsum("jw,iwc->ijc", columns, strips, precision=matmul_precision())

    each = (rows.shape[1] + (x.shape[1] if x.shape[0] != 1 else 0)) * x.shape[2] * x.shape[3]
    return in_chunks(pooled, (image, rows, columns), each)


def _weights(start: Array, extent: Array, bins: int, size: int) -> Array:
    """[region, bin, pixel]: each pixel's weight in each bin's mean, along one axis.

    Samples are over half a pixel apart, so at most six of them reach any one pixel.
    """
    pixels = jnp.arange(size, dtype=start.dtype)[:, None]
    start, extent = start[:, None], extent[:, None]
    samples = _samples_per_bin(extent, bins, 0)
    spacing = (jnp.maximum(extent / bins, 1) / jnp.maximum(samples, 1))[..., None]
    first = jnp.maximum(jnp.floor((pixels - 1 - start[..., None] - _offsets(extent, bins, samples, 0)) / spacing), 0)

    def reach(k: Array) -> Array:
        at, near = _onto(start[..., None] + _offsets(extent, bins, samples, k), size)
        return jnp.where(near & (k < samples[..., None]), jnp.maximum(1 - jnp.abs(at - pixels), 0), 0)

    return (reduce(jnp.add, (reach(first + k) for k in range(6))) / jnp.fmax(samples, 1)[..., None]).mT


def argmax(x: Array, image: Array, rows: Array, columns: Array) -> Array:
    """[region, *bins, channel]: where in its image each bin's first maximum lies, or -1 if the bin has none.

    `rows` and `columns` are [2, region, bin]: where each bin starts and stops.
    """
    (top, bottom), (left, right) = rows[:, :, :, None], columns[:, :, None]
    height, width = (bottom - top).max(initial=0), (right - left).max(initial=0)

    def visit(k: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
        row, column = top + k // width, left + k % width
        values = x.at[image[:, None, None], row, column].get(mode="clip")
        better = ((row < bottom) & (column < right))[..., None] & (values > best[0])
        return jnp.where(better, values, best[0]), jnp.where(better, (row * x.shape[2] + column)[..., None], best[1])

    shape = (*rows.shape[1:], columns.shape[2], x.shape[3])
    start = jnp.full(shape, jnp.finfo(x.dtype).min, x.dtype), jnp.full(shape, -1, jnp.int32)
    return lax.fori_loop(jnp.int32(0), height * width, visit, start)[1]


def in_chunks(function: Callable[[Any], Any], regions: Any, each: int) -> Any:
    """`vmap` over regions, of which each needs `each` elements of scratch space."""
    count = jax.tree.leaves(regions)[0].shape[0]
    if is_symbolic(count, each):
        return lax.map(function, regions)
    chunk = max(_CHUNK_ELEMENTS // max(each, 1), 8)
    return jax.vmap(function)(regions) if count <= chunk else lax.map(function, regions, batch_size=chunk)
