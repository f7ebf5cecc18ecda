"""One operator of a net, ready to call, and the variables that it reads and writes."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from c2jax.values import Value, describe

STREAM = -1  # the version that marks a variable as a random stream, not a blob


class Var(NamedTuple):
    """One value of a blob. Version 0 is what the workspace held, and each write makes the next."""

    name: str
    version: int = 0
    run: bytes = b""  # set when the value belongs to an earlier run


@dataclass(frozen=True)
class Site:
    """Where an operator stands in its net, and which blobs it names there."""

    net: str
    index: int
    type: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]

    def describe(self, values: Mapping[str, Value] | None = None) -> str:
        known = values or {}
        inputs = [f"{name!r} {describe(known[name])}" if name in known else repr(name) for name in self.inputs]
        shown = ", ".join(inputs if len(inputs) <= 9 else [*inputs[:8], "..."])
        outputs = ", ".join(map(repr, self.outputs)) or "nothing"
        return f"Net {self.net!r}, operator {self.index}, {self.type}({shown}) -> {outputs}"


@dataclass(frozen=True, eq=False)
class Node:
    """The fields after `outputs` are the operator's `Traits`, with inputs by position."""

    site: Site
    call: Callable[..., Sequence[Value]]  # (*inputs, count=None) -> one value for each output
    inputs: tuple[Var, ...]
    outputs: tuple[Var, ...]
    arguments: Mapping[str, Any] = field(default_factory=dict)
    static: tuple[int, ...] = ()
    shape_outputs: tuple[int, ...] = ()
    host: bool = False
    literal: bool = False
    differentiable: bool = False
    constant: tuple[int, ...] = ()  # also the inputs that must be integers or booleans
    unsafe: bool = False
    lookup: tuple[int, ...] = ()
    ragged: tuple[int, ...] = ()
    ragged_outputs: tuple[int, ...] = ()
    per_box: bool = False
    rowwise: tuple[int, ...] = ()
    counted: bool = False  # it masks padding, so ragged inputs are what it expects
    plain: bool = False  # a registered function that touches only the blobs it names, as passes assume
    optional: tuple[int, ...] = ()  # inputs that may be blobs which do not exist yet
    nested: tuple["Node", ...] = ()  # those of its subnets
    costly: bool = False  # XLA would not merge a repeat of its work, so its pullback shares that work
    shortcut: "Shortcut | None" = None
    origin: "tuple[Node, Hashable] | None" = None  # the node that it differentiates, and all else that defines it
    surrogate: Callable[..., Sequence[Value]] | None = None  # `call`, with Caffe2's gradient in place of the true one
    composite: bool = False  # it interprets other nodes, whose errors already say where they arose

    @property
    def has_head(self) -> bool:
        """Whether one of its subnets works box by box."""
        return any(node.per_box for node in self.nested)

    def may_lack(self, var: Var) -> bool:
        """Whether it takes None for this input where the workspace has no such blob."""
        return self.inputs.index(var) in self.optional


class Shortcut(NamedTuple):
    """How a node saves repeating an earlier one, when both are interpreted together."""

    earlier: Node
    record: Callable[..., Sequence[Value]]  # stands in for the earlier node's call, and appends a record
    resume: Callable[..., Sequence[Value]]  # stands in for the node's own call, and takes that record first


def needed(nodes: Sequence[Node], wanted: Iterable[Var], given: Iterable[Var] = ()) -> list[Node]:
    """The nodes that it takes to compute `wanted` when `given` is at hand."""
    given = set(given)
    live, kept = set(wanted) - given, []
    for node in reversed(nodes):
        if not live.isdisjoint(node.outputs):
            kept.append(node)
            live.update(var for var in node.inputs if var not in given)
    return kept[::-1]


def free_variables(nodes: Iterable[Node]) -> dict[Var, Node]:
    """What the nodes read but do not make, each with its first reader."""
    made: set[Var] = set()
    free: dict[Var, Node] = {}
    for node in nodes:
        for var in node.inputs:
            if var not in made:
                free.setdefault(var, node)
        made.update(node.outputs)
    return free
