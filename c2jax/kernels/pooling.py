"""Pooling, one axis after another. On a CPU, strided slices are several times as fast as `reduce_window`."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from c2jax.kernels import names
from c2jax.kernels.symbolic import is_symbolic
from c2jax.kernels.target import on_cpu
from c2jax.kernels.ties import extreme, materialized, share, tangent_among
from c2jax.kernels.window import Window, taps


def sum_pool(x: Array, window: Window, axes: Sequence[int]) -> Array:
    x = _pad(x, 0, window, axes)
    for axis, kernel, stride in zip(axes, window.kernel, window.strides, strict=True):
        x = _sum_along(x, axis, kernel, stride)
    return x


def max_pool(x: Array, window: Window, axes: Sequence[int], whole: bool = False) -> Array:
    """Equal maxima share the gradient equally. With `whole`, each gets all of it."""
    return (_max_pool if whole else _sharing_max_pool)(x, window, tuple(axes))


def _max_pool(x: Array, window: Window, axes: Sequence[int]) -> Array:
    x = _pad(x, float(jnp.finfo(x.dtype).min), window, axes)
    for axis, kernel, stride in zip(axes, window.kernel, window.strides, strict=True):
        if kernel == x.shape[axis]:
            x = jnp.expand_dims(extreme(x, (axis,), largest=True, whole=True), axis)
        else:
            x = _max_along(x, axis, kernel, stride)
    return x


_sharing_max_pool = jax.custom_jvp(_max_pool, nondiff_argnums=(1, 2))


@_sharing_max_pool.defjvp
def _sharing_jvp(window: Window, axes: Sequence[int], xs: tuple[Array], dxs: tuple[Array]) -> tuple[Array, Array]:
    """`total` sums over the winners of each window, so given ones it counts them, which float16 could not."""
    x, dx = (each.astype(jnp.promote_types(each.dtype, jnp.float32)) for each in (*xs, *dxs))
    _, total = jax.linearize(lambda x: _max_pool(x, window, axes), x)
    change = total(dx) * share(total(jnp.ones_like(x)), x.dtype)
    y = _sharing_max_pool(xs[0], window, axes)  # so that a second derivative shares too
    return y, change.astype(y.dtype)


def _pad(x: Array, value: float, window: Window, axes: Sequence[int]) -> Array:
    pads = dict(zip(axes, window.pads, strict=True))
    config = [(*pads.get(axis, (0, 0)), 0) for axis in range(x.ndim)]
    return lax.pad(x, jnp.asarray(value, x.dtype), config) if any(map(any, window.pads)) else x


def _slide(combine: Callable[..., Array], neutral: float, x: Array, axis: int, kernel: int, stride: int) -> Array:
    if on_cpu() and not is_symbolic(x.shape[axis]):
        with names.kernel("strided_slices"):
            return reduce(combine, taps(x, axis, kernel, stride))
    sizes, strides = ([n if i == axis else 1 for i in range(x.ndim)] for n in (kernel, stride))
    with names.kernel("reduce_window"):
        return lax.reduce_window(x, np.array(neutral, x.dtype), combine, sizes, strides, "VALID")


def _sum_along(x: Array, axis: int, kernel: int, stride: int) -> Array:
    return x.sum(axis, keepdims=True) if kernel == x.shape[axis] else _slide(lax.add, 0, x, axis, kernel, stride)


@partial(jax.custom_jvp, nondiff_argnums=(1, 2, 3))
def _max_along(x: Array, axis: int, kernel: int, stride: int) -> Array:
    return _slide(lax.max, -math.inf, x, axis, kernel, stride)


@_max_along.defjvp
def _max_along_jvp(axis: int, kernel: int, stride: int, xs: tuple[Array], dxs: tuple[Array]) -> tuple[Array, Array]:
    (x,), (dx,) = materialized(xs), dxs
    y = _max_along(x, axis, kernel, stride)
    return y, tangent_among(y, list(taps(x, axis, kernel, stride)), list(taps(dx, axis, kernel, stride)), whole=True)
