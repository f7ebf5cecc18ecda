"""Optimization barriers, where XLA would otherwise copy a table or repeat a chain of work."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import jax

from c2jax.ir.analysis import looked_up
from c2jax.ir.graph import Graph, Node, Var
from c2jax.ir.table import Primitive
from c2jax.values import Value, is_traced

_LONGEST_CHAIN = 8  # nodes


def _barrier(*values: Value) -> list[Value]:
    """Values that are known while tracing stay known."""
    tied = jax.lax.optimization_barrier(
        {i: x for i, x in enumerate(values) if isinstance(x, jax.Array) and is_traced(x)}
    )
    return [tied.get(i, x) for i, x in enumerate(values)]


BARRIER = Primitive("Barrier", _barrier, transparent=True)


def order_reads_before_updates(graph: Graph, donated: Collection[Var]) -> Graph:
    """Tie each reader of a donated table to that table. Unless its update must wait for them, XLA copies it."""
    tables = looked_up(graph).intersection(donated)

    def tied(node: Node) -> list[Var]:
        written = {var.name for var in node.outputs}
        read = [var for var in dict.fromkeys(node.inputs) if var in tables and var.name not in written]
        return [*read, *node.outputs] if read else []

    return _with_barriers(graph, tied, "ordered") if tables else graph


def bound_fusion(graph: Graph) -> Graph:
    """XLA fuses a chain of cheap operators into each output on it, at a cost that grows with the square of its length.

    A script leaves every blob in its workspace. An output is stored anyway, so a barrier after one loses nothing.
    """
    stored = set(graph.outputs).intersection(var for node in graph.nodes for var in node.inputs)
    depths: dict[Var, int] = {}

    def tied(node: Node) -> list[Var]:
        depth = 1 + max((depths.get(var, 0) for var in node.inputs), default=0)
        depth = 0 if node.traits.weights and node.traits.rowwise else depth  # XLA repeats no layer
        computed = [var for i, var in enumerate(node.outputs) if i not in node.traits.shape_outputs]
        ends = [var for var in computed if var in stored] if depth >= _LONGEST_CHAIN else []
        depths.update({var: 0 if var in ends else depth for var in node.outputs})
        return ends

    return _with_barriers(graph, tied, "stored") if stored else graph


def _with_barriers(graph: Graph, tied: Callable[[Node], Sequence[Var]], role: str) -> Graph:
    """A barrier over the variables that `tied` gives, after each node. Later nodes read what comes out of it."""
    nodes: list[Node] = []
    current: dict[Var, Var] = {}
    for node in graph.nodes:
        through = tied(node)
        inputs = tuple(current.get(var, var) for var in node.inputs)
        before = {var: var.derive(f"not {role}") for var in node.outputs if var in through}
        outputs = tuple(before.get(var, var) for var in node.outputs)
        nodes.append(
            node if (inputs, outputs) == (node.inputs, node.outputs) else replace(node, inputs=inputs, outputs=outputs)
        )
        if through:
            entering = [before.get(var) or current.get(var, var) for var in through]
            current |= {var: var.derive(f"{role} {len(nodes)}") for var in through if var not in before}
            nodes.append(BARRIER(node.site, entering, [current.get(var, var) for var in through]))
    return replace(graph, nodes=tuple(nodes))
