"""Ragged inputs: lists of ids or boxes are padded to a few lengths, or a net would compile anew for every batch."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from c2jax.ops.checks import require
from c2jax.runtime.node import Node, Var, free_variables
from c2jax.values import Value, adopt

_LEAST_CAPACITY = 256
_BOX_CAPACITIES = (8, 25, 50, 100, 150, 300, 500, 1000)  # nets limit their boxes to round numbers
_TIGHT_FITS = 4
_SEVERAL = 4


@dataclass(frozen=True)
class Axis:
    """Variables that share their first axis, and the nodes that work along it.

    Caffe2 concatenates the sparse gradients of a shared table. That makes an axis from others, its `parts`.
    """

    variables: frozenset[Var]
    nodes: tuple[Node, ...]
    joins: tuple[Node, ...] = ()
    parts: tuple[int, ...] = ()  # places in the list of axes, where those without parts come first

    @property
    def per_box(self) -> bool:
        return any(node.per_box for node in self.nodes)


def ragged_axes(nodes: Sequence[Node], exact: set[Var], outputs: Collection[Var] = ()) -> list[Axis]:
    """The axes that may be padded: every node that touches one allows it, and at least one expects it."""
    read = {var for node in nodes for var in node.inputs}
    joins = [node for node in nodes if _joins_rows(node) and read.isdisjoint(node.outputs[1:])]
    fed = free_variables(nodes)
    while True:
        others = [node for node in nodes if node not in joins]
        groups = _groups(others, exact, joins, _carriers(others, joins, read.union(outputs)))
        axes = [axis for axis in groups if not axis.joins and any(map(_expects, axis.nodes))]
        place = {var: index for index, axis in enumerate(axes) for var in axis.variables}
        for axis in groups:
            parts = {tuple(place.get(var, -1) for var in join.inputs) for join in axis.joins}
            if len(parts) == 1 and -1 not in min(parts) and (axis.per_box or axis.variables.isdisjoint(fed)):
                axes.append(replace(axis, parts=min(parts)))
        sound = [join for axis in axes for join in axis.joins]
        if len(sound) == len(joins):
            return axes
        joins = sound  # the others need exact inputs, like any operator


def _expects(node: Node) -> bool:
    return node.counted or node.per_box


def _carriers(nodes: Sequence[Node], joins: Sequence[Node], used: set[Var]) -> dict[Node, Node]:
    """The rowwise nodes that a ragged axis reaches, each as if it had declared that axis."""
    # Another output, such as Reshape's old shape, could tell of the padding.
    rowwise = {node for node in nodes if node.rowwise and not node.ragged and used.isdisjoint(node.outputs[1:])}
    reached = {join.outputs[0] for join in joins}
    for node in reversed(nodes):  # boxes may be scaled on their way to the operator that expects them
        if node.per_box or (node.ragged and not reached.isdisjoint(node.outputs)):
            reached.update(node.inputs[i] for i in node.ragged)
        elif node in rowwise and not reached.isdisjoint(node.outputs):
            reached.add(node.inputs[node.rowwise[0]])
    carriers = {}
    for node in nodes:
        if node in rowwise and (slots := tuple(i for i in node.rowwise if node.inputs[i] in reached)):
            carriers[node] = replace(node, ragged=slots, ragged_outputs=(0,)[: len(node.outputs)])
        declared = carriers.get(node, node)
        if _expects(node) or any(node.inputs[i] in reached for i in declared.ragged):
            reached.update(_along(declared))
    return carriers


def _along(node: Node) -> frozenset[Var]:
    return frozenset({*(node.inputs[i] for i in node.ragged), *(node.outputs[i] for i in node.ragged_outputs)})


def _groups(nodes: Sequence[Node], exact: set[Var], joins: Sequence[Node], carriers: Mapping[Node, Node]) -> list[Axis]:
    """The axes that none of `nodes` needs unpadded."""
    exact = set(exact)
    groups = {join.outputs[0]: frozenset(join.outputs[:1]) for join in joins}
    nodes = [carriers.get(node, node) for node in nodes]  # none takes a count, so nothing looks the copies up
    for node in nodes:
        shared = _along(node)
        merged = shared.union(*(groups.get(var, ()) for var in shared))
        groups.update(dict.fromkeys(merged, merged))
        exact.update(var for i, var in enumerate(node.inputs) if i not in node.ragged)
        exact.update(var for i, var in enumerate(node.outputs) if i not in node.ragged_outputs)
    members: dict[frozenset[Var], list[Node]] = {group: [] for group in groups.values()}
    for node in nodes:
        if node.ragged:
            members[groups[node.inputs[node.ragged[0]]]].append(node)
    return [
        Axis(group, tuple(at), tuple(join for join in joins if join.outputs[0] in group))
        for group, at in members.items()
        if exact.isdisjoint(group)
    ]


def _joins_rows(node: Node) -> bool:
    return node.site.type == "Concat" and node.arguments.get("axis") == 0 and not node.arguments.get("add_axis")


def require_rowwise(axis: Axis, env: Mapping[Var, Value]) -> None:
    """Only the shapes show whether a rowwise node keeps the rows first, and broadcasts nothing along them."""
    for node in (node for node in axis.nodes if node.rowwise and node.outputs):
        shapes = {i: np.shape(env[node.inputs[i]]) for i in node.rowwise}
        rank, rows = max(map(len, shapes.values())), np.shape(env[node.outputs[0]])[:1]
        for i, shape in shapes.items():
            whole = len(shape) < rank or shape[:1] == (1,) or i in node.static
            require((len(shape), shape[:1]) == (rank, rows) if i in node.ragged else whole, "it mixes padded rows")


def with_joined(axes: Sequence[Axis], sizes: Mapping[int, Any]) -> dict[int, Any]:
    """The real size of every padded axis, given those of the axes that have no parts."""
    joined = {index: sum(sizes[part] for part in axis.parts) for index, axis in enumerate(axes) if axis.parts and sizes}
    return {**sizes, **joined}


def compacting(join: Node, counts: Sequence[Any], per_box: bool) -> Node:
    """A Concat of padded inputs that leaves all the padding at the end. Boxes all fit the capacity of one part."""

    def call(*parts: Value, count: Any = None) -> list[Value]:
        rows, start = join.call(*parts)[0], np.int32(0)
        for part, real in zip(parts, counts, strict=True):
            rows = jax.lax.dynamic_update_slice_in_dim(rows, part.reshape(len(part), *rows.shape[1:]), start, 0)
            start += real
        return [rows[: len(parts[0])] if per_box else rows, jnp.stack(counts)][: len(join.outputs)]

    return replace(join, call=call)


@dataclass
class Buckets:
    """The capacities that one segment has been compiled for. They affect its speed, never its answers.

    All axes are bucketed together: chosen apart, 26 id lists would make millions of combinations.
    """

    first: tuple[int, ...] | None = None
    capacities: list[tuple[int, ...]] = field(default_factory=list)

    def choose(self, sizes: tuple[int, ...]) -> tuple[int, ...] | None:
        """A capacity for each axis, or None for the sizes seen first, if they could be those of every batch."""
        self.first = self.first or sizes
        if sizes == self.first and not _look_ragged(sizes):
            return None
        headroom = 1.25 * 1.5 ** len(self.capacities)  # each miss widens the margins, which bounds the misses
        most = 4 * headroom * (sum(sizes) + _LEAST_CAPACITY * len(sizes))
        near = [known for known in self.capacities if sum(known) <= most]
        fitting = [known for known in near if all(n <= c for n, c in zip(sizes, known, strict=True))]
        if fitting:
            return min(fitting, key=sum)
        wanted = np.maximum(headroom * np.maximum(sizes, np.mean(sizes)), _LEAST_CAPACITY)
        rounded = np.ceil(wanted / _LEAST_CAPACITY) * _LEAST_CAPACITY
        self.capacities.append(tuple(map(int, np.max([rounded, *near], axis=0))))
        return self.capacities[-1]


def _look_ragged(sizes: tuple[int, ...]) -> bool:
    """Lists of a fixed length are multiples of the batch size. Others are padded from the first batch on.

    That saves the slower of two compilations: XLA compiles a kernel once for all axes of the same size.
    """
    return len(set(sizes)) >= _SEVERAL and math.gcd(*sizes) == 1


@dataclass
class BoxBuckets:
    """Each box costs a run of the net's head, so the first few capacities fit closely. All axes share one."""

    first: tuple[int, ...] | None = None
    capacities: set[int] = field(default_factory=set)

    def choose(self, sizes: tuple[int, ...]) -> tuple[int, ...] | None:
        self.first = self.first or sizes
        if sizes == self.first:
            return None
        misses = len(self.capacities) - _TIGHT_FITS
        fitting = [known for known in self.capacities if known >= max(sizes) and misses >= 0]
        wanted = max(sizes) * 2 ** max(misses, 0)
        capacity = min(fitting or [c for c in _BOX_CAPACITIES if c >= wanted] or [-(-wanted // 1000) * 1000])
        self.capacities.add(capacity)
        return (capacity,) * len(sizes)


class Padder:
    """Pads the inputs of one segment."""

    def __init__(self, axes: Sequence[Axis], inputs: Sequence[Var]) -> None:
        self.axes, self.fed = axes, [[var for var in inputs if var in axis.variables] for axis in axes]
        self.buckets = BoxBuckets() if any(axis.per_box for axis in axes) else Buckets()

    def __call__(self, env: Mapping[Var, Value]) -> tuple[dict[int, np.int32], dict[Var, Value]]:
        """The real size of each padded axis that has no parts, and the padded inputs."""
        sizes: dict[int, int] = {}
        for index, (axis, fed) in enumerate(zip(self.axes, self.fed, strict=True)):
            lengths = {np.shape(env[var])[:1] for var in fed}
            lengths |= {(sum(sizes[part] for part in axis.parts),)} if axis.parts else set()
            if len(lengths) != 1 or () in lengths:  # a mismatch is for the operator to report
                return {}, {}
            if axis.per_box or not axis.parts:
                sizes[index] = lengths.pop()[0]
        capacities = self.buckets.choose(tuple(sizes.values())) if sizes else None
        if not capacities:
            return {}, {}
        pairs = zip(sizes, capacities, strict=True)
        padded = {var: pad(env[var], capacity) for index, capacity in pairs for var in self.fed[index]}
        return {index: np.int32(size) for index, size in sizes.items() if not self.axes[index].parts}, padded


def pad(value: Value, capacity: int) -> Value:
    """Copies of the last row are valid wherever that row is: as ids, and under a logarithm."""

    def extend(rows: np.ndarray) -> np.ndarray:
        padded = np.empty((capacity, *rows.shape[1:]), rows.dtype)
        padded[: len(rows)], padded[len(rows) :] = rows, rows[-1] if len(rows) else 0
        return padded

    return jax.tree.map(lambda rows: extend(np.asarray(rows)), value)


def unpad(value: Value, size: int) -> Value:
    return jax.tree.map(lambda rows: np.asarray(rows)[:size], value)


def with_heads_apart(nodes: Sequence[Node]) -> list[Node]:
    """A head inside an If can be padded only as a program of its own, so that If goes to the host.

    So does a test such as IsEmpty between host operators, which would compile for each number of boxes.
    """
    chosen = {var for node in nodes if node.host for var in node.outputs}
    read = {var for node in nodes if not (node.host or node.has_head) for var in node.inputs}

    def placed(node: Node) -> Node:
        measures = node.inputs and node.shape_outputs == (0,) and len(node.outputs) == 1
        if measures and chosen.issuperset(node.inputs) and read.isdisjoint(node.outputs):
            # Given NumPy, an operator would compile a copy for each shape.
            return replace(node, host=True, call=lambda *inputs, count=None: node.call(*map(adopt, inputs)))
        return replace(node, host=True) if node.has_head else node

    return list(map(placed, nodes))
