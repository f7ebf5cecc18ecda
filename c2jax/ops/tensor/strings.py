"""Operators on tensors of strings. A string is `bytes`, and lengths count bytes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from c2jax.ops.checks import require, require_not_negative
from c2jax.ops.registry import operator
from c2jax.ops.sizes import require_room, text_bytes
from c2jax.ops.tensors import Concrete
from c2jax.values import is_strings

__all__ = ["string_ends_with", "string_equals", "string_join", "string_prefix", "string_starts_with", "string_suffix"]


def _each(function: Callable[[bytes], Any], strings: Concrete, dtype: DTypeLike) -> Concrete:
    require(is_strings(strings), "its input must be a tensor of strings")
    return np.array([function(text) for text in strings.flat], dtype).reshape(strings.shape)


@operator("StringPrefix", host=True, differentiable=False)
def string_prefix(strings: Concrete, *, length: int = 3) -> Concrete:
    """The first `length` bytes of each string."""
    require_not_negative(length=length)
    require_room(text_bytes(strings, length), itemsize=1)
    return _each(lambda text: text[:length], strings, object)


@operator("StringSuffix", host=True, differentiable=False)
def string_suffix(strings: Concrete, *, length: int = 3) -> Concrete:
    """The last `length` bytes of each string."""
    require_not_negative(length=length)
    require_room(text_bytes(strings, length), itemsize=1)
    return _each(lambda text: text[max(len(text) - length, 0) :], strings, object)


@operator("StringStartsWith", host=True, differentiable=False)
def string_starts_with(strings: Concrete, *, prefix: bytes = b"") -> Concrete:
    """Whether each string starts with `prefix`."""
    return _each(lambda text: text.startswith(prefix), strings, bool)


@operator("StringEndsWith", host=True, differentiable=False)
def string_ends_with(strings: Concrete, *, suffix: bytes = b"") -> Concrete:
    """Whether each string ends with `suffix`."""
    return _each(lambda text: text.endswith(suffix), strings, bool)


@operator("StringEquals", host=True, differentiable=False)
def string_equals(strings: Concrete, *, text: bytes = b"") -> Concrete:
    """Whether each string is `text`."""
    return _each(lambda each: each == text, strings, bool)


@operator("StringJoin", host=True, differentiable=False)
def string_join(x: Concrete, *, delimiter: bytes = b",", axis: int = 0) -> Concrete:
    """Each row as text, or with `axis=1` each column. The delimiter follows every element, the last one too."""
    require(x.ndim in (1, 2), "its input must be a vector or a matrix")
    require(0 <= axis < x.ndim, "axis {} is out of range for {} dimensions", axis, x.ndim)
    if x.dtype.name in ("int8", "uint8"):  # C++ prints these as characters
        x, form = x.astype(np.uint8), b"%c"
    else:
        form = {"O": b"%s", "f": b"%g"}.get(x.dtype.kind, b"%d")
    require_room(x.size * (len(delimiter) + 1) + (text_bytes(x) if is_strings(x) else 0), itemsize=1)
    rows = x[:, None] if x.ndim == 1 else x.T if axis else x
    return np.array([b"".join(form % item + delimiter for item in row) for row in rows.tolist()], object)
