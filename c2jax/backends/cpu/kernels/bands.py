"""Which layers run together, a band of rows at a time. That spares the trips to memory between them."""

import math
from collections.abc import Sequence

from jax import Array

from c2jax.backends.cpu.kernels.layers import Layer, Method, run_layers
from c2jax.backends.cpu.kernels.views import View
from c2jax.backends.cpu.library import Library, threads

# In floats, for a level 2 cache of 512 KiB.
_BUFFERS, _FILTERS, _CACHED = 48 * 1024, 96 * 1024, 64 * 1024
_LEAST_PIXELS = 24  # in a band, to repay the reading of a filter


def run_chain(library: Library, x: Array, layers: Sequence[Layer], into: View | None = None) -> Array:
    """As `run_layers`, for any layers of which each feeds the next."""
    while layers:
        count = 1
        while count < len(layers) and _band(layers[: count + 1]):
            count += 1
        group, layers = layers[:count], layers[count:]
        x = run_layers(library, x, group, None if layers else into, _band(group) if count > 1 else 0)
    return x


def _band(layers: Sequence[Layer]) -> int:
    """The output rows in a band, or 0 if the last of these layers should not join the others."""
    if any(len(layer.shape) != 4 or layer.method == Method.WINOGRAD for layer in layers):
        return 0
    filters = sum(math.prod(layer.filter.shape) for layer in layers if layer.filter)
    if filters > _FILTERS or math.prod(layers[-1].shape) < _CACHED * threads():
        return 0
    batch, height, width, _ = layers[-1].output_shape
    least = math.ceil(_LEAST_PIXELS / width)
    band = max(least, min(height, batch * height // (4 * threads())))
    while band > least and _buffers(layers, band) > _BUFFERS:
        band -= 1
    # Where two threads meet, both compute the rows that overlap.
    share = math.ceil(batch * height / threads())
    overlap = 2 * _buffers(layers, math.ceil(height / 2)) / _buffers(layers, height) - 1
    fits = _buffers(layers, band) <= 2 * _BUFFERS and share >= band and overlap * height <= share / 4
    return band if fits else 0


def _buffers(layers: Sequence[Layer], rows: int) -> int:
    """The floats between the layers, for so many rows of the last."""
    total = 0
    for layer in layers[:0:-1]:
        window, (_, height, width, channels) = layer.window, layer.shape
        rows = min(height, (rows - 1) * window.strides[0] + (window.kernel[0] - 1) * window.dilations[0] + 1)
        total += rows * width * channels
    return total
