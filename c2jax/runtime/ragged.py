"""Ragged inputs: id lists are padded to a few lengths, or a net would compile anew for every batch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from c2jax.runtime.node import Node, Var, free_variables
from c2jax.values import Value

_LEAST_CAPACITY = 256


@dataclass(frozen=True)
class Axis:
    """Variables that share their first axis, and the nodes that work along it.

    Caffe2 concatenates the sparse gradients of a shared table. That makes an axis from others, its `parts`.
    """

    variables: frozenset[Var]
    nodes: tuple[Node, ...]
    joins: tuple[Node, ...] = ()
    parts: tuple[int, ...] = ()  # places in the list of axes, where those without parts come first


def ragged_axes(nodes: Sequence[Node], exact: set[Var]) -> list[Axis]:
    """The axes that may be padded: every node that touches one allows it, and at least one expects it."""
    read = {var for node in nodes for var in node.inputs}
    joins = [node for node in nodes if _joins_rows(node) and read.isdisjoint(node.outputs[1:])]
    fed = free_variables(nodes)
    while True:
        groups = _groups([node for node in nodes if node not in joins], exact, joins)
        axes = [axis for axis in groups if not axis.joins and any(node.counted for node in axis.nodes)]
        place = {var: index for index, axis in enumerate(axes) for var in axis.variables}
        for axis in groups:
            parts = {tuple(place.get(var, -1) for var in join.inputs) for join in axis.joins}
            if len(parts) == 1 and -1 not in min(parts) and axis.variables.isdisjoint(fed):
                axes.append(replace(axis, parts=min(parts)))
        sound = [join for axis in axes for join in axis.joins]
        if len(sound) == len(joins):
            return axes
        joins = sound  # the others need exact inputs, like any operator


def _groups(nodes: Sequence[Node], exact: set[Var], joins: Sequence[Node]) -> list[Axis]:
    """The axes that none of `nodes` needs unpadded."""
    exact = set(exact)
    groups = {join.outputs[0]: frozenset(join.outputs[:1]) for join in joins}
    for node in nodes:
        shared = frozenset({*(node.inputs[i] for i in node.ragged), *(node.outputs[i] for i in node.ragged_outputs)})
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


def with_joined(axes: Sequence[Axis], sizes: Mapping[int, Any]) -> dict[int, Any]:
    """The real size of every padded axis, given those of the axes that have no parts."""
    joined = {index: sum(sizes[part] for part in axis.parts) for index, axis in enumerate(axes) if axis.parts and sizes}
    return {**sizes, **joined}


def compacting(join: Node, counts: Sequence[Any]) -> Node:
    """A Concat of padded inputs that leaves all the padding at the end."""

    def call(*parts: Value, count: Any = None) -> list[Value]:
        rows, start = join.call(*parts)[0], np.int32(0)
        for part, real in zip(parts, counts, strict=True):
            rows = jax.lax.dynamic_update_slice_in_dim(rows, part.reshape(len(part), *rows.shape[1:]), start, 0)
            start += real
        return [rows, jnp.stack(counts)][: len(join.outputs)]

    return replace(join, call=call)


@dataclass
class Buckets:
    """The capacities that one segment has been compiled for. They affect its speed, never its answers.

    All axes are bucketed together: chosen apart, 26 id lists would make millions of combinations.
    """

    first: tuple[int, ...] | None = None
    capacities: list[tuple[int, ...]] = field(default_factory=list)

    def choose(self, sizes: tuple[int, ...]) -> tuple[int, ...] | None:
        """A capacity for each axis, or None for the sizes seen first: a fixed batch is never padded."""
        self.first = self.first or sizes
        if sizes == self.first:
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


def pad(value: Value, capacity: int) -> np.ndarray:
    """Copies of the last row are valid wherever that row is: as ids, and under a logarithm."""
    rows = np.asarray(value)
    padded = np.empty((capacity, *rows.shape[1:]), rows.dtype)
    padded[: len(rows)], padded[len(rows) :] = rows, rows[-1] if len(rows) else 0
    return padded
