"""Lists in a caller's own trace, where their lengths are not known and their items may be padded.

`padding` does this for c2jax's own programs, which are told how many rows are real. Here a schema says which lengths
count which items, so that number is their sum.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from c2jax.errors import BlobError
from c2jax.ir.analysis import reached
from c2jax.ir.graph import Graph, Node, Var
from c2jax.ir.table import Primitive
from c2jax.kernels.segments import per_row
from c2jax.ops.registry import built_in
from c2jax.passes.bounded import LIST_OUTPUTS, bounded, positions
from c2jax.passes.padding import MASKED
from c2jax.values import Value

_FILL, _GATHER, _COPY = map(built_in, ("ConstantFill", "Gather", "Copy"))
_LENGTHS_SLOT = {"LengthsToSegmentIds": 0, "LengthsRangeFill": 0, "LengthsTile": 1}
# More rows in all the inputs of these only add rows to their output.
_KEEP_FIRST_ROWS = {"ConstantFill", "LengthsToRanges", "MarginRankingCriterion"}


def sized(graph: Graph, ragged: Mapping[Var, Var]) -> Graph:
    """Operators that write a row for each item of a list take that number from the items, and not from the lengths.

    `ragged` maps the items of lists to their lengths.
    """
    items = {lengths: each for each, lengths in reversed(list(ragged.items()))}  # the first is made earliest
    nodes: list[Node] = []
    for node in graph.nodes:
        slot = _LENGTHS_SLOT.get(node.op.name)
        known = slot is not None and node.inputs[slot] in items and node.arguments["size"] is None
        nodes += _by_position(node, items[node.inputs[slot or 0]]) if known else [node]
        if node.op.name in ("Copy", "Alias") and node.inputs[0] in items:
            items.setdefault(node.outputs[0], items[node.inputs[0]])
        if slots := LIST_OUTPUTS.get(node.op.name):
            items.setdefault(node.outputs[slots[1]], node.outputs[slots[0]])
    return replace(graph, nodes=tuple(nodes))


def _by_position(node: Node, items: Var) -> Iterator[Node]:
    like, owners, places = map(node.outputs[0].derive, ("like", "owners", "places"))
    yield _FILL(node.site, [items], [like])  # 64-bit ids themselves would be narrowed
    yield _POSITIONS(node.site, [node.inputs[-1], like], [owners, places])
    if node.op.name == "LengthsTile":
        yield _GATHER(node.site, [node.inputs[0], owners], node.outputs)
    else:
        yield _COPY(node.site, [places if node.op.name == "LengthsRangeFill" else owners], node.outputs)


def _positions(lengths: Value, like: Value) -> Sequence[Value]:
    """Those of padding are zeros, which are valid as indices."""
    owners, places = positions(lengths, len(like))
    return [jnp.where(owners < len(lengths), each, 0) for each in (owners, places)]


def _real(rows: Value, lengths: Value, *, averages: bool) -> Sequence[Value]:
    """Zeros for the padding. With `averages`, the other rows make up for it in a mean."""
    count = jnp.sum(lengths, dtype=np.int32)
    is_real = per_row(jnp.arange(len(rows), dtype=np.int32) < count, rows)
    return [jnp.where(is_real, rows * (len(rows) / jnp.maximum(count, 1)).astype(rows.dtype) if averages else rows, 0)]


_REAL = Primitive("RealRows", _real)
_POSITIONS = Primitive("ListPositions", _positions, differentiable=False, ragged=(1,), ragged_outputs=(0, 1))
_COUNT = Primitive("ListCount", lambda lengths: [jnp.sum(lengths, dtype=np.int32)], differentiable=False)


def masked(graph: Graph, padded: Mapping[Var, Var], fed: Collection[Var], shown: bool = False) -> Graph:
    """The graph for a trace, with host operators in their bounded forms, and all that reads padding told of it.

    `padded` maps items to their lengths, and `fed` is the whole batch. With `shown`, outputs may have padding.
    """
    nodes, stuck = _settled(graph, padded, fed, shown)
    if stuck:
        items, why = next(iter(stuck.items()))
        raise BlobError(f"The list {items.name!r} is padded, but {why}. Pass pad=False to `prepare`.")
    return replace(graph, nodes=tuple(nodes))


def unpaddable(graph: Graph, ragged: Mapping[Var, Var], fed: Collection[Var]) -> set[Var]:
    """The items that `masked` would refuse."""
    refused: set[Var] = set()
    while stuck := _settled(graph, {x: n for x, n in ragged.items() if n not in refused}, fed, False)[1]:
        refused.update(ragged[items] for items in stuck)
    return {items for items, lengths in ragged.items() if lengths in refused}


class _Padding(NamedTuple):
    lengths: Var
    origins: frozenset[Var]  # the lists that it came with: fed ones, and those that bounded forms made


def _settled(
    graph: Graph, padded: Mapping[Var, Var], fed: Collection[Var], shown: bool
) -> tuple[list[Node], dict[Var, str]]:
    """An operator stays on the host if the padding of its bounded form would get stuck."""
    varying = reached(graph.nodes, fed)
    on_host: set[Var] = set()
    while True:
        nodes, stuck = _follow(graph, padded, varying, on_host, shown)
        if not (made := stuck.keys() - padded.keys()):
            return nodes, stuck
        on_host |= made


def _follow(
    graph: Graph, padded: Mapping[Var, Var], varying: Collection[Var], on_host: set[Var], shown: bool
) -> tuple[list[Node], dict[Var, str]]:
    """The new nodes, and the lists whose padding would get into a result, each with the reason."""
    padding = {items: _Padding(lengths, frozenset([items])) for items, lengths in padded.items()}
    nodes: list[Node] = []
    stuck: dict[Var, str] = {}
    for node in graph.nodes:
        read = {slot: padding[var] for slot, var in enumerate(node.inputs) if var in padding}
        origins = frozenset().union(*(each.origins for each in read.values()))
        form, slots = bounded(node) if on_host.isdisjoint(node.outputs) else None, LIST_OUTPUTS.get(node.op.name)
        if form and slots:
            items, lengths = (node.outputs[slot] for slot in slots)
            padding[items] = _Padding(lengths, frozenset([items]))
            nodes.append(form)
        elif not read:
            nodes.append(form or node)
        elif _totals(node):
            nodes += _over_real_rows(node, read[0].lengths)
        elif (passed := _passes_padding(node, read.keys(), varying, graph)) is None:
            stuck = dict.fromkeys(sorted(origins), f"{node.site.describe()} would take the padding for data") | stuck
        else:
            lengths = read[min(read)].lengths
            padding |= {node.outputs[slot]: _Padding(lengths, origins) for slot in passed}
            nodes += _counted(node, lengths) if node.traits.counted else [node]
    for var in () if shown else filter(padding.__contains__, graph.outputs):
        stuck = dict.fromkeys(sorted(padding[var].origins), f"{var.name!r} has a row for each of its items") | stuck
    return nodes, stuck


def _passes_padding(node: Node, slots: Collection[int], varying: Collection[Var], graph: Graph) -> Sequence[int] | None:
    """The outputs that are padded if these inputs are. None if the padding would change real rows."""
    traits, padded = node.traits, set(slots)
    if node.host:
        return None
    if traits.ragged:
        return traits.ragged_outputs if padded == set(traits.ragged) else None
    if node.op.name in _KEEP_FIRST_ROWS and not traits.static:
        return (0,) if len(padded) == len(node.inputs) else None
    others = [node.inputs[slot] for slot in traits.rows if slot not in padded]
    if not padded.issubset(traits.rows) or any(var in varying for var in others):
        return None
    # Another output, such as Reshape's old shape, could tell of the padding.
    read = {*graph.outputs, *(var for each in graph.nodes for var in each.inputs)} if node.outputs[1:] else set()
    return (0,) if read.isdisjoint(node.outputs[1:]) else None


def _totals(node: Node) -> bool:
    """Whether it adds up all its rows, as the losses of ranking do."""
    sums_front = node.op.name == "ReduceFrontSum" and node.arguments["num_reduce_dim"] > 0
    return len(node.inputs) == 1 and (sums_front or node.op.name in ("SumElements", "AveragedLoss"))


def _over_real_rows(node: Node, lengths: Var) -> list[Node]:
    real, averages = node.outputs[0].derive("real"), node.op.name == "AveragedLoss" or node.arguments.get("average")
    return [_REAL(node.site, [*node.inputs, lengths], [real], averages=bool(averages)), replace(node, inputs=(real,))]


def _counted(node: Node, lengths: Var) -> list[Node]:
    count = node.outputs[0].derive("count")
    return [_COUNT(node.site, [lengths], [count]), MASKED(node, inputs=(*node.inputs, count))]
