"""Gathers rows for host operators, whose sizes differ from batch to batch.

XLA would compile for every new size, so concrete values are moved by NumPy, and so are their gradients.
Traced values go through JAX.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters.ad import JVPTracer

from c2jax.values import Value, is_strings, is_traced


def array_module(*values: Value) -> Any:
    """`jax.numpy` if any of the values is traced, or else NumPy."""
    return jnp if is_traced(values) else np


def select(x: Value, mask: np.ndarray) -> Value:
    """`x[mask]`."""
    return array_module(x).asarray(x)[mask]


def pick(parts: Sequence[Value], index: Value, fill: float = 0, axes: int = 1) -> Value:
    """`concatenate(parts)[index]`, with `fill`, or the empty string, where the index is -1.

    The first `axes` dimensions of each part count as one.
    """
    traced = [x for x in (*parts, index) if is_traced(x)]
    # A custom pullback would rule out forward mode, so it is used only where it saves compiling.
    eager_backward = traced and all(x.to_concrete_value() is not None and not isinstance(x, JVPTracer) for x in traced)
    return (_pick_with_pullback if eager_backward else _pick)(tuple(parts), index, fill, axes)


def _pick(parts: tuple[Value, ...], index: Value, fill: float, axes: int) -> Value:
    xp, row = array_module(parts, index), parts[0].shape[axes:]
    tables = [xp.asarray(part).reshape(math.prod(part.shape[:axes]), *row) for part in parts]
    index = xp.asarray(index)
    if xp is jnp or (index < 0).any():
        tables.append(xp.full((1, *row), b"" if is_strings(parts[0]) else fill, tables[0].dtype))
    return (xp.concatenate(tables) if len(tables) > 1 else tables[0])[index]


def _pick_and_keep(parts: tuple[Value, ...], index: Value, fill: float, axes: int) -> tuple[Value, Any]:
    return _pick(parts, index, fill, axes), jax.device_put((parts, index))  # JAX would compile its own transfer


def _pull_back(fill: float, axes: int, kept: Any, cotangent: Value) -> tuple[tuple[Value, ...], None]:
    (parts, index), xp = kept, array_module(cotangent)
    ends = np.cumsum([math.prod(part.shape[:axes]) for part in parts])
    rows = xp.zeros((ends[-1] + 1, *parts[0].shape[axes:]), cotangent.dtype)
    if xp is np:
        np.add.at(rows, np.asarray(index), np.asarray(cotangent))
    else:
        rows = rows.at[index].add(cotangent)
    return tuple(x.reshape(part.shape) for x, part in zip(xp.split(rows, ends), parts, strict=False)), None


_pick_with_pullback = jax.custom_vjp(_pick, nondiff_argnums=(2, 3))
_pick_with_pullback.defvjp(_pick_and_keep, _pull_back)
