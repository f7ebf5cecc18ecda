"""The transpose of a convolution, as ordinary convolutions.

Pixels that lie a stride apart meet the same taps of the filter. So each such phase of the result is a convolution, at
stride 1, with those taps reversed, and no inserted zero is multiplied.
"""

import math
from collections.abc import Mapping
from itertools import product
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from c2jax.backends.cpu.kernel import Packed
from c2jax.backends.cpu.kernels.layers import Shape, convolution, run_layers
from c2jax.backends.cpu.kernels.views import View
from c2jax.backends.cpu.library import Library, floats
from c2jax.kernels.window import Window

_MOST_LAUNCHES = 256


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
    size, rank = shape[1:-1], len(window.kernel)
    if isinstance(w, View) and stacks_phases(library, window, groups, shape[-1]):
        y = _stacked(library, x, _dense(w), window, size)
        return y if bias is None else y + bias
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
    return into  # type: ignore[no-any-return]


def has_few_phases(window: Window) -> bool:
    """Whether its transpose takes few enough launches to compile quickly."""
    return _has_equal_phases(window) or math.prod(map(min, window.kernel, window.strides)) <= _MOST_LAUNCHES


def stacks_phases(library: Library, window: Window, groups: int, channels: int) -> bool:
    """Whether one convolution should give all phases as its channels: they are many, or each fills no vector."""
    count = math.prod(window.strides)
    return _has_equal_phases(window) and (count > 16 or (count > 1 and groups == 1 and 2 * channels <= library.lanes))


def taps_of_phases(kernel: int, period: int) -> list[slice]:
    return [slice(last, None, -period) for last in range(max(kernel - period, 0), kernel)]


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


def _has_equal_phases(window: Window) -> bool:
    axes = zip(window.kernel, window.strides, window.dilations, strict=True)
    return all(kernel % stride == 0 and dilation == 1 for kernel, stride, dilation in axes)


def _stacked(library: Library, x: Array, w: Array, window: Window, size: Shape) -> Array:
    """A sub-pixel convolution, whose channels are then dealt out to their pixels."""
    rank, groups, strides = len(size), len(w), window.strides
    kernel = tuple(k // stride for k, stride in zip(window.kernel, strides, strict=True))
    taps, phases = range(2, 2 * rank + 2, 2), range(3, 2 * rank + 2, 2)
    w = jnp.flip(w.reshape(*w.shape[:2], *_interleaved(kernel, strides), -1), taps)
    w = w.transpose(0, *taps, 1, *phases, -1)
    view = View.of(w, *w.shape[: rank + 2], math.prod(w.shape[rank + 2 :])).transpose(0, -1, *range(1, rank + 2))
    full = Window(kernel, (1,) * rank, (1,) * rank, tuple((k - 1, k - 1) for k in kernel))
    y = run_layers(library, x, [convolution(x.shape, view, full, groups)])
    y = y.reshape(*y.shape[:-1], groups, *strides, -1)
    y = y.transpose(0, *_interleaved(range(1, rank + 1), range(rank + 2, 2 * rank + 2)), rank + 1, -1)
    reached = [y.shape[2 * axis + 1] * stride for axis, stride in enumerate(strides)]
    crops = [(-low, n + low - whole, 0) for n, whole, (low, _) in zip(size, reached, window.pads, strict=True)]
    return lax.pad(y.reshape(len(y), *reached, -1), np.float32(0), [(0, 0, 0), *crops, (0, 0, 0)])


def _dense(view: View) -> Array:
    """A view of all of an array, as an array."""
    order = np.argsort(view.strides)[::-1]
    return jnp.transpose(view.array.reshape([view.shape[axis] for axis in order]), np.argsort(order).tolist())


def _interleaved(first: Any, second: Any) -> list[int]:
    return [n for pair in zip(first, second, strict=True) for n in pair]
