"""Telling real rows from padding.

The runtime pads an operator's `ragged` inputs to one of a few sizes, so that not every batch compiles anew, and
passes the number of real rows as `count`.
"""

from typing import Any, TypeAlias

import jax.numpy as jnp
from jax import Array

Count: TypeAlias = Array | int | None  # None if nothing was padded


def real_rows(rows: int, count: Count) -> Any:
    """How many of the rows are real."""
    return rows if count is None else count


def is_real(rows: int, count: Count) -> Any:
    """A mask of the real rows, or just True if all are."""
    return count is None or jnp.arange(rows, dtype=jnp.int32) < count
