"""The `gpu_0/`, `gpu_1/`, ... replicas of a graph, merged into the one program that each device of a mesh runs.

A family is one variable for each replica, of which each device holds only its own. Every other variable is common
to all devices. Counterparts, one node from each replica, become one node from families to families. Any other node
runs on every device, after its inputs have been gathered. Names only suggest which nodes are counterparts, so a bad
guess costs time and never changes an answer.
"""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import Any, TypeAlias

import jax
import numpy as np
from jax import lax

from c2jax.ir.analysis import known_while_tracing
from c2jax.ir.fingerprint import fingerprint
from c2jax.ir.graph import Graph, Node, Site, Var
from c2jax.ir.interpret import apply
from c2jax.ir.shapes import infer
from c2jax.ir.table import Primitive
from c2jax.values import Value, describe, is_traced

Family: TypeAlias = tuple[Var, ...]

AXIS = "replica"
_SCOPE = re.compile(r"(?<![a-z])([cg]pu|ideep)_(\d+)/")
_UNNAMED = re.compile(r"(?<=_blob_)\d+")
_SUMS = ("Sum", "NCCLAllreduce", "NCCLReduce")


class Scopes:
    """The device scopes that some nodes write to. Where there are GPU scopes, those of CPUs hold no replica."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        found = {each for node in nodes for var in node.outputs[:1] for each in _SCOPE.findall(var.name)}
        self.prefix = max((prefix for prefix, _ in found), key=("cpu", "ideep", "gpu").index, default="")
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
        return self.match((var, (var.run, var.role), var.name) for var in variables)

    def counterparts(self, nodes: Iterable[Node]) -> list[tuple[Node, ...]]:
        named = ((node, (*node.outputs, *node.inputs)) for node in nodes)
        return self.match((n, (n.site.type, len(n.inputs), len(n.outputs)), vs[0].name) for n, vs in named if vs)


def merge_replicas(graph: Graph, scopes: Scopes, fed: Sequence[Family], made: Sequence[Family]) -> Graph:
    """The program of one device. Its first inputs stand for `fed`, and its first outputs for `made`."""
    merger = _Merger(fed)
    for each in TopologicalSorter(_dependencies(graph, scopes)).static_order():
        merger.add_counterparts(each) if len(each) > 1 else merger.add_lone(each[0])
    outputs = (*map(merger.own, made), *map(merger.common, others(graph.outputs, made)))
    return replace(graph, nodes=tuple(merger.nodes), outputs=outputs)


def family_var(family: Family, index: int) -> Var:
    return family[0].derive(f"family {index}")


def others(variables: Iterable[Var], families: Sequence[Family]) -> list[Var]:
    members = {var for family in families for var in family}
    return [var for var in variables if var not in members]


def why_not_merged(graph: Graph, scopes: Scopes, fed: Sequence[Family], types: Mapping[Var, Value]) -> str | None:
    """One program needs the same shapes in every replica."""
    sets, known = scopes.counterparts(graph.nodes), known_while_tracing(graph.nodes)[1]
    if not (sets and fed) or any(node.traits.unsafe for node in graph.nodes):
        return "they have nothing in common"
    try:
        TopologicalSorter(_dependencies(graph, scopes)).prepare()
    except CycleError:
        return "they depend on one another"
    found = infer(graph.nodes, types)
    if found.errors:
        return str(next(iter(found.errors.values())))
    families = [family for each in sets for family in zip(*((*n.inputs, *n.outputs) for n in each), strict=True)]
    for family in [*fed, *families]:
        first, *rest = values = [found.of.get(var) for var in family]
        if len(set(family)) > 1 and (len(set(map(describe, values))) > 1 or not hasattr(first, "dtype")):
            return f"the shape of {family[0].name!r} differs among them"
        if len(set(family)) > 1 and not known.isdisjoint(family) and not _equal(first, rest):
            return f"{family[0].name!r} decides a shape, and differs among them"
    if any(not _alike(each) and not known.isdisjoint(each[0].outputs) for each in sets):
        return "they compute a shape in different ways"
    spread = [found.of.get(var) for var in [*(family[0] for family in fed), *graph.outputs]]
    return "an empty blob cannot be spread" if any(not x.size for x in jax.tree.leaves(spread)) else None


def _dependencies(graph: Graph, scopes: Scopes) -> dict[tuple[Node, ...], list[tuple[Node, ...]]]:
    """Each set of counterparts or lone node, with those that it reads from."""
    group: dict[Node, tuple[Node, ...]] = {node: (node,) for node in graph.nodes}
    group |= {node: each for each in scopes.counterparts(graph.nodes) for node in each}
    maker = {var: group[node] for node in graph.nodes for var in node.outputs}
    return {each: [maker[var] for node in each for var in node.inputs if var in maker] for each in group.values()}


class _Merger:
    def __init__(self, fed: Iterable[Family]) -> None:
        self.nodes: list[Node] = []
        self._own: dict[Family, Var] = {}
        self._family: dict[Var, Family] = {}
        self._gathered: set[Family] = set()
        for family in fed:
            self._spread(family)

    def own(self, family: Family) -> Var:
        """A variable in which each device holds its own member."""
        if len(set(family)) == 1:
            return self.common(family[0])
        if family not in self._own:
            self._add(_PICK, tuple(map(self.common, family)), (self._name(family),))
        return self._own[family]

    def common(self, var: Var) -> Var:
        """The variable, once every device holds it."""
        if (family := self._family.get(var)) and family not in self._gathered:
            self._gathered.add(family)
            self._add(_ALL_GATHER, (self._own[family],), family, copies=len(family))
        return var

    def add_counterparts(self, nodes: tuple[Node, ...]) -> None:
        inputs = tuple(map(self.own, zip(*(node.inputs for node in nodes), strict=True)))
        outputs = tuple(map(self._spread, zip(*(node.outputs for node in nodes), strict=True)))
        one = replace(nodes[0], inputs=inputs, outputs=outputs)
        self.nodes.append(one if _alike(nodes) else _SWITCH(one.site, inputs, outputs, nodes=nodes))

    def add_lone(self, node: Node) -> None:
        family = self._family.get(node.inputs[0], ()) if node.op.name in _SUMS and node.inputs else ()
        if family and sorted(family) == sorted(node.inputs):
            self._add(_ALL_REDUCE, (self._own[family],), node.outputs, copies=len(node.outputs))
        else:
            self.nodes.append(replace(node, inputs=tuple(map(self.common, node.inputs))))

    def _name(self, family: Family) -> Var:
        return self._own.setdefault(family, family_var(family, len(self._own)))

    def _spread(self, family: Family) -> Var:
        self._family.update(dict.fromkeys(family, family))
        return self._name(family)

    def _add(self, primitive: Primitive, inputs: Family, outputs: Family, **arguments: int) -> None:
        names = (tuple(var.name for var in each) for each in (inputs, outputs))
        self.nodes.append(
            primitive(Site("replicas", len(self.nodes), primitive.name, *names), inputs, outputs, **arguments)
        )


def _alike(nodes: Sequence[Node]) -> bool:
    """Whether some nodes are one function. Random ones are not: each has its own part of the stream."""
    return len({fingerprint(_unwired(node)) for node in nodes}) == 1


def _unwired(node: Node) -> Node:
    """The node without its variables, unless it goes by their names."""
    arguments = {name: _unwired(x) if isinstance(x, Node) else x for name, x in node.arguments.items()}
    return node if node.subgraphs else replace(node, inputs=(), outputs=(), arguments=arguments)


def _switch(*values: Value, nodes: Sequence[Node]) -> list[Value]:
    return lax.switch(lax.axis_index(AXIS), [lambda node=node: list(apply(node, values)) for node in nodes])


def _pick(first: Value, *others: Value) -> list[Value]:
    """Values that are known while tracing stay known, here and in `_all_gather`."""
    if all(x is first for x in others) or (not is_traced((first, others)) and _equal(first, others)):
        return [first]
    return [jax.tree.map(partial(lax.select_n, lax.axis_index(AXIS)), first, *others)]


def _equal(first: Value, others: Sequence[Value]) -> bool:
    concrete = all(isinstance(x, jax.Array | np.ndarray) for x in (first, *others))
    return concrete and all(np.array_equal(x, first) and x.dtype == first.dtype for x in others)


def _all_gather(value: Value, *, copies: int) -> list[Value]:
    return list(lax.all_gather(value, AXIS)) if is_traced(value) else [value] * copies


_SWITCH, _PICK, _ALL_GATHER = (
    Primitive("Switch", _switch),
    Primitive("Pick", _pick),
    Primitive("AllGather", _all_gather),
)
_ALL_REDUCE = Primitive("AllReduce", lambda value, *, copies: [lax.psum(value, AXIS)] * copies)
