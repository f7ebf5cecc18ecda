"""What the gradients of maxima and minima share. Each finds the winners by comparing its input with its result."""

from typing import TypeVar

from jax import lax

Arrays = TypeVar("Arrays")


def settled(x: Arrays) -> Arrays:
    """`x`, computed once. XLA may else round it differently for each reader, so that nothing equals its maximum."""
    return lax.optimization_barrier(x)
