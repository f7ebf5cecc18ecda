"""Exact int32 sums of products of quantized tensors, each counted from its zero point.

XLA's integer convolution is up to 60 times slower than its float one, so matrix products run in float32. That
holds every integer up to 2**24, and a sum of `n` products no larger than `bound` is exact in any order while
`n * bound <= 2**24`. Longer sums are cut into such runs, which are added in int32. No library convolution is
called, because it might choose Winograd or an FFT, and those round.

Weights stay uint8 and are widened in each call, in the layout they have.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import max_dim
from jax.typing import DTypeLike

from c2jax.kernels.convolution import depthwise, patches
from c2jax.kernels.names import kernel
from c2jax.kernels.target import on_cpu
from c2jax.kernels.window import Window
from c2jax.values import Int8Tensor

_EXACT = 2**24


@kernel("int8_as_float32")
def matmul(x: Int8Tensor, w: Int8Tensor) -> Array:
    """`x @ w.mT`. A factor has 8 bits and a sign, so it loses nothing even where JAX rounds it to bfloat16."""
    bound = math.prod(max(int(each.zero_point), 255 - int(each.zero_point)) for each in (x, w))
    runs = max(math.ceil(x.shape[-1] / (_EXACT // bound)), 1)
    pairs = zip(*(jnp.array_split(_centred(each, jnp.float32), runs, -1) for each in (x, w)), strict=True)
    precision = None if on_cpu() else lax.Precision.HIGHEST
    sums = (jnp.einsum("...mk,...nk->...mn", *pair, precision=precision) for pair in pairs)
    return reduce(jnp.add, (each.astype(jnp.int32) for each in sums))


def convolve(x: Int8Tensor, w: Int8Tensor, window: Window, groups: int = 1) -> Array:
    """Convolve channels-last images with filters laid out as [outputs, *kernel, inputs per group]."""
    shape, outputs, inputs = (x.shape[0], *window.output_size(x.shape[1:-1])), w.shape[0], w.shape[-1]
    x, window = _padded(x, window), replace(window, pads=((0, 0),) * len(window.pads))
    if groups == x.shape[-1] == outputs > 1:
        filters = _barrier(jnp.moveaxis(_centred(w, jnp.int32), 0, -1))
        with kernel("int8_as_int32"):
            return depthwise(_centred(x, jnp.int32), filters, window)
    rows = jnp.concatenate([each.reshape(math.prod(shape), groups, inputs) for each in patches(x.data, window)], -1)
    filters = w.data.reshape(groups, outputs // groups, rows.shape[-1])
    if groups == 1:
        return matmul(replace(x, data=rows[:, 0]), replace(w, data=filters[0])).reshape(*shape, outputs)
    by_group = matmul(replace(x, data=rows.swapaxes(0, 1)), replace(w, data=filters))
    return by_group.swapaxes(0, 1).reshape(*shape, outputs)


@kernel("by_phase")
def convolve_transposed(x: Int8Tensor, w: Int8Tensor, window: Window, extra: tuple[int, ...]) -> Array:
    """For filters laid out as [inputs, height, width, outputs]. `extra` rows and columns go at the far edges."""
    return by_phase(partial(convolve, x, phase_filters(w, window.strides)), x.shape[1:-1], window, extra)


def phase_filters(w: Int8Tensor, strides: tuple[int, ...]) -> Int8Tensor:
    """A transposed convolution's filters as a plain one's, with a set of outputs for each phase.

    Output pixels that lie a whole stride apart use the same weights, so each such phase is a plain convolution.
    """
    (down, across), (inputs, height, width, outputs) = strides, w.shape
    edges = [(0, 0), (0, -height % down), (0, -width % across), (0, 0)]
    whole = w.data.__array_namespace__().pad(w.data, edges, constant_values=np.uint8(w.zero_point))
    filters = whole.reshape(inputs, whole.shape[1] // down, down, whole.shape[2] // across, across, outputs)
    filters = filters[:, ::-1, :, ::-1].transpose(2, 4, 5, 1, 3, 0)
    return replace(w, data=filters.reshape(down * across * outputs, *filters.shape[3:]))


def by_phase(
    convolve: Callable[[Window], Array], size: tuple[int, ...], window: Window, extra: tuple[int, ...]
) -> Array:
    """A transposed convolution of images of this size, given a function that convolves them with `phase_filters`."""
    taps, pads, edges = [], [], []
    for n, k, stride, (low, high), more in zip(size, window.kernel, window.strides, window.pads, extra, strict=True):
        end = (n - 1) * stride + k + more - high
        steps = max_dim(-(-end // stride), 1)
        taps.append(math.ceil(k / stride))
        pads.append((taps[-1] - 1, steps - n))
        edges.append((-low, end - steps * stride, 0))
    phases = convolve(Window(tuple(taps), (1, 1), (1, 1), tuple(pads)))
    (images, height, width, channels), (down, across) = phases.shape, window.strides
    y = phases.reshape(images, height, width, down, channels // down).swapaxes(2, 3)
    y = y.reshape(images, height * down, width * across, channels // (down * across))
    return lax.pad(y, y.dtype.type(0), [(0, 0, 0), *edges, (0, 0, 0)])


def _centred(x: Int8Tensor, dtype: DTypeLike) -> Array:
    return jnp.asarray(x.data).astype(dtype) - int(x.zero_point)


def _padded(x: Int8Tensor, window: Window) -> Int8Tensor:
    """x padded with its zero point. The barriers stop XLA from requantizing the previous layer for every tap."""
    data = _barrier(x.data)
    if any(map(any, window.pads)):
        edges = [(0, 0, 0), *((*pad, 0) for pad in window.pads), (0, 0, 0)]
        data = _barrier(lax.pad(data, jnp.uint8(x.zero_point), edges))
    return replace(x, data=data)


def _barrier(x: Array) -> Array:
    return lax.optimization_barrier(x) if on_cpu() else x
