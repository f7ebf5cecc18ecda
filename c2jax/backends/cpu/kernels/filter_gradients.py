"""The gradients of a convolution's filter and bias, which are sums over the pixels of channels-last images."""

import math

import jax.numpy as jnp
from jax import Array

from c2jax.backends.cpu.kernels.layers import suits_winograd
from c2jax.backends.cpu.library import Library, floats
from c2jax.kernels.window import Window

_BOX = 192  # the pixels of one pass: a cache line of each, from both images, fits the L1 cache
_MOST_PACKED = 1 << 15  # a box's pixels times the kernel's taps
_MOST_SLICES = 64
_MOST_PARTIALS = 1 << 20  # the floats in the partial sums of all slices


def filter_gradient(library: Library, x: Array, dy: Array, window: Window, groups: int) -> Array:
    """As [*kernel, inputs per group, outputs]."""
    channels, filters = x.shape[-1], dy.shape[-1]
    shape = (*window.kernel, channels // groups, filters)
    is_depthwise = groups == channels and filters < channels * library.lanes
    if is_depthwise and filters > channels:
        x = jnp.repeat(x, filters // channels, axis=-1)
    # A vector may hold several groups whose channels in and out are the same few.
    is_depthwise |= channels == filters and channels // groups in (2, 4, 8) and channels // groups < library.lanes

    # The kernels take four axes before the channels, and treat the batch as one of them.
    ones = (1,) * (4 - len(window.kernel))
    x, dy = (each.reshape(len(each), *ones[1:], *each.shape[1:]) for each in (x, dy))
    size, strides, dilations = ones + window.kernel, ones + window.strides, ones + window.dilations
    pads = (0,) * len(ones) + tuple(low for low, _ in window.pads)
    output = dy.shape[:-1]
    box = _box(output, size, strides, dilations)
    boxes = math.prod(-(-n // extent) for n, extent in zip(output, box, strict=True))
    name = "depthwise_filter_gradient" if is_depthwise else "filter_gradient"
    tiles = math.prod(output[:2]) * -(-output[2] // 4) * -(-output[3] // 4)
    pays = min(channels, filters) >= 16 * groups and tiles >= 8 and math.prod(output) >= 8 * tiles
    if pays and suits_winograd(window.kernel, window.strides, window.dilations) and not any(map(any, window.pads[:-2])):
        name = "winograd_filter_gradient"
    (dw,) = library.launch(
        name,
        [floats(*shape)],
        x=x,
        dy=dy,
        groups=groups,
        size=size,
        strides=strides,
        dilations=dilations,
        pads=pads,
        box=box,
        slices=_slices(boxes // 2, math.prod(shape)),
        tile_slices=_slices(tiles // 128, math.prod(shape)),
    )
    return dw


def has_few_taps(window: Window) -> bool:
    return math.prod(window.kernel) <= _MOST_PACKED


def bias_gradient(library: Library, dy: Array) -> Array:
    channels = dy.shape[-1]
    slices = _slices(dy.size // max(16 * channels, 1 << 14), channels)
    return library.launch("bias_gradient", [floats(channels)], dy=dy, slices=slices)[0]


def _slices(most: int, size: int) -> int:
    """Into how many partial sums of this size to cut the pixels. The thread count has no say, so it changes no result.

    A power of two divides evenly among the usual numbers of threads.
    """
    return 1 << max(min(most, _MOST_SLICES, _MOST_PARTIALS // size), 1).bit_length() - 1


def _box(
    output: tuple[int, ...], kernel: tuple[int, ...], strides: tuple[int, ...], dilations: tuple[int, ...]
) -> tuple[int, ...]:
    """The extents of the blocks of output pixels. Boxes overlap in the input, so cut where that adds the least."""
    box, most = list(output), min(_BOX, _MOST_PACKED // math.prod(kernel))

    def cut(axis: int) -> int:
        parts = -(-output[axis] // (box[axis] * 4 // 5))
        return -(-output[axis] // parts)

    def overhead(axis: int, extent: int) -> float:
        halo = max((kernel[axis] - 1) * dilations[axis] + 1 - strides[axis], 0) / strides[axis]
        return 1 + (halo + 4 * (axis == 3)) / extent  # short rows defeat the prefetcher too

    while math.prod(box) > most:
        axis = min((i for i in range(4) if box[i] > 1), key=lambda i: overhead(i, cut(i)) / overhead(i, box[i]))
        box[axis] = cut(axis)
    return tuple(box)
