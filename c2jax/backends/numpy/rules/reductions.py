"""Primitives that combine or order the elements along some axes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy import ndarray

from c2jax.backends.numpy.rules.elementwise import is_inexact, ordinals
from c2jax.backends.numpy.rules.shapes import Shape, pad
from c2jax.backends.numpy.rules.table import RULES, Rule, rule

_SHORT_SUM = 512  # terms. NumPy adds rows one after another, so a longer sum needs more bits to be as good as XLA's


def _identity(function: np.ufunc, dtype: np.dtype) -> Any:
    if function not in (np.maximum, np.minimum):
        return np.array(function.identity).astype(dtype)
    if dtype.kind in "iu":
        return jnp.iinfo(dtype).min if function is np.maximum else jnp.iinfo(dtype).max
    return function is np.minimum if dtype.kind == "b" else -np.inf if function is np.maximum else np.inf


def _reduction(function: np.ufunc) -> Callable[..., ndarray]:
    def reduction(x: ndarray, *, axes: Shape) -> ndarray:
        return function.reduce(x, axes, x.dtype, initial=_identity(function, x.dtype))

    return reduction


def _cumulative(function: np.ufunc) -> Callable[..., ndarray]:
    def cumulative(x: ndarray, *, axis: int, reverse: bool) -> ndarray:
        order = (*[slice(None)] * axis, slice(None, None, -1 if reverse else 1))
        wide = np.float64 if is_inexact(x) else x.dtype
        return function.accumulate(x[order].astype(wide, copy=False), axis)[order].astype(x.dtype, copy=False)

    return cumulative


def _windowed(function: np.ufunc) -> Callable[..., ndarray]:
    def windowed(
        x: ndarray,
        *,
        window_dimensions: Shape,
        window_strides: Shape,
        padding: Sequence[Shape],
        base_dilation: Shape,
        window_dilation: Shape,
    ) -> ndarray:
        config = [(*edges, step - 1) for edges, step in zip(padding, base_dilation, strict=True)]
        padded = pad(x, _identity(function, x.dtype), padding_config=config)
        view = windows(padded, window_dimensions, window_strides, window_dilation)
        return _reduction(function)(view, axes=tuple(range(x.ndim, view.ndim)))

    return windowed


def windows(x: ndarray, sizes: Shape, strides: Shape, dilations: Shape) -> ndarray:
    """A view of [*leading axes, *positions, *offsets in the window], for a window over the last axes."""
    lead = x.ndim - len(sizes)
    axes = zip(x.shape[lead:], sizes, strides, dilations, strict=True)
    positions = [max((n - (size - 1) * dilation - 1) // stride + 1, 0) for n, size, stride, dilation in axes]
    steps = (*x.strides[:lead], *np.multiply(x.strides[lead:], [strides, dilations]).ravel().tolist())
    return np.lib.stride_tricks.as_strided(x, (*x.shape[:lead], *positions, *sizes), steps, writeable=False)


_UFUNCS = {"prod": np.multiply, "max": np.maximum, "min": np.minimum}
_BITWISE = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
RULES.update({f"reduce_{name}": Rule(_reduction(each), 2, True) for name, each in (_UFUNCS | _BITWISE).items()})
RULES.update({f"cum{name}": Rule(_cumulative(each), 8) for name, each in (_UFUNCS | {"sum": np.add}).items()})
RULES.update({f"reduce_window_{n}": Rule(_windowed(each), 40) for n, each in (_UFUNCS | {"sum": np.add}).items()})


@rule("reduce_sum", passes=2, reduces=True)
def reduce_sum(x: ndarray, *, axes: Shape) -> ndarray:
    if is_inexact(x) and (x.itemsize < 4 or math.prod(x.shape[axis] for axis in axes) > _SHORT_SUM):
        return np.add.reduce(x, axes, np.float64).astype(x.dtype)
    return np.add.reduce(x, axes, x.dtype)


@rule("argmax", passes=2, reduces=True)
def argmax(x: ndarray, *, axes: Shape, index_dtype: np.dtype) -> ndarray:
    return x.argmax(axes[0]).astype(index_dtype)


@rule("argmin", passes=2, reduces=True)
def argmin(x: ndarray, *, axes: Shape, index_dtype: np.dtype) -> ndarray:
    return x.argmin(axes[0]).astype(index_dtype)


@rule("sort", passes=40)
def sort(*operands: ndarray, dimension: int, num_keys: int) -> list[ndarray]:
    keys = [x.astype(np.float32) if is_inexact(x) and x.itemsize < 4 else x for x in operands[:num_keys]]
    order = np.lexsort(keys[::-1], dimension)
    return [np.take_along_axis(x, order, dimension) for x in operands]


@rule("top_k", passes=40, reduces=True)
def top_k(x: ndarray, *, k: int, axis: int = -1) -> list[ndarray]:
    """Of equal elements, the first comes first."""
    order = np.argsort(~ordinals(x), axis, stable=True).take(range(k), axis)
    return [np.take_along_axis(x, order, axis), order.astype(np.int32)]
