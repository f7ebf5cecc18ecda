"""A net as plain data: nodes over single-assignment variables. In-place operators need no more care after that."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from c2jax.caches import bytes_in
from c2jax.errors import MissingBlobError, near
from c2jax.ir.traits import Traits
from c2jax.proto import NetDef
from c2jax.values import Value, describe

if TYPE_CHECKING:
    from c2jax.ir.table import Operator

STREAM = -1  # the version that marks a variable as a random stream, whose name is its seed


class Var(NamedTuple):
    """One value of a blob. Version 0 is what the workspace held, and each write makes the next."""

    name: str
    version: int = 0
    run: bytes = b""  # the earlier run that the value belongs to, for a backward net that is run apart
    role: str = ""  # what a pass has derived from that value, such as its "NHWC" form

    def derive(self, role: str) -> Var:
        return self._replace(role=f"{self.role}:{role}" if self.role else role)

    def __str__(self) -> str:
        if self.version == STREAM:
            return "<random>"
        version = f"#{self.version}" if self.version > 1 else ""
        return f"{self.name}{version}{'@earlier' if self.run else ''}{self.role and ':'}{self.role}"


@dataclass(frozen=True)
class Site:
    """The operator of the user's net that a node stands for. Passes keep it, so that errors can name it."""

    net: str
    index: int
    type: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]

    @classmethod
    def of(cls, net: NetDef, index: int, op_type: str = "") -> Site:
        op = net.op[index]
        return cls(net.name, index, op_type or op.type, tuple(op.input), tuple(op.output))

    @property
    def heading(self) -> str:
        return f"Net {self.net!r}, operator {self.index}, {self.type}("

    def describe(self, values: Mapping[str, Value] | None = None) -> str:
        known = values or {}
        inputs = [f"{name!r} {describe(known[name])}" if name in known else repr(name) for name in self.inputs]
        shown = ", ".join(inputs if len(inputs) <= 9 else [*inputs[:8], "..."])
        return f"{self.heading}{shown}) -> {', '.join(map(repr, self.outputs)) or 'nothing'}"


@dataclass(frozen=True, eq=False)
class Node:
    """One use of an operator. A pass may change the versions and roles of its variables, but not their names."""

    op: Operator
    site: Site
    inputs: tuple[Var, ...]
    outputs: tuple[Var, ...]
    arguments: Mapping[str, Any] = field(default_factory=dict)
    subgraphs: Mapping[str, Graph] = field(default_factory=dict)
    salt: int = 0  # sets its random numbers apart from those of the stream's other readers
    on_host: str = ""  # why it runs outside any segment, though its operator could be traced
    cut: str = ""  # why a segment starts here

    @cached_property
    def traits(self) -> Traits:
        return self.op.traits(self)

    @property
    def host(self) -> bool:
        return bool(self.on_host) or self.traits.host

    def may_lack(self, var: Var) -> bool:
        """Whether it takes None for this input where the workspace has no such blob."""
        return self.inputs.index(var) in self.traits.optional

    def __repr__(self) -> str:
        return f"{', '.join(map(str, self.outputs)) or '_'} = {self.op.name}({', '.join(map(str, self.inputs))})"


@dataclass(frozen=True, eq=False)
class Graph:
    nodes: tuple[Node, ...]
    outputs: tuple[Var, ...]
    constants: Mapping[Var, Value] = field(default_factory=dict)  # the same in every run, as a model's weights are
    name: str = ""
    notes: tuple[str, ...] = ()  # why an optimisation did not apply
    _serial: int = field(default_factory=itertools.count().__next__, init=False)

    def __hash__(self) -> int:
        """Not by its address, since the cache remembers the hashes of graphs that are gone."""
        return self._serial

    @cached_property
    def inputs(self) -> dict[Var, Node]:
        """What the nodes read from outside, other than constants, each with its first reader."""
        made, free = set(self.constants), {}
        for node in self.nodes:
            free.update({var: node for var in node.inputs if var not in made})
            made.update(node.inputs, node.outputs)
        return free

    @cached_property
    def final(self) -> dict[str, Var]:
        """The last value of each blob that the nodes read or write."""
        last: dict[str, Var] = {}
        for node in self.nodes:
            for var in (*node.inputs, *node.outputs):
                if not (var.run or var.role) and var.version > last.get(var.name, Var("", STREAM)).version:
                    last[var.name] = var
        return last

    @cached_property
    def updates(self) -> dict[Var, Var]:
        """Each input whose blob the graph overwrites, with the output that does."""
        return {Var(var.name): var for var in self.outputs if var.version and Var(var.name) in self.inputs}

    @cached_property
    def argument_bytes(self) -> int:
        arrays = [x for node in self.nodes for x in node.arguments.values() if isinstance(x, np.ndarray | bytes)]
        return bytes_in(arrays) + sum(each.argument_bytes for node in self.nodes for each in node.subgraphs.values())

    def var(self, name: str) -> Var:
        if name not in self.final:
            raise MissingBlobError(f"Net {self.name!r} has no blob {name!r}{near(name, self.final)}.")
        return self.final[name]

    def __repr__(self) -> str:
        heading = f"graph {self.name!r}({', '.join(map(str, self.inputs))}):"
        return "\n  ".join([heading, *map(repr, self.nodes), f"return {', '.join(map(str, self.outputs))}"])
