"""64-bit values in a caller's trace, while JAX is in its 32-bit mode.

The whole net cannot be traced in 64-bit mode: JAX differentiates, batches and lowers it later, in the caller's mode,
and some of those rules then mix widths. But ids and timestamps are hashed and subtracted before they meet a float32 or
the caller's 32-bit tracers. So the nodes up to there run as in `run`, and the rest get narrowed, checked values.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import jax
from jax.core import Tracer

from c2jax.ops.checks import narrowed
from c2jax.runtime.interpret import interpret
from c2jax.runtime.node import Node, Var
from c2jax.values import Value, is_float, is_traced, is_wide, release

# JAX's rules for these keep a traced float64 as it is in either mode, and its rules for `argmax` keep no 64-bit type.
_KEEP_FLOAT64 = {
    *("Add", "Sub", "Mul", "Div", "Sum", "Negative", "Scale", "Floor", "Ceil", "EQ", "NE", "LT", "LE", "GT", "GE"),
    *("Cast", "Copy", "Alias", "StopGradient", "Reshape", "Flatten", "Squeeze", "ExpandDims", "Transpose"),
    *("Slice", "Split", "Concat", "Gather", "Where"),
}
_SIZES = {"Shape", "Size"}  # they read no values, and give int64 whatever their input is
_NARROW_ONLY = {"ArgMax", "ArgMin", "ATen::argmax", "ATen::argmin", "ATen::max", "ATen::min"}


def interpret_in_trace(nodes: Sequence[Node], given: Mapping[Var, Value], outputs: Collection[Var]) -> dict[Var, Value]:
    env = interpret(nodes if jax.config.jax_enable_x64 else _by_width(nodes, given), given)
    return {var: _as_wide_as(given.get(Var(var.name)), env[var]) for var in outputs}


def _by_width(nodes: Sequence[Node], given: Mapping[Var, Value]) -> list[Node]:
    """The nodes, of which those that may meet a 64-bit value choose their mode when they are called."""
    leaves = {var: jax.tree.leaves(value) for var, value in given.items()}
    narrow = {var for var in given if any(isinstance(x, Tracer) and not is_wide(x) for x in leaves[var])}
    perhaps_wide = {var for var in given if any(map(is_wide, leaves[var]))}

    def call(node: Node, *inputs: Value, count: Any = None) -> Sequence[Value]:
        if node.site.type in _SIZES or (narrow.isdisjoint(node.inputs) and _can_be_wide(node, inputs)):
            with jax.enable_x64(True), nullcontext() if is_traced(inputs) else jax.ensure_compile_time_eval():
                return node.call(*inputs, count=count)
        narrow.update(node.outputs)
        return node.call(*(_narrowed(node, slot, value) for slot, value in enumerate(inputs)), count=count)

    steps = []
    for node in nodes:
        undecided = node.site.type in _SIZES or narrow.isdisjoint(node.inputs)
        reads_wide = not perhaps_wide.isdisjoint(node.inputs)
        steps.append(replace(node, call=partial(call, node)) if undecided or reads_wide else node)
        (perhaps_wide if undecided else narrow).update(node.outputs)
    return steps


def _can_be_wide(node: Node, inputs: Sequence[Value]) -> bool:
    floats = [x for x in jax.tree.leaves(inputs) if is_float(x)]
    if not all(map(is_wide, floats)):
        return False
    if is_traced(floats):
        return node.site.type in _KEEP_FLOAT64
    return not is_traced(inputs) or _NARROW_ONLY.isdisjoint(each.site.type for each in (node, *node.nested))


def _narrowed(node: Node, slot: int, value: Value) -> Value:
    if not is_traced(value) and (node.host or slot in node.static):  # NumPy reads it whole
        return release(value)
    return jax.tree.map(lambda x: narrowed(x, node.inputs[slot].name), value)


def _as_wide_as(before: Value, after: Value) -> Value:
    """A blob keeps its dtype when it is updated, so that a workspace can be the carry of a loop."""
    if not is_wide(before) or getattr(after, "dtype", None) != jax.dtypes.canonicalize_dtype(before.dtype):
        return after
    with jax.enable_x64(True):
        return after.astype(before.dtype)
