"""The interpreter: read, call, write. It knows no operator by name, so `jit`, `grad` and `vmap` come free."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from contextvars import ContextVar
from typing import Any, TypeAlias

import jax
import numpy as np

from c2jax import limits
from c2jax.errors import NeedsValuesError, OperatorError
from c2jax.ir.analysis import known_while_tracing
from c2jax.ir.graph import Node, Var
from c2jax.kernels.target import TARGET
from c2jax.values import Value, is_float, is_wide

Call: TypeAlias = Callable[..., Sequence[Value]]

site: ContextVar[str] = ContextVar("site", default="")
"""The operator being traced, as messages name it. A check that fails only when the program runs needs that."""


def call(node: Node, *inputs: Value, count: Any = None) -> Sequence[Value]:
    return node.op.call(node, *inputs, count=count)


def interpret(nodes: Sequence[Node], given: Mapping[Var, Value], call: Call = call) -> dict[Var, Value]:
    """Every variable's value."""
    env, early = dict(given), known_while_tracing(nodes)[0]
    for node in nodes:
        try:
            with jax.ensure_compile_time_eval() if node in early else nullcontext():
                env.update(zip(node.outputs, apply(node, [env[var] for var in node.inputs], call), strict=True))
        except NeedsValuesError as error:
            error.site = node.site
            raise
    return env


def apply(node: Node, inputs: Sequence[Value], call: Call = call) -> Sequence[Value]:
    """Call one node, under the name that profiles and errors show."""
    if node.traits.transparent:
        return call(node, *inputs)
    # What a pass has derived from a blob may have another shape than the one that the user knows.
    where = node.site.describe({v.name: x for v, x in zip(node.inputs, inputs, strict=True) if not v.role}) + ": "
    token = site.set(where)
    try:
        with jax.named_scope(node.site.type):
            outputs = call(node, *_rounded(node, inputs) if TARGET.get().rounds_float64 else inputs)
        limits.BYTES.require(sum(y.size * y.dtype.itemsize for y in outputs if isinstance(y, jax.Array | np.ndarray)))
        return outputs
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
        cause = "it runs on the host and needs actual values, so it cannot be traced; use c2jax.run outside jit"
        raise OperatorError(where + (cause if node.host else str(error))) from error
    except NeedsValuesError as error:
        raise NeedsValuesError(where + str(error)) from error
    except Exception as error:
        raise OperatorError(where + (_about_symbolic(error) or str(error).removeprefix(where))) from error
    finally:
        site.reset(token)


def _about_symbolic(error: Exception) -> str:
    """JAX explains an undecided comparison at length, and Python a symbolic size in its place not at all."""
    if isinstance(error, jax.errors.InconclusiveDimensionOperation):
        question = str(error).partition("\n")[0].rstrip(".")
        return f"it cannot take this symbolic size. {question}. Fix that size, or constrain it in symbolic_shape"
    is_symbolic = isinstance(error, TypeError) and "_DimExpr" in str(error)
    return "it needs the value of a size that is symbolic here. Fix that size" if is_symbolic else ""


def _rounded(node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
    """The inputs, with float64 as float32 if the operator computes with that and a narrower float."""
    if all(is_wide(x) for x in inputs if is_float(x)) or _hands_on(node):
        return inputs
    with jax.enable_x64(True):
        return [x.astype(np.float32) if is_float(x) and is_wide(x) else x for x in inputs]


def _hands_on(node: Node) -> bool:
    """To a subnet, a queue, a file or a record. A host operator that computes says so by its annotations."""
    traits, parameters = node.traits, node.op.signature.inputs if node.op.signature else ()
    if traits.mixes or traits.block or traits.queues or traits.unsafe:
        return True
    return traits.host and not node.subgraphs and not any("float" in each.marks for each in parameters)
