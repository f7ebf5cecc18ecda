"""On a CPU, a batch of large images goes through a net's first layers a few images at a time.

What one layer writes is then still in the cache when the next reads it. The later layers take the whole batch,
since their weights outweigh their images.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from itertools import takewhile
from typing import Any

import jax

from c2jax.runtime.interpret import interpret
from c2jax.runtime.node import Node, Var, free_variables
from c2jax.values import Value

_LARGE = 2**19  # bytes of one image, as some layer leaves it
_CACHE = 2**22  # bytes of one chunk


def in_chunks(
    nodes: Sequence[Node], given: Mapping[Var, Value], batch: Collection[Var], outputs: Collection[Var]
) -> Sequence[Node]:
    """The nodes, with the first of them as one that loops over the inputs in `batch`, if that pays."""
    if (size := batch_size(given, batch)) < 2:
        return nodes
    each = image_bytes(nodes, given, batch, outputs)
    chunk = max((n for n in range(1, size + 1) if size % n == 0 and n * max(each, default=0) <= _CACHE), default=1)
    end = max((i + 1 for i, image in enumerate(each) if image >= _LARGE), default=0)
    if chunk == size or not end:
        return nodes
    later = {*outputs, *(var for node in nodes[end:] for var in node.inputs)}
    return [_loop(nodes[:end], set(batch), later, chunk), *nodes[end:]]


def batch_size(given: Mapping[Var, Value], batch: Collection[Var]) -> int:
    """How many images each variable in `batch` holds, or 0 unless they all hold as many."""
    shapes: set[tuple[int, ...]] = {getattr(given[var], "shape", ()) for var in batch}
    sizes = {shape[0] if len(shape) >= 4 else 0 for shape in shapes}
    return sizes.pop() if len(sizes) == 1 else 0


def image_bytes(
    nodes: Sequence[Node], given: Mapping[Var, Value], batch: Collection[Var], outputs: Collection[Var]
) -> list[int]:
    """What each node writes for one image, as far as the nodes keep the images apart."""
    read = {*outputs, *(var for node in nodes for var in node.inputs)}
    first = list(takewhile(lambda node: node.rowwise and not node.static and read.isdisjoint(node.outputs[1:]), nodes))
    types = dict(given) | jax.eval_shape(partial(_first_outputs, first), given)
    rows, size = set(batch), batch_size(given, batch)
    apart = takewhile(lambda node: _keeps_rows(node, types, rows, size), first)
    return [sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(types[n.outputs[0]])) // size for n in apart]


def _first_outputs(nodes: Sequence[Node], given: Mapping[Var, Value]) -> dict[Var, Value]:
    env = interpret(nodes, given)
    return {node.outputs[0]: env[node.outputs[0]] for node in nodes}


def _keeps_rows(node: Node, types: Mapping[Var, Any], rows: set[Var], size: int) -> bool:
    """Adds the node's output to `rows`, the variables that have one row for each image."""
    slots = {i for i, var in enumerate(node.inputs) if var in rows}
    shapes = {i: types[node.inputs[i]].shape for i in node.rowwise}
    rank = max(map(len, shapes.values()))
    whole = all((len(s) < rank or s[0] == 1) and s[:1] != (size,) for i, s in shapes.items() if i not in slots)
    aligned = slots and all(len(shapes.get(i, ())) == rank for i in slots)
    rows.add(node.outputs[0])
    return bool(aligned and whole and types[node.outputs[0]].shape[:1] == (size,))


def _loop(nodes: Sequence[Node], batch: set[Var], later: set[Var], chunk: int) -> Node:
    inputs, outputs = tuple(free_variables(nodes)), tuple(n.outputs[0] for n in nodes if n.outputs[0] in later)

    def call(*values: Value, count: Any = None) -> list[Value]:
        given = dict(zip(inputs, values, strict=True))

        def body(images: dict[Var, Value]) -> list[Value]:
            env = interpret(nodes, given | images)
            return [env[var] for var in outputs]

        images = {var: given[var] for var in inputs if var in batch}
        results = jax.lax.map(body, jax.tree.map(lambda x: x.reshape(len(x) // chunk, chunk, *x.shape[1:]), images))
        return jax.tree.map(lambda y: y.reshape(math.prod(y.shape[:2]), *y.shape[2:]), results)

    return Node(nodes[0].site, call, inputs, outputs, composite=True)
