"""Let a segment take its lists of ids or boxes padded, with the number of real rows as a further input."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from c2jax.ir.analysis import needed
from c2jax.ir.graph import Graph, Node, Var
from c2jax.ir.interpret import call
from c2jax.ir.shapes import infer
from c2jax.ir.table import Wrapper, wrapped
from c2jax.values import Value

_COUNT = Var("", role="count")


class _Rows(NamedTuple):
    """The slots of a node that share their first axis."""

    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


@dataclass(frozen=True)
class Axis:
    """Variables that share their first axis, and the nodes that work along it.

    Caffe2 concatenates the sparse gradients of a shared table. That makes an axis from others, its `parts`.
    """

    variables: frozenset[Var]
    nodes: Mapping[Node, _Rows]
    joins: tuple[Node, ...] = ()
    parts: tuple[int, ...] = ()  # places in the list of axes, where those without parts come first
    count: Var = _COUNT  # the input that holds its number of real rows

    @property
    def per_box(self) -> bool:
        return any(node.traits.per_box for node in self.nodes)


def pad(graph: Graph, axes: Sequence[Axis]) -> Graph:
    replaced: dict[Node, Node] = {}
    for axis in axes:
        counted = [node for node in axis.nodes if node.traits.ragged]
        replaced |= {node: MASKED(node, inputs=(*node.inputs, axis.count)) for node in counted}
        compact = COMPACT_BOXES if axis.per_box else COMPACT
        counts = [axes[part].count for part in axis.parts]
        replaced |= {join: compact(join, inputs=(*join.inputs, *counts)) for join in axis.joins}
    return replace(graph, nodes=tuple(replaced.get(node, node) for node in graph.nodes)) if replaced else graph


def why_not_padded(graph: Graph, axes: Sequence[Axis], types: Mapping[Var, Value]) -> str | None:
    """Only the padded shapes show whether each node takes them, keeps the rows first, and broadcasts none."""
    declared = not any(axis.joins or any(node.traits.rows for node in axis.nodes) for axis in axes)
    if declared and all(x.size for x in jax.tree.leaves(list(types.values()))):  # an empty table has no row to pad with
        return None
    ends = [var for axis in axes for node in (*axis.nodes, *axis.joins) for var in (*node.inputs, *node.outputs)]
    found = infer(needed(pad(graph, axes).nodes, ends), types)
    if found.errors:
        return str(next(iter(found.errors.values())))
    for node, rows in (each for axis in axes for each in axis.nodes.items() if each[0].traits.rows and each[0].outputs):
        if any(found.of.get(var) is None for var in (*(node.inputs[i] for i in node.traits.rows), node.outputs[0])):
            return f"{node.site.describe()} has shapes that depend on data"
        shapes = {i: np.shape(found.of[node.inputs[i]]) for i in node.traits.rows}
        rank, length = max(map(len, shapes.values())), np.shape(found.of[node.outputs[0]])[:1]
        for i, shape in shapes.items():
            whole = len(shape) < rank or shape[:1] == (1,) or i in node.traits.static
            if not ((len(shape), shape[:1]) == (rank, length) if i in rows.inputs else whole):
                return f"{node.site.describe()} would mix padding with real rows"
    return None


class _Masked(Wrapper):
    """A node, with the number of its real rows for a last input."""

    def call(self, node: Node, *inputs: Value, count: Any = None) -> Sequence[Value]:
        return call(wrapped(node), *inputs[:-1], count=inputs[-1])


class _Compact(Wrapper):
    """A Concat of padded parts and then their counts, which leaves all the padding at the end."""

    def call(self, node: Node, *inputs: Value, count: Any = None) -> Sequence[Value]:
        parts, counts = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
        rows, start = call(wrapped(node), *parts)[0], np.int32(0)
        for part, real in zip(parts, counts, strict=True):
            rows = jax.lax.dynamic_update_slice_in_dim(rows, part.reshape(len(part), *rows.shape[1:]), start, 0)
            start += real
        # Boxes all fit the capacity of one part.
        return [rows[: len(parts[0])] if self is COMPACT_BOXES else rows, jnp.stack(counts)][: len(node.outputs)]


MASKED, COMPACT, COMPACT_BOXES = _Masked("Masked"), _Compact("Compact"), _Compact("CompactBoxes")


def ragged_axes(graph: Graph, exact: Collection[Var]) -> list[Axis]:
    """The axes that may be padded: every node that touches one allows it, and at least one expects it."""
    if not any(map(_expects, graph.nodes)):
        return []
    read = {var for node in graph.nodes for var in node.inputs}
    joins = [node for node in graph.nodes if _joins_rows(node) and read.isdisjoint(node.outputs[1:])]
    while True:
        others = [node for node in graph.nodes if node not in joins]
        groups = _groups(_rows_of(others, joins, read.union(graph.outputs)), {*exact, *graph.constants}, joins)
        axes = [axis for axis in groups if not axis.joins and any(map(_expects, axis.nodes))]
        place = {var: index for index, axis in enumerate(axes) for var in axis.variables}
        for axis in groups:
            parts = {tuple(place.get(var, -1) for var in join.inputs) for join in axis.joins}
            if len(parts) == 1 and -1 not in min(parts) and (axis.per_box or axis.variables.isdisjoint(graph.inputs)):
                axes.append(replace(axis, parts=min(parts)))
        sound = [join for axis in axes for join in axis.joins]
        if len(sound) == len(joins):
            return [replace(axis, count=_COUNT.derive(str(index))) for index, axis in enumerate(axes)]
        joins = sound  # the others need exact inputs, like any operator


def _expects(node: Node) -> bool:
    return node.traits.counted or node.traits.per_box


def _rows_of(nodes: Sequence[Node], joins: Sequence[Node], used: set[Var]) -> dict[Node, _Rows]:
    """What each node declares. A rowwise node that a ragged axis reaches carries that axis too."""
    # Another output, such as Reshape's old shape, could tell of the padding.
    rowwise = {
        node for node in nodes if node.traits.rows and not node.traits.ragged and used.isdisjoint(node.outputs[1:])
    }
    reached = {join.outputs[0] for join in joins}
    for node in reversed(nodes):  # boxes may be scaled on their way to the operator that expects them
        if node.traits.per_box or (node.traits.ragged and not reached.isdisjoint(node.outputs)):
            reached.update(node.inputs[i] for i in node.traits.ragged)
        elif node in rowwise and not reached.isdisjoint(node.outputs):
            reached.add(node.inputs[node.traits.rows[0]])
    found = {}
    for node in nodes:
        found[node] = _Rows(node.traits.ragged, node.traits.ragged_outputs)
        if node in rowwise and (slots := tuple(i for i in node.traits.rows if node.inputs[i] in reached)):
            found[node] = _Rows(slots, (0,)[: len(node.outputs)])
        if _expects(node) or any(node.inputs[i] in reached for i in found[node].inputs):
            reached.update(_along(node, found[node]))
    return found


def _along(node: Node, rows: _Rows) -> frozenset[Var]:
    return frozenset({*(node.inputs[i] for i in rows.inputs), *(node.outputs[i] for i in rows.outputs)})


def _groups(nodes: Mapping[Node, _Rows], exact: set[Var], joins: Sequence[Node]) -> list[Axis]:
    """The axes that none of `nodes` needs unpadded."""
    groups = {join.outputs[0]: frozenset(join.outputs[:1]) for join in joins}
    for node, rows in nodes.items():
        shared = _along(node, rows)
        merged = shared.union(*(groups.get(var, ()) for var in shared))
        groups.update(dict.fromkeys(merged, merged))
        exact.update(var for i, var in enumerate(node.inputs) if i not in rows.inputs)
        exact.update(var for i, var in enumerate(node.outputs) if i not in rows.outputs)
    # In the order of the nodes, which names do not affect.
    members: dict[frozenset[Var], dict[Node, _Rows]] = {groups[join.outputs[0]]: {} for join in joins}
    for node, rows in nodes.items():
        if rows.inputs:
            members.setdefault(groups[node.inputs[rows.inputs[0]]], {})[node] = rows
    return [
        Axis(group, at, tuple(join for join in joins if join.outputs[0] in group))
        for group, at in members.items()
        if exact.isdisjoint(group)
    ]


def _joins_rows(node: Node) -> bool:
    return node.op.name == "Concat" and node.arguments.get("axis") == 0 and not node.arguments.get("add_axis")
