"""Linking: a NetDef becomes a Graph."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from c2jax.errors import OperatorError, UnknownOperatorError, listing
from c2jax.ir.absent import advice
from c2jax.ir.analysis import walk
from c2jax.ir.graph import Graph, Node, Site, Var
from c2jax.ir.table import OPERATORS, Operator, find, type_of
from c2jax.ir.traits import Traits
from c2jax.proto import NetDef
from c2jax.values import Value


class NeedsEarlierRunError(OperatorError):
    """A gradient operator's forward operator is neither in its net nor in the earlier runs that were offered."""


class _Invalid(Operator):
    """Stands where an operator could not be linked. That matters only to a caller who needs what it writes."""

    declared = Traits(differentiable=False)

    def call(self, node: Node, *inputs: Value, count: Any = None) -> Sequence[Value]:
        raise OperatorError(node.arguments["error"])


UNKNOWN, MALFORMED = _Invalid("unknown"), _Invalid("malformed")


@dataclass
class Linker:
    """A graph in the making. Each operator's `link` reads and writes its blobs through this."""

    net: NetDef
    earlier: Sequence[Node] | None = None  # nodes of earlier runs on the same workspace, once those are known
    strict: bool = True  # whether a malformed operator raises, or becomes a `MALFORMED` node
    parent: "Linker | None" = None  # of the net that holds this one
    argument: str = ""  # the argument in which it does
    state: dict[Any, Any] = field(default_factory=dict)  # where stateful operators keep theirs
    nodes: list[Node] = field(default_factory=list)
    by_type: defaultdict[str, list[Node]] = field(default_factory=lambda: defaultdict(list))
    final: dict[str, Var] = field(default_factory=dict)
    answered: set[Node] = field(default_factory=set)  # forward nodes that a gradient operator was paired with

    @property
    def awaits_earlier(self) -> bool:
        """Whether the net will be linked again, with the earlier runs, after a `NeedsEarlierRunError`."""
        return self.parent.awaits_earlier if self.parent else self.earlier is None

    def read(self, names: Iterable[str]) -> tuple[Var, ...]:
        return tuple(self.final.setdefault(name, Var(name)) for name in names)

    def write(self, names: Iterable[str]) -> tuple[Var, ...]:
        written = []
        for name in names:
            self.final[name] = Var(name, self.final.get(name, Var(name)).version + 1)
            written.append(self.final[name])
        return tuple(written)

    def add(self, index: int) -> Node:
        """Link one operator of the net."""
        op = self.net.op[index]
        site = Site.of(self.net, index, type_of(op))
        try:
            node = operator.link(self, site, op) if (operator := find(site.type)) else self._invalid(UNKNOWN, site)
        except OperatorError as error:
            if self.strict:
                raise type(error)(f"{site.describe()}: {error}") from None
            node = self._invalid(MALFORMED, site, str(error))
        self.nodes.append(node)
        self.by_type[site.type].append(node)
        return node

    def link(self, span: Iterable[int] | None = None) -> Graph:
        """The graph of the net, or of some of its operators. Its outputs are the last values of all that it writes."""
        for index in range(len(self.net.op)) if span is None else span:
            self.add(index)
        return Graph(tuple(self.nodes), tuple(var for var in self.final.values() if var.version), name=self.net.name)

    def _invalid(self, kind: Operator, site: Site, error: str = "c2jax lacks this operator") -> Node:
        return Node(kind, site, self.read(site.inputs), self.write(site.outputs), {"error": error})


def link(net: NetDef, *, strict: bool = True) -> Graph:
    return Linker(net, (), strict).link()


def require_known(nodes: Sequence[Node]) -> None:
    """List every operator that c2jax lacks, all at once."""
    sites: dict[str, list[Site]] = {}
    for node in walk(nodes):
        if node.op is UNKNOWN:
            sites.setdefault(node.site.type, []).append(node.site)
    if sites:
        lines = [
            f"  {op_type}{advice(op_type, OPERATORS)}: {len(found)} in all, "
            f"the first being operator {found[0].index}, from {listing(found[0].inputs)} to {listing(found[0].outputs)}"
            for op_type, found in sites.items()
        ]
        heading = f"Net {nodes[0].site.net!r} has operators that c2jax lacks:"
        cure = "Remove them from the net, or ask a model only for blobs that are computed without them."
        raise UnknownOperatorError("\n".join([heading, *lines, cure]))
