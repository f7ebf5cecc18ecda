"""Operators that call back into Python."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from c2jax.build.core.operators import CreateOperator
from c2jax.build.errors import BuildError
from c2jax.control.python import FORWARD, Callback, register
from c2jax.proto import OperatorDef


def token_for(f: Any, grad_f: Any = None, python_func_type: Any = None, pass_workspace: bool = False) -> bytes:
    """Each function may be a tuple `(builder, args, kwargs)`, which is called once for each operator."""
    if python_func_type:
        instance = python_func_type(f)
        f, grad_f = instance.forward, getattr(instance, "backward", None)
    callback = Callback(_maker(f), _maker(grad_f) if grad_f else None, bool(pass_workspace))
    return register(getattr(f[0] if isinstance(f, tuple) else f, "__name__", "function"), callback)


def _maker(f: Any) -> Callable[[], Callable[..., Any]]:
    if isinstance(f, tuple) and len(f) == 3 and callable(f[0]):
        return partial(f[0], *f[1], **f[2])
    if not callable(f):
        raise BuildError(f"A Python operator needs f(inputs, outputs) or (builder, args, kwargs), not {f!r:.80}.")
    return lambda: f


def CreatePythonOperator(
    f: Any,
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    grad_f: Any = None,
    pass_workspace: bool = False,
    python_func_type: Any = None,
    *args: Any,
    **kwargs: Any,
) -> OperatorDef:
    token = token_for(f, grad_f, python_func_type, pass_workspace)
    return CreateOperator(FORWARD, inputs, outputs, *args, token=token, **kwargs)
