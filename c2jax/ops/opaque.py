"""Results that the host computed from differentiated inputs, outside JAX's trace. Zero is not their derivative.

They serve as constants for as long as no gradient reaches them, as the proposals in a detector do.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.interpreters.ad import JVPTracer

from c2jax.errors import OperatorError
from c2jax.values import Value, is_float, is_traced


def without_derivative(name: str, results: Any, inputs: Sequence[Value]) -> Any:
    """The results of the operator `name`. A cotangent that reaches one is an error, and their tangents are NaN."""
    sources = [x for x in inputs if is_float(x) and is_traced(x)]
    if not sources:
        return results
    mark = _unknown_tangent if any(isinstance(x, JVPTracer) for x in sources) else partial(_refusing, name)
    return jax.tree.map(lambda y: mark(jnp.asarray(y), sources) if is_float(y) else y, results)


@jax.custom_jvp
def _unknown_tangent(y: Array, sources: Sequence[Array]) -> Array:
    return y


_unknown_tangent.defjvp(lambda primals, tangents: (primals[0], jnp.full_like(primals[0], np.nan)))


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _refusing(name: str, y: Array, sources: Sequence[Array]) -> Array:
    return y


def _refuse(name: str, residuals: None, cotangent: Array) -> tuple[None, None]:
    if is_traced(cotangent) or np.any(cotangent):
        raise OperatorError(
            f"A gradient reaches {name}, which runs on the host and has no derivative. "
            "To treat its outputs as constants, put StopGradient or jax.lax.stop_gradient after it."
        )
    return None, None


_refusing.defvjp(lambda name, y, sources: (y, None), _refuse)
