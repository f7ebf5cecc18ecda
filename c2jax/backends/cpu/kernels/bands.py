"""Which layers run together, a band of rows at a time. That spares the trips to memory between them."""

import math
from collections.abc import Sequence
from itertools import pairwise

from jax import Array

from c2jax.backends.cpu.kernels.layers import Layer, Method, run_layers
from c2jax.backends.cpu.kernels.views import View
from c2jax.backends.cpu.library import Library, threads

# In floats, for a level 2 cache of 512 KiB. Processors with AVX-512 have twice that or more, and room for more rows.
_BUFFERS, _FILTERS = 48 * 1024, 128 * 1024
# How many multiplications take as long as a float's copy in the cache, its trip to memory and back, and a launch.
_MOVE, _STORE, _LAUNCH = 6, 12, 400_000
_ALONE = Method.WINOGRAD, Method.BFLOAT16, Method.SMALL_GROUPS
_LONGEST = 8  # layers
_LEAST_PIXELS = 24  # in a band, to repay the reading of a filter


def run_chain(library: Library, x: Array, layers: Sequence[Layer], into: View | None = None) -> Array:
    """As `run_layers`, for any layers of which each feeds the next. FC may flatten what it is fed."""
    room = _BUFFERS * (2 if library.lanes >= 16 else 1)
    groups = _grouped(layers, room)
    for group in groups:
        band = _band(group, room) if group[1:] else 0
        x = run_layers(library, x.reshape(group[0].shape), group, into if group is groups[-1] else None, band)
    return x


def _grouped(layers: Sequence[Layer], room: int) -> list[Sequence[Layer]]:
    """The division that wastes least."""
    best: list[tuple[float, list[Sequence[Layer]]]] = [(0, [])]  # for the first so many layers
    for end in range(1, len(layers) + 1):
        starts = range(max(0, end - _LONGEST), end)
        choices = [(best[i][0] + _waste(layers[i:end], room), [*best[i][1], layers[i:end]]) for i in starts]
        best.append(min(choices, key=lambda choice: choice[0]))
    return best[-1][1]


def _waste(layers: Sequence[Layer], room: int) -> float:
    """What it takes to run these layers together, beside their own work, counted in multiplications."""
    stored = _LAUNCH + _STORE * math.prod(layers[-1].output_shape)
    if len(layers) == 1:
        return stored
    if not (band := _band(layers, room)):
        return math.inf
    # Where two threads meet inside an image, both compute the rows that overlap.
    meetings = threads() - math.gcd(layers[0].shape[0], threads())
    repeated = (meetings + 0.5) * _work(layers, 0)
    moved = _buffers(layers, 0) * math.prod(layers[-1].output_shape[:2]) / band  # from the end of a buffer to its start
    return stored + repeated + _MOVE * moved


def _band(layers: Sequence[Layer], room: int) -> int:
    """The output rows in a band with about `room` floats of buffers, or 0 if these layers should not run together."""
    if any(len(layer.shape) != 4 or layer.method in _ALONE for layer in layers):
        return 0
    batch, height, width, _ = layers[-1].output_shape
    filters = sum(math.prod(layer.filter.shape) for layer in layers if layer.filter)
    least = min(height, math.ceil(_LEAST_PIXELS / width * (2 if filters > _BUFFERS else 1)))
    band = max(least, min(height, batch * height // (4 * threads())))
    while band > least and _buffers(layers, band) > room:
        band -= 1
    fits = filters <= _FILTERS and _buffers(layers, band) <= 2 * room
    return band if fits and batch * height >= band * threads() else 0


def _rows(layers: Sequence[Layer], rows: int) -> list[tuple[Layer, int]]:
    """Each layer but the last, with how many of its output rows it takes to make so many of the last's."""
    found = []
    for reader, layer in pairwise(reversed(layers)):
        window = reader.window
        rows = (rows - 1) * window.strides[0] + (window.kernel[0] - 1) * window.dilations[0] + 1
        found.append((layer, max(rows, 0)))
    return found


def _buffers(layers: Sequence[Layer], band: int) -> int:
    """The floats between the layers."""
    shapes = [(layer.output_shape, rows) for layer, rows in _rows(layers, band)]
    return sum(min(rows, height) * width * channels for (_, height, width, channels), rows in shapes)


def _work(layers: Sequence[Layer], band: int) -> int:
    """The multiplications or comparisons."""
    return sum(
        rows
        * math.prod((*layer.output_shape[2:], *layer.window.kernel))
        * (layer.shape[-1] // layer.groups if layer.filter else 1)
        for layer, rows in [*_rows(layers, band), (layers[-1], band)]
    )
