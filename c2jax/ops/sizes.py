"""The byte limit, for what NumPy makes. The runtime checks compiled operators by their shapes, but these allocate."""

import math
from typing import Any

import numpy as np

from c2jax import limits
from c2jax.values import Value, is_strings

OBJECT_BYTES = 128  # about what Python takes for a small array, or for a tuple of numbers


def require_room(*dims: Any, itemsize: int = 4) -> None:
    """Refuse a tensor of this shape if it would exceed the limit. An empty axis still leaves the others to index."""
    if all(isinstance(dim, int | float | np.number) for dim in dims):  # an export's batch size is symbolic
        limits.BYTES.require(itemsize * math.prod(max(int(dim), 1) for dim in dims))


def require_rows(like: Value, *counts: Any) -> None:
    """`require_room` for `prod(counts)` rows like those of a tensor."""
    require_room(*counts, *like.shape[1:], itemsize=like.dtype.itemsize)


def text_bytes(x: Value, most: float = math.inf) -> float:
    """The length of all strings, each cut to `most`. Copies of a string share its memory until they are changed."""
    return sum(min(len(text), most) for text in x.flat) if is_strings(x) else 0


def total(lengths: np.ndarray) -> float:
    """A sum that cannot wrap around."""
    return lengths.sum(dtype=np.float64)
