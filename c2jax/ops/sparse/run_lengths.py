"""Checks and index arithmetic for tensors whose rows `lengths` divides into consecutive runs."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from c2jax.kernels.gather import array_module
from c2jax.kernels.segments import ids_from_lengths
from c2jax.ops.checks import known, require, require_vector
from c2jax.ops.ragged import Count, real_rows
from c2jax.ops.sizes import require_room, total
from c2jax.values import Value


def checked_lengths(lengths: Value, rows: Count = None, *, exact: bool = True, what: str = "rows or ids") -> Value:
    """`lengths` as int32 or wider. They add up to `rows`, if given; without `exact` they may leave some over."""
    require_vector(lengths, "lengths")
    lengths = lengths.astype(jnp.promote_types(lengths.dtype, jnp.int32))
    shortest = lengths.min(initial=0)
    require(shortest >= 0, "its lengths must not be negative, but one is {}", shortest)
    if rows is not None:
        summed = lengths.sum()
        adds_up = ((summed == rows) if exact else (summed <= rows)) & (lengths.max(initial=0) <= rows)
        require(adds_up, "its lengths add up to {}, but must add up to its {} " + what, summed, rows)
    return lengths


def known_lengths(lengths: Value, rows: int | None = None) -> np.ndarray:
    """`checked_lengths` as NumPy, for a host operator."""
    return checked_lengths(known(lengths, "lengths"), rows)


def run_ids(lengths: Array, rows: int, count: Count = None, *, exact: bool = True) -> Array:
    """The run of each row. Padding, and rows that are left over, get `len(lengths)`."""
    return ids_from_lengths(checked_lengths(lengths, real_rows(rows, count), exact=exact), rows)


def offsets(lengths: Value) -> Value:
    """Where each run starts."""
    return lengths.cumsum(dtype=jnp.promote_types(lengths.dtype, jnp.int32)) - lengths


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges from each start to that start plus its length, joined."""
    require_room(total(lengths))
    return np.repeat(starts - offsets(lengths), lengths) + np.arange(lengths.sum())


def host_run_ids(lengths: np.ndarray) -> np.ndarray:
    """The run of each row, on the host."""
    require_room(total(lengths))
    return np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)


def padded_rows(lengths: Value, width: int) -> Value:
    """For each run, the numbers of its first `width` rows, and -1 where it has no more."""
    require_room(*lengths.shape, width)
    place = np.arange(width, dtype=np.int32)
    rows = offsets(lengths)[:, None] + place  # inside `jit` this is traced, even if the lengths are not
    return array_module(rows).where(place < lengths[:, None], rows, -1)
