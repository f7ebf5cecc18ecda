"""Linear maps with a custom transpose, and products in which a zero weight masks a NaN or an infinity."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

Map: TypeAlias = Callable[..., Array]  # (x, *operands), linear in x. It may close over no tracer.


@jax.custom_jvp
def weighted(weight: Array, x: Array) -> Array:
    """`weight * x`, in which a weight of zero gives zero whatever x is."""
    return jnp.where(weight == 0, 0, weight * x)


@partial(weighted.defjvp, symbolic_zeros=True)
def _weighted_jvp(primals: tuple[Array, Array], tangents: tuple[Any, Any]) -> tuple[Array, Array]:
    (weight, x), (dweight, dx) = primals, tangents
    y = weighted(weight, x)
    dy = jnp.zeros_like(y) if isinstance(dx, SymbolicZero) else jnp.where(weight == 0, 0, weight * dx)
    return y, dy if isinstance(dweight, SymbolicZero) else dy + dweight * x


def nonfinite_safe(average: Map, x: Array, *operands: Array) -> Array:
    """`average(x, *operands)`, a product with weights of which most are zero and none is negative.

    Zero times infinity is NaN. So if x, or a cotangent, is not all finite, those values are mapped separately.
    """
    return linear_map(partial(_nonfinite_safe, average), partial(_nonfinite_safe, transpose(average, x)), x, *operands)


def _nonfinite_safe(average: Map, x: Array, *operands: Array) -> Array:
    def separately() -> Array:
        parts = jnp.where(jnp.isfinite(x), x, 0), ~(x < jnp.inf), ~(x > -jnp.inf)  # NaN counts as both infinities
        y, above, below = lax.map(lambda part: average(part, *operands), jnp.stack(parts, dtype=x.dtype))
        return y + jnp.where(above > 0, jnp.inf, 0) - jnp.where(below > 0, jnp.inf, 0)

    return lax.cond(jnp.isfinite(x).all(), lambda: average(x, *operands), separately)


def transpose(forward: Map, like: Array) -> Map:
    """JAX's transpose of a map whose x has the shape of `like`."""
    shape = like.shape
    return lambda y, *operands: jax.vjp(lambda x: forward(x, *operands), jnp.zeros(shape, y.dtype))[1](y)[0]


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def linear_map(forward: Map, backward: Map, x: Array, *operands: Array) -> Array:
    """`forward(x, *operands)`, whose transpose is `backward`. The operands get no gradient.

    `custom_vjp` would rule out forward mode, and `linear_call` would rule out `vmap`.
    """
    return forward(x, *operands)


@linear_map.defjvp
def _linear_map_jvp(forward: Map, backward: Map, primals: Sequence[Array], tangents: Any) -> tuple[Array, Array]:
    dy = _tangent_p.bind(tangents[0], *primals[1:], forward=forward, backward=backward)
    return linear_map(forward, backward, *primals), dy


def _apply(*args: Array, forward: Map, backward: Map) -> Array:
    return forward(*args)


def _abstract(*args: Any, forward: Map, backward: Map) -> Any:
    return args[0].update(shape=jax.eval_shape(forward, *args).shape)


def _jvp(primals: Sequence[Array], tangents: Any, *, forward: Map, backward: Map) -> tuple[Array, Array]:
    return _linear_map_jvp(forward, backward, primals, [ad.instantiate_zeros(tangents[0])])


def _transpose(dy: Any, x: Any, *operands: Array, forward: Map, backward: Map) -> list[Array | None]:
    return [linear_map(backward, forward, ad.instantiate_zeros(dy), *operands), *[None] * len(operands)]


def _batch(args: Sequence[Array], axes: Sequence[int | None], *, forward: Map, backward: Map) -> tuple[Array, int]:

    x = jax.vmap(lambda x, *_: x, tuple(axes))(*args)
    forward, backward = (jax.vmap(each, (0, *axes[1:])) for each in (forward, backward))
    return _tangent_p.bind(x, *args[1:], forward=forward, backward=backward), 0


_tangent_p = Primitive("linear_map_tangent")
_tangent_p.def_impl(_apply)
_tangent_p.def_abstract_eval(_abstract)
mlir.register_lowering(_tangent_p, mlir.lower_fun(_apply, multiple_results=False))
ad.primitive_jvps[_tangent_p] = _jvp
ad.primitive_transposes[_tangent_p] = _transpose
batching.primitive_batchers[_tangent_p] = _batch
