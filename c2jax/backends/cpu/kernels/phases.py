"""The transpose of a convolution, as ordinary convolutions.

Pixels that lie a stride apart meet the same taps of the filter. So each such phase of the result is a convolution, at
stride 1, with those taps reversed, and no inserted zero is multiplied.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from c2jax.backends.cpu.kernels.layers import Shape, convolution, fits, run_layers, suits_winograd
from c2jax.backends.cpu.kernels.views import View
from c2jax.backends.cpu.library import Library, floats
from c2jax.backends.cpu.packed import Packed
from c2jax.kernels.window import Window

_MANY_PHASES, _MOST_LAUNCHES, _MOST_OVERLAP = 16, 256, 16


class _Phase(NamedTuple):
    """Along one axis."""

    pixels: slice
    taps: slice
    dilation: int
    pads: tuple[int, int]


def transposed_convolution(
    library: Library,
    x: Array,
    w: View | Mapping[Shape, Packed],
    window: Window,
    groups: int,
    shape: Shape,
    bias: Array | None = None,
) -> Array:
    """The transpose of the convolution that takes channels-last images of this shape to those like `x`.

    `w` is that one's filter, as [groups, outputs per group, *kernel, inputs per group]. Or else it holds each phase's
    own filter, by the first of its taps.
    """
    if isinstance(w, View) and (
        goes_by_rows(library, window, groups, shape[-1]) or _rows_pay(library, x, window, groups, shape)
    ):
        return _by_rows(library, x, _dense(w), window, shape, bias)
    return _by_phases(library, x, w, window, groups, shape, bias)


def has_few_phases(window: Window) -> bool:
    """Whether its transpose takes few enough launches to compile quickly, and the kernels take their windows."""
    launched = window.kernel[:-1] if _rows_fit(window) else window.kernel
    axes = zip(window.kernel, window.strides, window.dilations, window.pads, strict=True)
    reaches = [(k - 1) * dilation + stride + sum(map(abs, pads)) for k, stride, dilation, pads in axes]
    widest = replace(window, pads=tuple((reach, reach) for reach in reaches))
    return math.prod(map(min, launched, window.strides)) <= _MOST_LAUNCHES and fits(widest)


def _rows_fit(window: Window) -> bool:
    """By rows, a pixel is stored once for each window that covers it."""
    return window.kernel[-1] <= _MOST_OVERLAP * window.strides[-1]


def goes_by_rows(library: Library, window: Window, groups: int, channels: int) -> bool:
    """Whether the phases are many, or the channels of the result would leave most of a vector empty, as a stem's do."""
    is_narrow = groups == 1 and 2 * channels <= library.lanes and window.kernel[-1] > 1
    return _rows_fit(window) and (is_narrow or math.prod(map(min, window.kernel, window.strides)) > _MANY_PHASES)


def _rows_pay(library: Library, x: Array, window: Window, groups: int, shape: Shape) -> bool:
    """Whether rows spare many products, with padding or in empty lanes. Adding a window costs as much as 64 of them."""
    if groups > 1 or not _rows_fit(window) or suits_winograd(window.kernel, window.strides, window.dilations):
        return False
    (width, channels), taps, lanes = shape[-2:], window.kernel[-1], library.lanes
    depth = x.shape[-1] * math.prod(window.kernel[:-1]) / math.prod(window.strides[:-1])
    by_rows = x.shape[-2] * math.ceil(taps * channels / lanes) * (1 + 64 / depth)
    return by_rows < 0.8 * width * taps / window.strides[-1] * math.ceil(channels / lanes)


def taps_of_phases(kernel: int, period: int) -> list[slice]:
    return [slice(last, None, -period) for last in range(max(kernel - period, 0), kernel)]


def _by_phases(
    library: Library,
    x: Array,
    w: View | Mapping[Shape, Packed],
    window: Window,
    groups: int,
    shape: Shape,
    bias: Array | None,
) -> Array:
    size, rank = shape[1:-1], len(window.kernel)
    axes = zip(size, x.shape[1:-1], window.kernel, window.strides, window.dilations, window.pads, strict=True)
    phases = [_phases(*axis) for axis in axes]
    into: Any = floats(*shape)
    if any(len(found) < min(n, stride) for found, n, stride in zip(phases, size, window.strides, strict=True)):
        into = jnp.broadcast_to(np.float32(0) if bias is None else bias, shape)  # for the pixels that meet no tap
    for phase in product(*phases):
        pixels, taps, dilations, pads = zip(*phase, strict=True)
        kernel = tuple(len(range(n)[each]) for n, each in zip(window.kernel, taps, strict=True))
        part: View | Packed
        if isinstance(w, View):
            part = w.transpose(0, rank + 2, *range(2, rank + 2), 1)[:, :, *taps, :]
        else:
            part = w[tuple(each.start for each in taps)]
        layer = convolution(x.shape, part, Window(kernel, (1,) * rank, dilations, pads), groups, bias=bias)
        into = run_layers(library, x, [layer], View.of(into)[:, *pixels, :])
    return into


def _phases(size: int, windows: int, kernel: int, stride: int, dilation: int, pads: tuple[int, int]) -> list[_Phase]:
    """Those that meet a tap."""
    common, found = math.gcd(stride, dilation), []
    period, gap = stride // common, dilation // common
    for taps in taps_of_phases(kernel, period):
        low, first = divmod(taps.start * dilation - pads[0], stride)
        if count := len(range(first, size, stride)):
            high = count + taps.start // period * gap - windows - low
            found.append(_Phase(slice(first, None, stride), taps, gap, (low, high)))
    return found


def _by_rows(library: Library, x: Array, w: Array, window: Window, shape: Shape, bias: Array | None) -> Array:
    """The taps of a row of the filter count as channels, so the last axis has one phase. Then the windows are added."""
    groups, taps = len(w), window.kernel[-1]
    w = w.reshape(*w.shape[:-2], 1, -1)
    w = jnp.pad(w, [*[(0, 0)] * (w.ndim - 1), (0, -w.shape[-1] % library.lanes)])
    kernel, strides, dilations = ((*each[:-1], 1) for each in (window.kernel, window.strides, window.dilations))
    upright = Window(kernel, strides, dilations, (*window.pads[:-1], (0, 0)))
    windows = _by_phases(
        library, x, View.of(w), upright, groups, (*shape[:-2], x.shape[-2], groups * w.shape[-1]), None
    )
    (y,) = library.launch(
        "overlap_add",
        [floats(*shape)],
        windows=windows.reshape(-1, x.shape[-2], groups, w.shape[-1]),
        bias=bias,
        taps=taps,
        stride=window.strides[-1],
        dilation=window.dilations[-1],
        pad=window.pads[-1][0],
    )
    return y


def _dense(view: View) -> Array:
    """A view of all of an array, as an array."""
    order = np.argsort(view.strides)[::-1]
    return jnp.transpose(view.array.reshape([view.shape[axis] for axis in order]), np.argsort(order).tolist())
