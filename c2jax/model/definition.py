"""What models share if they differ only in their weights. It is the static half of their pytrees."""

import hashlib
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import jax
import numpy as np

from c2jax.features.layout import Layout
from c2jax.ir.analysis import known_while_tracing
from c2jax.ir.graph import Graph, Var
from c2jax.ir.link import link
from c2jax.ir.netdefs import with_ops
from c2jax.kernels.target import Target
from c2jax.modes import Mode
from c2jax.passes.wide import read_whole
from c2jax.proto import NetDef
from c2jax.values import Value


@dataclass(frozen=True, eq=False)
class Definition:
    net: NetDef
    inputs: tuple[str, ...]
    target: Target
    mode: Mode | None
    allow: tuple[str, ...]
    # Shared, or each step of `jax.grad` would make a model that draws the same random numbers.
    calls: Iterator[int] = field(default_factory=itertools.count)

    @cached_property
    def _key(self) -> tuple[object, ...]:
        """Less the net's name and external inputs, which saving it may change."""
        net = with_ops(self.net, self.net.op, self.outputs)
        net.ClearField("name")
        return hashlib.sha256(net.SerializeToString()).digest(), self.layout, self.inputs, self.target, self.mode

    def __hash__(self) -> int:
        return hash(self._key[0])

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Definition) and self._key == other._key)

    @cached_property
    def graph(self) -> Graph:
        return link(self.net)

    @cached_property
    def layout(self) -> Layout | None:
        return Layout.stored_in(self.net)

    @cached_property
    def whole(self) -> dict[str, str]:
        """The features that must keep their 64 bits."""
        return read_whole(self.graph.nodes, self.layout.columns) if self.layout else {}

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        # PyTorch's exporter lists Reshape's and Concat's by-products too.
        declared = [name for name in self.net.external_output if not name.startswith("OC2_DUMMY")]
        unread: dict[str, None] = {}
        for op in () if declared else self.net.op:
            for name in op.input:
                unread.pop(name, None)
            unread.update(dict.fromkeys(op.output[:1]))
        return tuple(dict.fromkeys(declared) or unread)

    @cached_property
    def shaping(self) -> set[str]:
        """The blobs that decide a shape or that a host operator reads, and so cannot be traced."""
        return {var.name for var in known_while_tracing(self.graph.nodes)[1] if not var.version}

    @cached_property
    def statistics(self) -> set[str]:
        """SpatialBN's running means and variances."""
        nodes = [node for node in self.graph.nodes if node.op.name.startswith("SpatialBN")]
        return {var.name for node in nodes for var in node.inputs[3:5] if var == Var(var.name)}


@dataclass(frozen=True, eq=False)
class Static:
    """With the weights that are no leaves: integers, strings, and what decides a shape."""

    definition: Definition
    names: tuple[str, ...]  # of all the weights, in the model's order
    fixed: Mapping[str, Value]
    graphs: dict[object, Graph] = field(default_factory=dict)  # for the calls in which every leaf is traced

    @cached_property
    def leaves(self) -> list[str]:
        return sorted(name for name in self.names if name not in self.fixed)

    def __hash__(self) -> int:
        return hash((self.definition, len(self.names)))

    def __eq__(self, other: object) -> bool:
        if self is other or not isinstance(other, Static):
            return self is other
        if (self.definition, self.leaves, self.fixed.keys()) != (other.definition, other.leaves, other.fixed.keys()):
            return False
        return all(_same(x, other.fixed[name]) for name, x in self.fixed.items())

    def __repr__(self) -> str:
        own, place = self.definition, self.definition.target.device or self.definition.target.mesh
        facts = [f"{len(own.net.op)} operators", own.target.precision, own.mode, place and f"on {place}"]
        return f"<{own.net.name!r}: {', '.join(str(each) for each in facts if each)}, fixed weights {list(self.fixed)}>"


def _same(one: Value, other: Value) -> bool:
    alike = len({jax.tree.structure(one), jax.tree.structure(other)}) == 1
    return alike and all(map(_same_leaf, jax.tree.leaves(one), jax.tree.leaves(other)))


def _same_leaf(x: Value, y: Value) -> bool:
    if x is y or not (hasattr(x, "dtype") and hasattr(y, "dtype")):
        return x is y or (isinstance(x, bytes) and x == y)
    return x.dtype == y.dtype and np.array_equal(x, y)
