"""Passes for a graph that is a function of some outputs: drop what they do not need, and compute constants once."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import TypeAlias

from c2jax.ir.analysis import computing, needed, readers
from c2jax.ir.graph import Graph, Node, Var
from c2jax.passes.partition import has_per_box_subnet
from c2jax.values import Value

Evaluate: TypeAlias = Callable[[Graph, Mapping[Var, Value]], Mapping[Var, Value]]


def prune(graph: Graph, outputs: Iterable[Var]) -> Graph:
    """Only what the outputs need, and the operators that do nothing but write a file."""
    outputs = tuple(outputs)
    writers = [node for node in graph.nodes if node.traits.unsafe and not node.outputs]
    kept = {*writers, *needed(graph.nodes, [*outputs, *(var for node in writers for var in node.inputs)])}
    return replace(graph, nodes=tuple(node for node in graph.nodes if node in kept), outputs=outputs)


def fold_constants(graph: Graph, evaluate: Evaluate) -> Graph:
    """What depends on constants alone becomes a constant."""
    known, once, rest = set(graph.constants), list[Node](), list[Node]()
    for node in graph.nodes:
        folds = node.outputs and known.issuperset(node.inputs) and not (node.traits.unsafe or node.subgraphs)
        (once if folds else rest).append(node)
        known.update(node.outputs if folds else ())
    if not once:
        return graph
    remainder = replace(graph, nodes=tuple(rest))
    read = readers(remainder)
    folded = Graph(tuple(once), tuple(var for node in once for var in node.outputs if var in read), name=graph.name)
    values = evaluate(folded, {var: graph.constants[var] for var in folded.inputs})
    return replace(remainder, constants={**graph.constants, **values})


def bind_branches(graph: Graph) -> Graph:
    """A detector keeps its head in an If, whose branches are prepared apart. They need their constants for that."""
    read = readers(graph)

    def bound(node: Node) -> Node:
        live = tuple(var for var in node.outputs if var in read)
        dead = {var.name for var in node.outputs}.difference(var.name for var in live)
        constants = {Var(var.name): graph.constants[var] for var in node.inputs if var in graph.constants}
        branches = {
            name: replace(
                computing(branch, (var for var in branch.outputs if var.name not in dead)), constants=constants
            )
            for name, branch in node.subgraphs.items()
        }
        return replace(node, outputs=live, subgraphs=branches)

    nodes = [bound(node) if node.op.name == "If" and has_per_box_subnet(node) else node for node in graph.nodes]
    return replace(graph, nodes=tuple(nodes))


def drop_unused_constants(graph: Graph) -> Graph:
    read = readers(graph)
    return replace(graph, constants={var: value for var, value in graph.constants.items() if var in read})
