"""Ragged inputs: id lists are padded to a few lengths, or a net would compile anew for every batch."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from c2jax.runtime.node import Node, Var
from c2jax.values import Value

_LEAST_CAPACITY = 256


@dataclass(frozen=True)
class Axis:
    """Variables that share their first axis, and the nodes that work along it."""

    variables: frozenset[Var]
    nodes: tuple[Node, ...]


def ragged_axes(nodes: Sequence[Node], exact: set[Var]) -> list[Axis]:
    """The axes that may be padded: every node that touches one allows it, and at least one expects it."""
    exact = set(exact)
    groups: dict[Var, set[Var]] = {}
    for node in nodes:
        shared = {*(node.inputs[i] for i in node.ragged), *(node.outputs[i] for i in node.ragged_outputs)}
        merged = shared.union(*(groups.get(var, ()) for var in shared))
        groups.update(dict.fromkeys(merged, merged))
        exact.update(var for i, var in enumerate(node.inputs) if i not in node.ragged)
        exact.update(var for i, var in enumerate(node.outputs) if i not in node.ragged_outputs)
    members: dict[int, list[Node]] = {}
    for node in nodes:
        if node.ragged:
            members.setdefault(id(groups[node.inputs[node.ragged[0]]]), []).append(node)
    axes = [Axis(frozenset(groups[at[0].inputs[at[0].ragged[0]]]), tuple(at)) for at in members.values()]
    return [a for a in axes if exact.isdisjoint(a.variables) and any(node.counted for node in a.nodes)]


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
