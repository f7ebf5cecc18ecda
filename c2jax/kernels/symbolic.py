"""Sizes that `jax.export` leaves symbolic. Unlike an eager run's open sizes they have no value to compare."""

from typing import Any

from jax.export import is_symbolic_dim


def is_symbolic(*sizes: Any) -> bool:
    return any(map(is_symbolic_dim, sizes))
