"""A lower bound that guards a logarithm or a division without cutting off the gradient."""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

_LEAST_PROBABILITY = 1e-20  # where Caffe2's losses stop
LEAST_LOG = math.log(_LEAST_PROBABILITY)


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def at_least(x: Array, floor: float) -> Array:
    """`maximum(x, floor)` with a slope of 1 everywhere, so that a hopeless prediction still learns."""
    return jnp.maximum(x, floor)


@at_least.defjvp
def _at_least_jvp(floor: float, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return at_least(*primals, floor), *tangents


def above_zero(x: Array, floor: float) -> Array:
    """`at_least` for a tiny floor, which is raised to the least that the dtype of `x` can hold."""
    return at_least(x, max(floor, float(jnp.finfo(x.dtype).tiny)))


def log_probability(p: Array) -> Array:
    """log(p), which stays finite at 0."""
    return jnp.log(above_zero(p, _LEAST_PROBABILITY))
