"""The interpreter: read, call, write. It knows no operator by name, so `jit`, `grad` and `vmap` come free."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from c2jax import limits
from c2jax.errors import NeedsValuesError, OperatorError
from c2jax.kernels.target import TARGET
from c2jax.ops import checks
from c2jax.runtime.node import Node, Shortcut, Var
from c2jax.values import Value, is_float, is_wide

BLOCKS = {"If", "While", "Do"}  # their subnets read blobs as they are, by name


def interpret(
    nodes: Sequence[Node], given: Mapping[Var, Value], counts: Mapping[Node, Any] | None = None
) -> dict[Var, Value]:
    """Every variable's value. `counts` holds the number of real rows for each node whose inputs are padded."""
    env, early = dict(given), known_while_tracing(nodes)[0]
    shortcuts = {node.shortcut.earlier: node.shortcut for node in nodes if node.shortcut}
    records: dict[Shortcut, Value] = {}
    for node in nodes:
        actual = node
        if node in shortcuts:
            actual = replace(node, call=shortcuts[node].record)
        elif node.shortcut and node.shortcut in records:
            actual = replace(node, call=partial(node.shortcut.resume, records[node.shortcut]))
        try:
            with jax.ensure_compile_time_eval() if node in early else nullcontext():
                outputs = apply(actual, [env[var] for var in node.inputs], (counts or {}).get(node))
        except NeedsValuesError as error:
            error.node = node
            raise
        if node in shortcuts:
            *outputs, records[shortcuts[node]] = outputs
        env.update(zip(node.outputs, outputs, strict=True))
    return env


def apply(node: Node, inputs: Sequence[Value], count: Any = None) -> Sequence[Value]:
    """Call one node, under the name that profiles and errors show."""
    if node.composite:
        return node.call(*inputs, count=count)
    where = node.site.describe({var.name: x for var, x in zip(node.inputs, inputs, strict=True)}) + ": "
    token = checks.site.set(where)
    try:
        with jax.named_scope(node.site.type):
            outputs = node.call(*_rounded(node, inputs) if TARGET.get().rounds_float64 else inputs, count=count)
        limits.BYTES.require(sum(y.size * y.dtype.itemsize for y in outputs if isinstance(y, jax.Array | np.ndarray)))
        return outputs
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
        cause = "it runs on the host and needs actual values, so it cannot be traced; use c2jax.run outside jit"
        raise OperatorError(where + (cause if node.host else str(error))) from error
    except NeedsValuesError as error:
        raise NeedsValuesError(where + str(error)) from error
    except Exception as error:
        raise OperatorError(where + str(error).removeprefix(where)) from error
    finally:
        checks.site.reset(token)


def _rounded(node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
    """The inputs, with float64 as float32 if it meets a narrower float here, and not only in a subnet."""
    if node.site.type in BLOCKS or all(is_wide(x) for x in inputs if is_float(x)):
        return inputs
    with jax.enable_x64(True):
        return [x.astype(np.float32) if is_float(x) and is_wide(x) else x for x in inputs]


def known_while_tracing(nodes: Sequence[Node], wanted: Iterable[Var] = ()) -> tuple[set[Node], set[Var]]:
    """The nodes to evaluate while tracing, and the variables that must have actual values by then.

    Those are the static and host inputs, `wanted`, and all that leads to them, back to where only a
    shape is read.
    """
    early, known = set(), set(wanted)
    for node in reversed(nodes):
        known.update(node.inputs if node.host else (node.inputs[i] for i in node.static))
        slots = {slot for slot, var in enumerate(node.outputs) if var in known}
        if slots:
            early.add(node)
        if slots.difference(node.shape_outputs):
            known.update(node.inputs)
    return early, known
