"""On a CPU, a batch of large images goes through a net's first layers a few images at a time.

What one layer writes is then still in the cache when the next reads it. The later layers take the whole batch,
since their weights outweigh their images.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any, NamedTuple

import jax

from c2jax.caches import bytes_in
from c2jax.ir.analysis import reached, readers
from c2jax.ir.graph import Graph, Node, Var
from c2jax.ir.interpret import interpret
from c2jax.ir.shapes import infer
from c2jax.ir.table import Operator
from c2jax.ir.traits import Traits
from c2jax.values import Value

_LARGE = 2**19  # bytes of one image, as some layer leaves it
_CACHE = 2**22  # bytes of one chunk


class Batch(NamedTuple):
    """The images among a graph's inputs, and the first nodes that they reach, as far as those keep them apart."""

    images: tuple[Var, ...]
    size: int
    bytes_per_image: Mapping[Node, int]  # that each of those nodes writes
    obstacle: str  # why the batch cannot be divided any further, if it is not up to the outputs


def find_batch(graph: Graph, types: Mapping[Var, Value], obstacle: str = "") -> Batch | None:
    """None unless the inputs hold several images. With an `obstacle` that the caller knows of, no node is looked at."""
    rows = {node.inputs[i] for node in graph.nodes for i in node.traits.rows}
    images = tuple(var for var in graph.inputs if var in rows and len(getattr(types[var], "shape", ())) >= 4)
    sizes = {types[var].shape[0] for var in images}
    if len(sizes) != 1 or (size := sizes.pop()) < 2:
        return None
    if obstacle or 2 * len(graph.outputs) > len(graph.nodes):
        return Batch(images, size, {}, obstacle or "most results are outputs, whose parts would have to be joined")
    read, varying = readers(graph), reached(graph.nodes, images)
    fixed = [node for node in graph.nodes if varying.isdisjoint(node.inputs)]
    layers = [node for node in graph.nodes if not varying.isdisjoint(node.inputs)]

    def is_rowwise(node: Node) -> bool:
        return bool(node.traits.rows) and not node.traits.static and not any(read[var] for var in node.outputs[1:])

    rowwise = list(takewhile(is_rowwise, layers))
    found = infer([*fixed, *rowwise] if rowwise else [], types).of
    apart = list(takewhile(lambda node: _keeps_rows(node, found, varying, size), rowwise))
    if len(apart) < len(layers):
        obstacle = f"{layers[len(apart)].site.describe()} is not known to keep images apart"
    elif not varying.issuperset(graph.outputs):
        obstacle = "an output does not come from the images"
    return Batch(images, size, {node: bytes_in(found[node.outputs[0]]) // size for node in apart}, obstacle)


def in_chunks(graph: Graph, types: Mapping[Var, Value], obstacle: str = "") -> Graph:
    """The first layers become one node that loops over the batch, if that pays."""
    if not (batch := find_batch(graph, types, obstacle)):
        return graph
    each = batch.bytes_per_image
    largest, layers = max(each.values(), default=0), list(each)
    chunk = max((n for n in range(1, batch.size + 1) if batch.size % n == 0 and n * largest <= _CACHE), default=1)
    layers = layers[: max((i + 1 for i, node in enumerate(layers) if each[node] >= _LARGE), default=0)]
    if chunk == batch.size or not layers:
        reason = "its images fit the cache" if each else batch.obstacle
        return replace(graph, notes=(*graph.notes, f"the batch is not taken in chunks: {reason}"))
    varying, inside = reached(graph.nodes, batch.images), set(layers)
    before = [node for node in graph.nodes if varying.isdisjoint(node.inputs)]
    after = [node for node in graph.nodes if not varying.isdisjoint(node.inputs) and node not in inside]
    later = {*graph.outputs, *(var for node in after for var in node.inputs)}
    body = Graph(tuple(layers), tuple(node.outputs[0] for node in layers if node.outputs[0] in later))
    arguments = {"chunk": chunk, "images": tuple(i for i, var in enumerate(body.inputs) if var in batch.images)}
    loop = Node(CHUNKS, layers[0].site, tuple(body.inputs), body.outputs, arguments, {"body": body})
    return replace(graph, nodes=(*before, loop, *after))


def _keeps_rows(node: Node, types: Mapping[Var, Any], varying: set[Var], size: int) -> bool:
    if any(types.get(var) is None for var in (*node.inputs, *node.outputs)) or not node.outputs:
        return False
    slots = {i for i, var in enumerate(node.inputs) if var in varying}
    shapes = {i: types[node.inputs[i]].shape for i in node.traits.rows}
    rank = max(map(len, shapes.values()))
    whole = all((len(s) < rank or s[0] == 1) and s[:1] != (size,) for i, s in shapes.items() if i not in slots)
    aligned = all(len(shapes.get(i, ())) == rank for i in slots)
    return aligned and whole and types[node.outputs[0]].shape[:1] == (size,)


class _Chunks(Operator):
    declared = Traits(transparent=True)

    def call(self, node: Node, *inputs: Value, count: Any = None) -> Sequence[Value]:
        body, chunk = node.subgraphs["body"], node.arguments["chunk"]
        given = dict(zip(body.inputs, inputs, strict=True))

        def run(images: dict[Var, Value]) -> list[Value]:
            env = interpret(body.nodes, given | images)
            return [env[var] for var in body.outputs]

        images = {var: x for i, (var, x) in enumerate(given.items()) if i in node.arguments["images"]}
        results = jax.lax.map(run, jax.tree.map(lambda x: x.reshape(len(x) // chunk, chunk, *x.shape[1:]), images))
        return list(jax.tree.map(lambda y: y.reshape(math.prod(y.shape[:2]), *y.shape[2:]), results))


CHUNKS = _Chunks("Chunks")
