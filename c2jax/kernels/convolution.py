"""Convolution of channels-last images with filters laid out as [*kernel, inputs per group, outputs]."""

import math
from dataclasses import replace
from functools import reduce

import jax.numpy as jnp
from jax import Array, lax

from c2jax.kernels.names import kernel
from c2jax.kernels.precision import downcast, matmul_precision
from c2jax.kernels.symbolic import is_symbolic
from c2jax.kernels.target import TARGET, on_cpu
from c2jax.kernels.window import Window, taps

_MOST_TAPS = 49


def convolve(x: Array, w: Array, window: Window, groups: int = 1) -> Array:
    """The fastest form that was measured for this kind of filter.

    Winograd's is not among them: it spreads a NaN, or the rounding error of one huge value, over a whole tile.
    """
    if not on_cpu() or TARGET.get().eager:  # cuDNN knows best, and one primitive is the quickest to trace
        return direct(x, w, window, groups)
    if is_symbolic(*x.shape[1:]):  # JAX could not tell that the slices below are in bounds
        return direct(x, w, window, groups)
    if groups == 1 and math.prod(window.kernel) == 1:
        return pointwise(x, w, window)
    if groups == x.shape[-1] == w.shape[-1] > 1 and math.prod(window.kernel) <= _MOST_TAPS:
        return depthwise(x, w, window)
    return direct(x, w, window, groups)


@kernel("direct")
def direct(x: Array, w: Array, window: Window, groups: int = 1, lhs_dilation: tuple[int, ...] | None = None) -> Array:
    """XLA's own convolution. `lhs_dilation` puts zeros between pixels, for a transposed convolution."""
    spatial = tuple(range(1, x.ndim - 1))
    lhs_dilation = lhs_dilation or (1,) * len(spatial)
    image, weights = (0, x.ndim - 1, *spatial), (x.ndim - 1, x.ndim - 2, *range(x.ndim - 2))
    if groups > 1 and max(lhs_dilation) > 1 and not on_cpu():
        x, lhs_dilation = _dilated(x, lhs_dilation), (1,) * len(spatial)
    # XLA's simplifier can crash on an axis that is dilated and has no padding, so such an axis gets an
    # extra result. A strided convolution's gradient has such an axis if the padding is all but one of the kernel.
    extra = [int(step > 1 and pad == (0, 0)) for step, pad in zip(lhs_dilation, window.pads, strict=True)]
    axes = zip(window.kernel, window.strides, window.pads, strict=True)
    may_crash = any(stride > 1 and low == kernel - 1 > 0 for kernel, stride, (low, _) in axes)
    if may_crash or any(is_symbolic(*pad) for pad in window.pads):
        x, window = _padded(x, window), replace(window, pads=((0, 0),) * len(spatial))
    y = lax.conv_general_dilated(
        downcast(x),
        downcast(w),
        window.strides,
        [(low, high + more) for (low, high), more in zip(window.pads, extra, strict=True)],
        lhs_dilation=lhs_dilation,
        rhs_dilation=window.dilations,
        dimension_numbers=lax.ConvDimensionNumbers(image, weights, image),
        feature_group_count=groups,
        precision=matmul_precision(),
    )
    return y[:, *(slice(-more or None) for more in extra)].astype(x.dtype)


@kernel("pointwise")
def pointwise(x: Array, w: Array, window: Window) -> Array:
    """A 1x1 convolution is a matrix product."""
    (x,) = patches(x, window)
    pixels = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    y = jnp.matmul(downcast(pixels), downcast(w).reshape(w.shape[-2:]), precision=matmul_precision())
    return y.astype(x.dtype).reshape(*x.shape[:-1], w.shape[-1])


@kernel("depthwise")
def depthwise(x: Array, w: Array, window: Window) -> Array:
    """Shifted multiply-adds: without oneDNN, XLA's grouped convolution is 25 times slower."""
    weights = w.reshape(-1, w.shape[-1])
    return reduce(jnp.add, (patch * weights[i] for i, patch in enumerate(patches(x, window))))


def patches(x: Array, window: Window, padding: float = 0) -> list[Array]:
    """The input under each position of the kernel, in row-major order."""
    found = [_padded(x, window, padding)]
    for axis, sliding in enumerate(zip(window.kernel, window.strides, window.dilations, strict=True), 1):
        found = [tap for patch in found for tap in taps(patch, axis, *sliding)]
    return found


def _padded(x: Array, window: Window, padding: float = 0) -> Array:
    if not any(map(any, window.pads)):
        return x
    return lax.pad(x, jnp.array(padding, x.dtype), [(0, 0, 0), *((*pad, 0) for pad in window.pads), (0, 0, 0)])


def _dilated(x: Array, steps: tuple[int, ...]) -> Array:
    """Zeros between the pixels, where XLA cannot fold them into the convolution.

    It would hand the gradient of a grouped filter to cuDNN as that of an image, which cuDNN refuses.
    """
    gaps = [(0, 0, 0), *((0, 0, step - 1) for step in steps), (0, 0, 0)]
    return lax.optimization_barrier(lax.pad(x, jnp.zeros((), x.dtype), gaps))
