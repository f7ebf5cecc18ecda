"""How operators refuse bad input, whether it shows while tracing or only in the values of a compiled run."""

from contextvars import ContextVar
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.core import Tracer
from jax.experimental import checkify

from c2jax.errors import OperatorError

site: ContextVar[str] = ContextVar("site", default="")
"""The operator being traced, as messages name it. The runtime sets it, because a deferred check fails later."""


def require(holds: Any, message: str, *values: Any) -> None:
    """Raise `message.format(*values)` unless the scalar `holds` is true.

    A traced condition is checked after a run that c2jax compiled. In a caller's own `jit` it costs nothing,
    and `checkify.checkify` turns it on.
    """
    if isinstance(holds, Tracer):
        prefix = site.get().replace("{", "{{").replace("}", "}}")
        checkify.debug_check(holds, prefix + message, *map(jnp.asarray, values))
    elif not holds:
        raise OperatorError(message.format(*values))


def require_in_range(indices: Array, size: int, what: str = "index", *, low: int = 0, where: Any = True) -> None:
    """JAX would clamp an index outside [low, size) without a word. `where` masks out padding."""
    if indices.size:
        bad = ((indices < low) | (indices >= size if size <= jnp.iinfo(indices.dtype).max else False)) & where
        first = indices.ravel()[bad.argmax()]
        require(~bad.any(), f"{what} {{}} is out of range; it must be at least {low} and below {size}", first)


def require_same_dtype(*tensors: Array) -> None:
    """Caffe2 never promotes."""
    dtypes = list(dict.fromkeys(str(tensor.dtype) for tensor in tensors))
    require(len(dtypes) <= 1, "its inputs mix {}; cast them to one dtype", " and ".join(dtypes))
