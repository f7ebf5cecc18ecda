"""What elementwise operators share: their traits, and nonsmooth points where Caffe2's derivative is not JAX's."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from c2jax.ops.registry import F, Trait, operator


def pointwise(name: str, *aliases: str, when: Trait[bool] = True, **traits: Trait[Any]) -> Callable[[F], F]:
    """`operator` for a function that maps each element of its one input `x` on its own.

    `when` says for which arguments that is so.
    """
    holds = when if callable(when) else lambda _: when
    shared: dict[str, Trait[Any]] = {
        "elementwise": holds,
        "ragged": lambda arguments: ("x",) if holds(arguments) else (),
        "ragged_outputs": lambda arguments: (0,) if holds(arguments) else (),
    }
    return operator(name, *aliases, **shared | traits)


def magnitude(x: Array) -> Array:
    """|x|, with slope 0 at 0."""
    return x * jnp.sign(x)


@partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def clamp(x: Array, low: float, high: float) -> Array:
    """x held within [low, high], with slope 0 at both bounds."""
    return jnp.minimum(jnp.maximum(x, low), high)


@clamp.defjvp
def _clamp_jvp(low: float, high: float, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    y = clamp(primals[0], low, high)
    return y, jnp.where((y > low) & (y < high), tangents[0], 0)
