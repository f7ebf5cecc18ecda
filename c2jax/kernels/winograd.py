"""Winograd's F(4x4, 3x3) convolution: 36 multiplications for each 4x4 tile of output, in place of 144.

On a CPU it is up to twice as fast as oneDNN's direct kernel. Its rounding error is about 1e-5 of the largest
value in a tile, and a NaN or an infinity spreads over its tile.
"""

from collections.abc import Sequence
from functools import reduce

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from c2jax.kernels.precision import matmul_precision
from c2jax.kernels.window import Window, taps

# Polynomial evaluation and interpolation at 0, 1, -1, 2, -2 and infinity.
_POINTS = np.array([0, 1, -1, 2, -2])
_FILTER = np.vstack([np.vander(_POINTS, 3, increasing=True) / np.c_[[4, -6, -6, 24, 24]], [0, 0, 1]])
_OUTPUT = np.vstack([np.vander(_POINTS, 4, increasing=True), [0, 0, 0, 1]]).T
_INPUT = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)


def suits_filter(w: np.ndarray) -> bool:
    """With few channels the transforms cost more than they save; with many, the larger filter does."""
    return w.dtype == np.float32 and w.shape[:2] == (3, 3) and min(w.shape[2:]) >= 16 and w[0, 0].size <= 256 * 256


def suits_image(x: Array, window: Window) -> bool:
    """Small images waste most of their tiles, and the transforms of large ones fall out of the cache."""
    plain = window.strides == window.dilations == (1, 1) and min(map(min, window.pads)) >= 0
    return plain and min(x.shape[1:3]) >= 12 and 0 < x.size <= 2**20


def transform_filter(w: np.ndarray) -> np.ndarray:
    """[3, 3, inputs, outputs] to [36, inputs, outputs], columns first as the image tiles are."""
    flat = w.swapaxes(0, 1).reshape(9, -1)
    return (np.kron(_FILTER, _FILTER).astype(w.dtype) @ flat).reshape(36, *w.shape[2:])


def winograd(x: Array, transformed: Array, window: Window) -> Array:
    height, width = window.output_size(x.shape[1:3])
    (top, bottom), (left, right) = window.pads
    x = lax.optimization_barrier(jnp.pad(x, [(0, 0), (top, bottom + -height % 4), (left, right + -width % 4), (0, 0)]))
    x = _mix(_INPUT, list(taps(x, 1, 6, 4)), 0)
    x = _mix(_INPUT, list(taps(x, 3, 6, 4)), 0)  # [column in tile, row in tile, image, tile row, tile column, channel]
    y = jnp.matmul(x.reshape(36, -1, x.shape[-1]), transformed, precision=matmul_precision())
    y = lax.optimization_barrier(y).reshape(*x.shape[:-1], -1)
    y = _mix(_OUTPUT, list(y), 4)
    y = _mix(_OUTPUT, list(y), 2, last=True)  # [image, tile row, row in tile, tile column, column in tile, channel]
    return y.reshape(len(y), 4 * y.shape[1], 4 * y.shape[3], -1)[:, :height, :width]


def _mix(matrix: np.ndarray, parts: Sequence[Array], axis: int, last: bool = False) -> Array:
    """`matrix @ parts`, stacked along a new `axis`. The barrier keeps XLA from redoing it for each reader."""
    columns = matrix.T.astype(parts[0].dtype).reshape(len(parts), -1, *[1] * (parts[0].ndim - axis))
    mixed = reduce(jnp.add, (jnp.expand_dims(part, axis) * column for part, column in zip(parts, columns, strict=True)))
    return mixed if last else lax.optimization_barrier(mixed)
