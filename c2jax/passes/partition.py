"""Decide which nodes run on the host, and where one compiled segment ends and the next begins."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from c2jax.ir.analysis import known_while_tracing
from c2jax.ir.graph import STREAM, Graph, Node, Var
from c2jax.values import Value

MOST_STATIC = 8  # elements: enough for a shape
_LONG_GRAPH, _SEGMENT_LENGTH = 2000, 500  # nodes. Beyond the first number, XLA's time grows faster than the program


def partition(graph: Graph, donated: Collection[Var] = ()) -> Graph:
    """Literals read nothing, so they go first, where they cut no segment."""
    nodes = sorted(graph.nodes, key=lambda node: not node.traits.literal)
    return replace(graph, nodes=tuple(_cut_long(_place_detector_heads(nodes), graph, donated)))


def stages(graph: Graph) -> list[Graph]:
    """The parts of a partitioned graph, in order: each host node, and each segment between them."""
    runs: list[list[Node]] = []
    for node in graph.nodes:
        if not runs or node.cut or runs_on_host(node) or runs_on_host(runs[-1][-1]):
            runs.append([])
        runs[-1].append(node)
    later, found = set(graph.outputs), []
    for run in reversed(runs):
        read = dict.fromkeys(var for node in run for var in node.inputs)
        outputs = tuple(var for node in run for var in node.outputs if var in later)
        constants = {var: graph.constants[var] for var in read if var in graph.constants}
        found.append(Graph(tuple(run), outputs, constants, graph.name))
        later.update(read)
    return found[::-1]


def runs_on_host(node: Node) -> bool:
    return node.host or node.traits.literal


def has_per_box_subnet(node: Node) -> bool:
    """Whether it is a block with a subnet that works box by box."""
    return node.traits.block and any(each.traits.per_box for graph in node.subgraphs.values() for each in graph.nodes)


def to_host(graph: Graph, nodes: Collection[Node], reason: str) -> Graph:
    return replace(graph, nodes=tuple(replace(node, on_host=reason) if node in nodes else node for node in graph.nodes))


def is_key(var: Var, value: Value) -> bool:
    """Whether a value is small enough to be part of a compiled program's key."""
    return var.version != STREAM and hasattr(value, "dtype") and np.size(value) <= MOST_STATIC


def cut_before_shape(graph: Graph, data: Collection[Var]) -> Graph | None:
    """Cut before the first node whose shape is computed from `data`, so that the key holds the shape, not the data."""
    derived: set[Var] = set()
    for index, node in enumerate(graph.nodes):
        if any(node.inputs[i] in derived for i in node.traits.static):
            marked = replace(node, cut="its shape is computed from data")
            return replace(graph, nodes=(*graph.nodes[:index], marked, *graph.nodes[index + 1 :]))
        if any(var in derived or var in data for var in node.inputs):
            derived.update(var for i, var in enumerate(node.outputs) if i not in node.traits.shape_outputs)
    return None


def _place_detector_heads(nodes: Sequence[Node]) -> Iterable[Node]:
    """A head inside an If can be padded only as a program of its own, so that If goes to the host."""
    from_host = {var for node in nodes if node.host for var in node.outputs}
    compiled_reads = {var for node in nodes if not (node.host or has_per_box_subnet(node)) for var in node.inputs}
    for node in nodes:
        measures = node.inputs and node.traits.shape_outputs == (0,) and len(node.outputs) == 1
        if measures and from_host.issuperset(node.inputs) and compiled_reads.isdisjoint(node.outputs):
            yield replace(node, on_host="it measures a host result, and would compile for each size")
        else:
            yield replace(node, on_host="its branches are padded apart") if has_per_box_subnet(node) else node


def _cut_long(nodes: Iterable[Node], graph: Graph, donated: Collection[Var]) -> list[Node]:
    """Cut a long graph, but not where a shape would become data, nor after its first update in place."""
    nodes = list(nodes)
    if len(nodes) <= _LONG_GRAPH:
        return nodes
    known, length = known_while_tracing(nodes)[1], 0
    updates = {graph.updates[var] for var in donated if var in graph.updates}
    last_use: Mapping[Var, int] = {var: i for i, node in enumerate(nodes) for var in node.inputs if var in known}
    open_until = 0
    for index, node in enumerate(nodes):
        if length >= _SEGMENT_LENGTH and index > open_until:
            nodes[index], length = replace(node, cut="the graph is long"), 0
        length = 0 if runs_on_host(node) else length + 1
        open_until = max([open_until, *(last_use.get(var, 0) for var in node.outputs if not runs_on_host(node))])
        if not updates.isdisjoint(node.outputs):
            break
    return nodes
