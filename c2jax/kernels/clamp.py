"""A lower bound that guards a logarithm or a division.

Below it the result is flat. With `through`, the gradient passes all the same, as in Caffe2's gradient operators.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

_LEAST_PROBABILITY = 1e-20  # where Caffe2's losses stop
LEAST_LOG = math.log(_LEAST_PROBABILITY)


@partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def at_least(x: Array, floor: float, through: bool) -> Array:
    return jnp.maximum(x, floor)


@at_least.defjvp
def _at_least_jvp(floor: float, through: bool, xs: tuple[Array], dxs: tuple[Array]) -> tuple[Array, Array]:
    (x,), (dx,) = xs, dxs
    return at_least(x, floor, through), dx if through else jnp.where(x < floor, 0, dx)


def above_zero(x: Array, floor: float, through: bool) -> Array:
    """`at_least` for a tiny floor, which is raised to the least that the dtype of `x` can hold."""
    return at_least(x, max(floor, float(jnp.finfo(x.dtype).tiny)), through)


def log_probability(p: Array, through: bool) -> Array:
    """log(p), which stays finite at 0."""
    return jnp.log(above_zero(p, _LEAST_PROBABILITY, through))
