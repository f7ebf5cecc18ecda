"""How operators refuse bad input, whether it shows while tracing or only in the values of a compiled run."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import Tracer

from c2jax.errors import OperatorError
from c2jax.ir.interpret import site
from c2jax.kernels.symbolic import is_symbolic
from c2jax.ops.assertions import assert_sizes, assert_traced
from c2jax.values import Value, describe, is_traced, is_wide


def require(holds: Any, message: str, *values: Any) -> None:
    """Raise `message.format(*values)` unless the scalar `holds` is true.

    A traced condition is checked when the program runs, whether c2jax compiled that or the caller did.
    """
    if isinstance(holds, Tracer):
        prefix = site.get().replace("{", "{{").replace("}", "}}")
        assert_traced(holds, prefix + message, *values)
    elif not holds:
        raise OperatorError(message.format(*values))


def require_at_least(size: Any, least: Any, message: str, *values: Any) -> None:
    """`require(size >= least)`. Where symbolic sizes leave that open, the exported function checks it when called."""
    try:
        require(size >= least, message, *values)
    except jax.errors.InconclusiveDimensionOperation:
        assert_sizes(jnp.asarray(size - least) >= 0, site.get() + message.format(*values))


def require_in_range(indices: Array, size: int, what: str = "index", *, low: int = 0, where: Any = True) -> None:
    """Refuse an index outside [low, size), which JAX would silently clamp. `where` masks out padding."""
    if indices.size:
        is_reachable = is_symbolic(size) or size <= jnp.iinfo(indices.dtype).max
        bad = ((indices < low) | (indices >= size if is_reachable else False)) & where
        # JAX lowers an int64 argmax in the caller's mode, which may be the 32-bit one.
        first = jax.lax.argmax(bad.ravel(), 0, np.int32) if is_traced(bad) else bad.argmax()
        message = f"{what} {{}} is out of range; it must be at least {low} and below {size}"
        require(~bad.ravel()[first], message, indices.ravel()[first])  # XLA would make four kernels of `bad.any()`


def narrowed(x: Value, name: str) -> Value:
    """A 64-bit tensor as JAX's 32-bit mode takes it, except that no integer wraps around, perhaps into range."""
    if not is_wide(x) or jax.config.jax_enable_x64:
        return x
    dtype, x = jax.dtypes.canonicalize_dtype(x.dtype), x if isinstance(x, Tracer) else np.asarray(x)
    with jax.enable_x64(True):
        narrow = x.astype(dtype)
        if dtype.kind == "i":
            message = f"its input {name!r} has values beyond int32; turn on jax_enable_x64"
            require((narrow == x).all(), message.replace("{", "{{").replace("}", "}}"))
    return narrow


def require_same_dtype(*tensors: Array) -> None:
    """Refuse mixed dtypes, since Caffe2 never promotes."""
    dtypes = list(dict.fromkeys(str(tensor.dtype) for tensor in tensors))
    require(len(dtypes) <= 1, "its inputs mix {}; cast them to one dtype", " and ".join(dtypes))


def require_same_shape(*tensors: Array) -> None:
    if any(tensor.shape != tensors[0].shape for tensor in tensors):
        shapes = " and ".join(dict.fromkeys(str(tensor.shape) for tensor in tensors))
        raise OperatorError(f"its inputs must have one shape, not {shapes}; it does not broadcast")


def require_alike(parts: Sequence[Value]) -> None:
    """Refuse tensors that cannot be joined along their first axis."""
    require_same_dtype(*parts)
    alike = parts and all(part.ndim and part.shape[1:] == parts[0].shape[1:] for part in parts)
    require(alike, "its tensors must have rows of one shape")


def require_numbers(x: Array) -> None:
    require(x.dtype != bool, "its input must be numbers, not bool; cast it")


def require_vector(x: Value, name: str, size: int | None = None) -> None:
    require(x.ndim == 1, "its input {!r} must have one dimension, not {}", name, x.ndim)
    require(size in (None, x.shape[0]), "its input {!r} needs one entry for each row, but their numbers differ", name)


def require_images(x: Array, order: str = "NCHW") -> None:
    require(x.ndim == 4, "its input must have the 4 dimensions {}, not {}", order, x.ndim)


def require_positive(**arguments: float) -> None:
    for name, value in arguments.items():
        require(value > 0, "its {} must be positive, not {}", name, value)


def require_not_negative(**arguments: float) -> None:
    for name, value in arguments.items():
        require(value >= 0, "its {} must not be negative, but is {}", name, value)


def require_made(value: Any, kind: type, maker: str = "") -> None:
    """Refuse a blob that is not the state object that an operator works on."""
    maker = maker or f"Create{kind.__name__}"
    require(isinstance(value, kind), "its first input must come from {}, not be {}", maker, describe(value))


def num_rows(data: Value) -> int:
    """`len(data)`, with an error for a scalar."""
    require(data.ndim > 0, "its data must have at least one dimension")
    return data.shape[0]


def known(x: Value, name: str, alternative: str = "") -> np.ndarray:
    """An input whose values decide a shape, as NumPy. If it is traced, the error offers the `alternative` too."""
    message = "the values of {!r} decide a shape, so they cannot be traced; close over them as a NumPy array{}"
    require(not is_traced(x), message, name, alternative and f", or {alternative}")
    return np.asarray(x)
