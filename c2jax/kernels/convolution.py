"""Convolution of channels-last images with filters laid out as [*kernel, inputs per group, outputs]."""

import math
from functools import reduce

import jax.numpy as jnp
from jax import Array, lax

from c2jax.kernels import winograd
from c2jax.kernels.precision import matmul_precision
from c2jax.kernels.window import Window, taps

_MOST_TAPS = 49


def convolve(x: Array, w: Array, window: Window, groups: int = 1, transformed: Array | None = None) -> Array:
    """The fastest form that was measured for this kind of filter. `transformed` is `w` prepared for Winograd."""
    if transformed is not None and winograd.suits_image(x, window):
        return winograd.winograd(x, transformed, window)
    if groups == 1 and math.prod(window.kernel) == 1:
        return pointwise(x, w, window)
    if groups == x.shape[-1] == w.shape[-1] > 1 and math.prod(window.kernel) <= _MOST_TAPS:
        return depthwise(x, w, window)
    return direct(x, w, window, groups)


def direct(x: Array, w: Array, window: Window, groups: int = 1, spread: tuple[int, ...] | None = None) -> Array:
    """XLA's own convolution. `spread` puts zeros between the pixels, as a transposed convolution needs."""
    spatial = tuple(range(1, x.ndim - 1))
    image, weights = (0, x.ndim - 1, *spatial), (x.ndim - 1, x.ndim - 2, *range(x.ndim - 2))
    return lax.conv_general_dilated(
        x,
        w,
        window.strides,
        window.pads,
        lhs_dilation=spread,
        rhs_dilation=window.dilations,
        dimension_numbers=lax.ConvDimensionNumbers(image, weights, image),
        feature_group_count=groups,
        precision=matmul_precision(),
    )


def pointwise(x: Array, w: Array, window: Window) -> Array:
    """A 1x1 convolution is a matrix product."""
    (x,) = _patches(x, window)
    y = jnp.matmul(
        x.reshape(math.prod(x.shape[:-1]), x.shape[-1]), w.reshape(w.shape[-2:]), precision=matmul_precision()
    )
    return y.reshape(*x.shape[:-1], w.shape[-1])


def depthwise(x: Array, w: Array, window: Window) -> Array:
    """Shifted multiply-adds: without oneDNN, XLA's grouped convolution is 25 times slower."""
    weights = w.reshape(-1, w.shape[-1])
    return reduce(jnp.add, (patch * weights[i] for i, patch in enumerate(_patches(x, window))))


def _patches(x: Array, window: Window) -> list[Array]:
    """What each position of the kernel meets, in row-major order."""
    if any(map(any, window.pads)):
        x = lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0), *((*pad, 0) for pad in window.pads), (0, 0, 0)])
    patches = [x]
    for axis, sliding in enumerate(zip(window.kernel, window.strides, window.dilations, strict=True), 1):
        patches = [tap for patch in patches for tap in taps(patch, axis, *sliding)]
    return patches
