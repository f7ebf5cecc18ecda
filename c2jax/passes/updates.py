"""Split a step that trains embedding tables in two: the forward and backward passes, and then the updates.

Nobody waits for the second part, so it overlaps with the feeding of the next batch.
"""

from collections.abc import Collection
from dataclasses import replace

from c2jax.ir.analysis import free_variables, looked_up
from c2jax.ir.graph import Graph, Node, Var
from c2jax.ir.table import wrapped
from c2jax.ops.pullback import PULLBACK

_LINEAR = ("Gather", "SparseLengthsSum", "SparseLengthsMean", "SparseLengthsWeightedSum")


def split_updates(graph: Graph, donated: Collection[Var]) -> tuple[Graph, Graph] | None:
    """The second graph has every node that writes a donated blob. The first gives it what else it reads."""
    if not donated or looked_up(graph).isdisjoint(donated):
        return None
    names = {var.name for var in donated}
    final = set(graph.updates.values()).difference(var for node in graph.nodes for var in node.inputs)
    late: list[Node] = []
    made: set[Var] = set()
    for node in graph.nodes:
        if not made.isdisjoint(node.inputs) or any(var.name in names or var in final for var in node.outputs):
            late.append(node)
            made.update(node.outputs)
    if any(node.subgraphs or node.traits.static or "of" in node.arguments for node in late):  # more than updates
        return None
    # A sparse gradient is many times the size of its source. Made just before its update, it stays in the cache.
    wanted = {*graph.outputs, *(var for node in set(graph.nodes).difference(late) for var in node.inputs)}
    moved = {*late, *(node for node in graph.nodes if _is_sparse_gradient(node) and wanted.isdisjoint(node.outputs))}
    late = [node for node in graph.nodes if node in moved]
    handed_on = [var for var in free_variables(late) if var not in graph.inputs and var not in graph.constants]
    outputs = tuple(dict.fromkeys([*(var for var in graph.outputs if var not in made), *handed_on]))
    return (
        replace(graph, nodes=tuple(node for node in graph.nodes if node not in moved), outputs=outputs),
        replace(graph, nodes=tuple(late), outputs=tuple(var for var in graph.outputs if var in made)),
    )


def _is_sparse_gradient(node: Node) -> bool:
    """One that reads no row of its table."""
    of_table = node.op is PULLBACK and node.arguments["sparse"] and node.arguments["varied"] == (0,)
    return of_table and wrapped(node).op.name in _LINEAR
