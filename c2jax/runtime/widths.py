"""64-bit values in a caller's trace, while JAX is in its 32-bit mode.

The whole net cannot be traced in 64-bit mode: JAX differentiates, batches and lowers it later, in the caller's mode,
and some of those rules then mix widths. But ids and timestamps are hashed and subtracted before they meet a float32 or
the caller's 32-bit tracers. So the nodes up to there run as in `run`, and the rest get narrowed, checked values.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import nullcontext

import jax
import numpy as np
from jax.core import Tracer

from c2jax.ir.analysis import walk
from c2jax.ir.graph import Graph, Node, Var
from c2jax.ir.interpret import Call, call, interpret
from c2jax.ops.checks import narrowed
from c2jax.runtime.symbolic import has_symbolic_shape, interpret_with_sizes
from c2jax.values import Value, is_float, is_traced, is_wide, release

_NAME_THEIR_DTYPE = {"Shape", "Size", "Cast"}
# Arithmetic, order statistics and moves, for which JAX's rules keep a traced float64 as it is in either mode.
_KEEP_FLOAT64 = re.compile(
    r"Add|Sub|Mul|Div|Negative|Abs|Scale|Floor|Ceil|Clip|EQ|NE|[LG][TE]|Bucketize|Where|Conditional|SumElements"
    r"|(Reduce(Front|Back)?|Lengths|Rowwise|Colwise)?(Max|Min|Sum|Mean)|(Batch)?Gather|Copy|Alias|StopGradient"
    r"|Reshape|Flatten(ToVec)?|Squeeze|ExpandDims|Transpose|Slice|Split|Concat|Tile"
)
# JAX's rule for `argmax` keeps no 64-bit type.
_NARROW_ONLY = {"ArgMax", "ArgMin", "ATen::argmax", "ATen::argmin", "ATen::max", "ATen::min"}


def interpret_in_trace(graph: Graph, given: Mapping[Var, Value]) -> dict[Var, Value]:
    run = interpret_with_sizes if has_symbolic_shape(list(given.values())) else interpret
    env = run(graph.nodes, given, call if jax.config.jax_enable_x64 else _by_width(graph.nodes, given))
    return {var: _as_wide_as(given.get(Var(var.name)), env[var]) for var in graph.outputs}


def _by_width(nodes: Sequence[Node], given: Mapping[Var, Value]) -> Call:
    """A way to call the nodes, in which those that may meet a 64-bit value choose their mode."""
    leaves = {var: jax.tree.leaves(value) for var, value in given.items()}
    narrow = {var for var in given if any(isinstance(x, Tracer) and not is_wide(x) for x in leaves[var])}
    perhaps_wide, undecided = {var for var in given if any(map(is_wide, leaves[var]))}, set()
    for node in nodes:
        may_widen = node.op.name in _NAME_THEIR_DTYPE or narrow.isdisjoint(node.inputs)
        if may_widen or not perhaps_wide.isdisjoint(node.inputs):
            undecided.add(node)
        (perhaps_wide if node in undecided else narrow).update(node.outputs)

    def by_width(node: Node, *inputs: Value) -> Sequence[Value]:
        if node not in undecided:
            return call(node, *inputs)
        if _runs_wide(node, inputs, not narrow.isdisjoint(node.inputs)):
            with jax.enable_x64(True), nullcontext() if is_traced(inputs) else jax.ensure_compile_time_eval():
                return call(node, *inputs)
        narrow.update(node.outputs)
        return call(node, *(_narrowed(node, slot, value) for slot, value in enumerate(inputs)))

    return by_width


def _runs_wide(node: Node, inputs: Sequence[Value], reads_narrowed: bool) -> bool:
    """`reads_narrowed` says that some input is 32-bit here, and may be 64-bit in `run`."""
    leaves, types = jax.tree.leaves(inputs), {each.op.name for each in walk([node])}
    floats = [x for x in leaves if is_float(x)]
    if node.op.name in _NAME_THEIR_DTYPE or (node.traits.wide and any(map(is_wide, leaves))):
        return True
    if node.traits.block and "IndexHash" in types:
        return not (reads_narrowed and any(isinstance(x, Tracer) and x.dtype == np.int32 for x in leaves))
    if any(map(is_wide, floats)) and node.traits.block:
        return True
    if not all(map(is_wide, floats)):
        return False
    if floats and _KEEP_FLOAT64.fullmatch(node.op.name):
        return True
    return not reads_narrowed and not is_traced(floats) and (not is_traced(inputs) or types.isdisjoint(_NARROW_ONLY))


def _narrowed(node: Node, slot: int, value: Value) -> Value:
    if not is_traced(value) and (node.host or slot in node.traits.static):  # NumPy reads it whole
        return release(value)
    return jax.tree.map(lambda x: narrowed(x, node.inputs[slot].name), value)


def _as_wide_as(before: Value, after: Value) -> Value:
    """A blob keeps its dtype when it is updated, so that a workspace can be the carry of a loop."""
    if not is_wide(before) or getattr(after, "dtype", None) != jax.dtypes.canonicalize_dtype(before.dtype):
        return after
    with jax.enable_x64(True):
        return after.astype(before.dtype)
