"""Dataflow: who reads what, and what depends on what."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from c2jax.ir.graph import STREAM, Graph, Node, Var


def needed(nodes: Sequence[Node], wanted: Iterable[Var], given: Iterable[Var] = ()) -> list[Node]:
    """The nodes that it takes to compute `wanted` when `given` is at hand."""
    given = set(given)
    live, kept = set(wanted) - given, []
    for node in reversed(nodes):
        if not live.isdisjoint(node.outputs):
            kept.append(node)
            live.update(var for var in node.inputs if var not in given)
    return kept[::-1]


def computing(graph: Graph, outputs: Iterable[Var]) -> Graph:
    """The part of a graph that computes these outputs."""
    outputs = tuple(outputs)
    return replace(graph, nodes=tuple(needed(graph.nodes, outputs)), outputs=outputs)


def reached(nodes: Iterable[Node], sources: Iterable[Var]) -> set[Var]:
    """The sources, and all that depends on them."""
    found = set(sources)
    for node in nodes:
        if not found.isdisjoint(node.inputs):
            found.update(node.outputs)
    return found


def free_variables(nodes: Iterable[Node]) -> dict[Var, Node]:
    """What the nodes read but do not make, each with its first reader."""
    return Graph(tuple(nodes), ()).inputs


def readers(graph: Graph) -> Counter[Var]:
    """How often each variable is read. Being an output counts once."""
    return Counter([*(var for node in graph.nodes for var in node.inputs), *graph.outputs])


def looked_up(graph: Graph) -> set[Var]:
    """The tables of which it picks rows."""
    return {node.inputs[node.traits.lookup[0]] for node in graph.nodes if node.traits.lookup}


def streams(graph: Graph) -> dict[int, Node]:
    """The seed of each random stream that the graph draws from, with the first node that does."""
    return {int(var.name): node for var, node in graph.inputs.items() if var.version == STREAM}


def walk(nodes: Iterable[Node]) -> Iterator[Node]:
    """Each node, followed by those in its subgraphs and by the one that it wraps or differentiates."""
    for node in nodes:
        yield node
        if isinstance(inner := node.arguments.get("of"), Node):
            yield from walk([inner])
        for subgraph in node.subgraphs.values():
            yield from walk(subgraph.nodes)


def map_leaves(function: Callable[[Node], Node], nodes: Iterable[Node]) -> tuple[Node, ...]:
    """Replace each node that has no subgraphs, however deep it lies in those of others."""

    def mapped(node: Node) -> Node:
        subgraphs = {name: replace(g, nodes=map_leaves(function, g.nodes)) for name, g in node.subgraphs.items()}
        return replace(node, subgraphs=subgraphs) if subgraphs else function(node)

    return tuple(map(mapped, nodes))


def known_while_tracing(nodes: Sequence[Node], wanted: Iterable[Var] = ()) -> tuple[set[Node], set[Var]]:
    """The nodes to evaluate while tracing, and the variables that must have actual values by then.

    Those are the static and host inputs, `wanted`, and all that leads to them, back to where only a shape is read.
    """
    early, known = set(), set(wanted)
    for node in reversed(nodes):
        known.update(node.inputs if node.host else (node.inputs[i] for i in node.traits.static))
        slots = {slot for slot, var in enumerate(node.outputs) if var in known}
        if slots:
            early.add(node)
        if slots.difference(node.traits.shape_outputs):
            known.update(node.inputs)
    return early, known
