"""What the gradients of maxima and minima share. Each finds the winners by comparing its input with its result.

Tied winners share the gradient. With `whole`, as in Caffe2's gradient operators, each of them gets all of it.
"""

from collections.abc import Sequence
from functools import partial, reduce
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

Arrays = TypeVar("Arrays")


def materialized(x: Arrays) -> Arrays:
    """`x`, computed once. XLA could round it differently for each consumer, so that nothing equals its maximum."""
    return lax.optimization_barrier(x)


def share(winners: Array, dtype: jnp.dtype) -> Array:
    """What each of so many winners gets. A NaN has none."""
    return (1 / jnp.maximum(winners, 1).astype(jnp.promote_types(dtype, jnp.float32))).astype(dtype)


def tangent_among(y: Array, xs: Sequence[Array], dxs: Sequence[Array], whole: bool) -> Array:
    """The tangent of `y`, which at each position is the largest or the smallest of `xs`."""
    total = reduce(jnp.add, (jnp.where(x == y, dx, 0) for x, dx in zip(xs, dxs, strict=True)))
    return total if whole else total * share(reduce(jnp.add, ((x == y).astype(jnp.int32) for x in xs)), total.dtype)


def keeping_nan(x: Array, y: Array, axes: tuple[int, ...] | None = None) -> Array:
    """`y`, a maximum or minimum of `x`. Older jaxlibs skip a NaN in a large reduction."""
    if jax.__version_info__ >= (0, 12) or not jnp.issubdtype(x.dtype, jnp.floating):
        return y
    return jnp.where(jnp.isnan(x).any(axes), jnp.nan, y)


@partial(jax.custom_jvp, nondiff_argnums=(1, 2, 3))
def extreme(x: Array, axes: tuple[int, ...], largest: bool, whole: bool) -> Array:
    """The maximum or minimum over `axes`. That of nothing is the dtype's limit."""
    limits = jnp.finfo(x.dtype) if jnp.issubdtype(x.dtype, jnp.floating) else jnp.iinfo(x.dtype)
    of_nothing = None if x.size else jnp.asarray(limits.min if largest else limits.max, x.dtype)
    return keeping_nan(x, (jnp.max if largest else jnp.min)(x, axes, initial=of_nothing), axes)


@extreme.defjvp
def _extreme_jvp(
    axes: tuple[int, ...], largest: bool, whole: bool, xs: tuple[Array], dxs: tuple[Array]
) -> tuple[Array, Array]:
    (x,), (dx,) = materialized(xs), dxs
    y = extreme(x, axes, largest, whole)
    won = x == jnp.expand_dims(y, axes)
    total = jnp.where(won, dx, 0).sum(axes)
    return y, total if whole else total * share(won.sum(axes, dtype=jnp.int32), total.dtype)
