"""The `gpu_0/`, `gpu_1/`, ... replicas of a net, folded into the one program that each device of a mesh runs.

A family is one variable for each replica, of which each device holds only its own. Every other variable is common
to all devices. Twins, one node from each replica, become one node from families to families. Any other node runs on
every device, after its inputs have been gathered. Names only suggest which nodes are twins, so a bad guess costs
time and never changes an answer.
"""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from graphlib import TopologicalSorter
from typing import Any, TypeAlias

import jax
import numpy as np
from jax import lax

from c2jax.runtime.interpret import apply
from c2jax.runtime.node import STREAM, Node, Site, Var
from c2jax.values import Value, is_traced

Family: TypeAlias = tuple[Var, ...]

AXIS = "replica"
_SCOPE = re.compile(r"(?<![a-z])([cg]pu)_(\d+)/")
_UNNAMED = re.compile(r"(?<=_blob_)\d+")
_SUMS = ("Sum", "NCCLAllreduce", "NCCLReduce")


class Scopes:
    """The device scopes that some nodes write to. Where there are GPU scopes, those of CPUs hold no replica."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        found = {each for node in nodes for var in node.outputs[:1] for each in _SCOPE.findall(var.name)}
        self.prefix = max(found, default=("", ""))[0]
        self.ids = sorted({int(number) for prefix, number in found if prefix == self.prefix})

    def place(self, name: str) -> int | None:
        """Which replica a blob belongs to."""
        scope = _SCOPE.search(name)
        return (
            self.ids.index(int(scope[2])) if scope and scope[1] == self.prefix and int(scope[2]) in self.ids else None
        )

    def match(self, items: Iterable[tuple[Any, Hashable, str]]) -> list[tuple[Any, ...]]:
        """Items that occur once in each replica, given the kind and the name of each. Repeats pair up in order."""
        seen: Counter[Hashable] = Counter()
        sets: dict[Hashable, dict[int, Any]] = {}
        for item, kind, name in items:
            if (place := self.place(name)) is not None:
                key = kind, _UNNAMED.sub("", _SCOPE.sub("", name))
                sets.setdefault((key, seen[key, place]), {})[place] = item
                seen[key, place] += 1
        return [tuple(found[i] for i in sorted(found)) for found in sets.values() if len(found) == len(self.ids)]

    def families(self, variables: Iterable[Var]) -> list[Family]:
        return self.match((var, var.run, var.name) for var in variables)

    def twins(self, nodes: Iterable[Node]) -> list[tuple[Node, ...]]:
        named = ((node, (*node.outputs, *node.inputs)) for node in nodes)
        return self.match((n, (n.site.type, len(n.inputs), len(n.outputs)), vs[0].name) for n, vs in named if vs)


class Fold:
    """`nodes` is the program of one device. Raises `CycleError` if twins depend on one another."""

    def __init__(self, nodes: Sequence[Node], twins: Sequence[tuple[Node, ...]], fed: Iterable[Family]) -> None:
        self.nodes: list[Node] = []
        self._own: dict[Family, Var] = {}
        self._family: dict[Var, Family] = {}
        self._gathered: set[Family] = set()
        for family in fed:
            self._spread(family)
        group = {node: (node,) for node in nodes} | {node: each for each in twins for node in each}
        maker = {var: group[node] for node in nodes for var in node.outputs}
        needs = {each: [maker[v] for node in each for v in node.inputs if v in maker] for each in group.values()}
        for each in TopologicalSorter(needs).static_order():
            if len(each) > 1:
                self._add_twins(each)
            else:
                self._add_lone(each[0])

    def own(self, family: Family) -> Var:
        """A variable in which each device holds its own member."""
        if len(set(family)) == 1:
            return self.common(family[0])
        if family not in self._own:
            self._add(_pick, tuple(map(self.common, family)), (self._name(family),))
        return self._own[family]

    def common(self, var: Var) -> Var:
        """The variable, once every device holds it."""
        if (family := self._family.get(var)) and family not in self._gathered:
            self._gathered.add(family)
            self._add(partial(_gather, len(family)), (self._own[family],), family)
        return var

    def _name(self, family: Family) -> Var:
        return self._own.setdefault(family, family[0]._replace(run=b"family %d" % len(self._own)))

    def _spread(self, family: Family) -> Var:
        self._family.update(dict.fromkeys(family, family))
        return self._name(family)

    def _add_twins(self, twins: tuple[Node, ...]) -> None:
        first = twins[0]
        inputs = tuple(map(self.own, zip(*(node.inputs for node in twins), strict=True)))
        outputs = tuple(map(self._spread, zip(*(node.outputs for node in twins), strict=True)))
        call = first.call if all(_alike(first, node) for node in twins[1:]) else partial(_each_its_own, twins)
        self.nodes.append(replace(first, call=call, inputs=inputs, outputs=outputs, shortcut=None))

    def _add_lone(self, node: Node) -> None:
        family = self._family.get(node.inputs[0], ()) if node.site.type in _SUMS and node.inputs else ()
        if family and sorted(family) == sorted(node.inputs):
            self._add(partial(_total, len(node.outputs)), (self._own[family],), node.outputs)
        else:
            self.nodes.append(replace(node, inputs=tuple(map(self.common, node.inputs)), shortcut=None))

    def _add(self, function: Callable[..., Sequence[Value]], inputs: Family, outputs: Family) -> None:
        site = Site("replicas", len(self.nodes), "Exchange", *(tuple(v.name for v in vs) for vs in (inputs, outputs)))
        self.nodes.append(Node(site, lambda *values, count=None: function(*values), inputs, outputs))


def _alike(a: Node, b: Node) -> bool:
    """Whether two nodes are sure to be one function. Random ones are not: each has its own part of the stream."""
    if a.origin and b.origin:
        return a.origin[1] == b.origin[1] and _alike(a.origin[0], b.origin[0])
    if not (a.plain and b.plain) or any(var.version == STREAM for var in a.inputs):
        return False
    outlines = [(node.site.type, len(node.inputs), len(node.outputs), sorted(node.arguments)) for node in (a, b)]
    return outlines[0] == outlines[1] and all(np.array_equal(x, b.arguments[k]) for k, x in a.arguments.items())


def _each_its_own(twins: Sequence[Node], *values: Value, count: Any = None) -> list[Value]:
    return lax.switch(lax.axis_index(AXIS), [lambda node=node: list(apply(node, values)) for node in twins])


def _pick(first: Value, *others: Value) -> list[Value]:
    """Values that are known while tracing stay known, here and in `_gather`."""
    if all(x is first for x in others) or (not is_traced((first, others)) and _equal(first, others)):
        return [first]
    return [jax.tree.map(partial(lax.select_n, lax.axis_index(AXIS)), first, *others)]


def _equal(first: Value, others: Sequence[Value]) -> bool:
    return all(np.array_equal(x, first) and x.dtype == first.dtype for x in others)


def _gather(count: int, value: Value) -> list[Value]:
    return list(lax.all_gather(value, AXIS)) if is_traced(value) else [value] * count


def _total(count: int, value: Value) -> list[Value]:
    return [lax.psum(value, AXIS)] * count
