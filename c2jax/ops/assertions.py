"""A primitive that raises when a traced condition is false, in whatever program it ends up.

`checkify.check` needs `checkify` around it, which c2jax cannot put around a caller's own `jit`. So there this
primitive calls back to the host, only on failure, and raises. Under `checkify` it is an ordinary check.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax._src.checkify import check_p, error_checks
from jax._src.debugging import debug_effect
from jax._src.export.shape_poly import shape_assertion
from jax.experimental import checkify
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir, partial_eval

from c2jax.errors import OperatorError
from c2jax.kernels.target import TARGET

_skipped: ContextVar[Any] = ContextVar("skipped", default=None)


def assert_traced(holds: Array, message: str, *values: Any) -> None:
    """Have the run fail with `message.format(*values)` unless the scalar `holds` is true."""
    arrays = [lax.stop_gradient(jnp.asarray(value)) for value in values]
    if (target := TARGET.get()).platform and not target.eager:  # a program of c2jax's own, which runs under checkify
        checkify.debug_check(holds, message, *arrays)
    else:
        holds = holds if (skipped := _skipped.get()) is None else holds | skipped
        assert_p.bind(holds.reshape(()), *arrays, message=message, arity=1 + len(arrays))


def message_of(error: checkify.Error) -> str | None:
    """That of the check which failed, as its operator worded it."""
    message = error.get()
    return message and message.removesuffix(" (`check` failed)")


def assert_sizes(holds: Array, message: str) -> None:
    """Have an exported function refuse inputs for which `holds`, which follows from symbolic sizes alone, is false."""
    sizes_p.bind(holds, message=message.replace("{", "(").replace("}", ")"))


@contextmanager
def only_if(taken: Array) -> Iterator[None]:
    """For a branch or a loop's body. Under `vmap` it also runs for examples that skip it, which must not fail."""
    outer = _skipped.get()
    token = _skipped.set(~taken if outer is None else outer | ~taken)
    try:
        yield
    finally:
        _skipped.reset(token)


def raise_unless(holds: Any, *values: Any, message: str) -> None:
    if not holds:
        raise OperatorError(message.format(*map(np.asarray, values)))


def _evaluate(*args: Array, message: str, arity: int) -> list[Array]:
    raise_unless(*args, message=message)
    return []


def _first_failure(args: Sequence[Array], axes: Sequence[int | None], **params: Any) -> tuple[list[Array], list[int]]:
    first = 0 if axes[0] is None or not args[0].size else lax.argmin(args[0], 0, np.int32)
    if all(axis is None or x.shape[axis] for x, axis in zip(args, axes, strict=True)):  # an empty batch holds
        assert_p.bind(*(x if i is None else jnp.take(x, first, i) for x, i in zip(args, axes, strict=True)), **params)
    return [], []


def _call_back(holds: Array, *values: Array, message: str, arity: int) -> list[Array]:
    lax.cond(holds, lambda: None, lambda: jax.debug.callback(partial(raise_unless, message=message), holds, *values))
    return []


def _lower(context: Any, *args: Any, message: str, arity: int) -> Any:
    if context.module_context.lowering_parameters.for_export:
        raise OperatorError(
            f"An exported function cannot raise this: {message.format(*'?' * arity)}. Export the function that "
            "jax.experimental.checkify.checkify makes of it, or use `c2jax export --to stablehlo`."
        )
    return mlir.lower_fun(_call_back)(context, *args, message=message, arity=arity)


def _discharge(*args: Any, message: str, arity: int) -> Any:
    """The operands follow checkify's own state, whose form depends on JAX's version."""
    state, (holds, *values) = args[:-arity], args[-arity:]
    error, _ = checkify.checkify(lambda: checkify.check(holds, message, *values))()
    leaves, tree = jax.tree.flatten(error)
    return error_checks[check_p](*state, *leaves, err_tree=tree, debug=True)


assert_p = Primitive("c2jax_assert")
assert_p.multiple_results = True
assert_p.def_impl(_evaluate)
assert_p.def_effectful_abstract_eval(lambda *args, **params: ([], {debug_effect}))
batching.primitive_batchers[assert_p] = _first_failure
mlir.register_lowering(assert_p, _lower)
error_checks[assert_p] = _discharge


def _assert_shapes(holds: Array, *, message: str) -> list[Array]:
    shape_assertion(holds, error_message=message)
    return []


# JAX's own assertion has an effect that it cannot serialize. This one has none, and a rule keeps it alive instead.
sizes_p = Primitive("c2jax_assert_sizes")
sizes_p.multiple_results = True
sizes_p.def_abstract_eval(lambda holds, *, message: [])
partial_eval.dce_rules[sizes_p] = lambda *args: ([True], args[-1])  # JAX's versions differ in the other arguments
mlir.register_lowering(sizes_p, mlir.lower_fun(_assert_shapes))
