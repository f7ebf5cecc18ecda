"""A linked net as its steps: spans of operators, and between them those that take the whole workspace.

Operators on queues form spans of their own where they can, so that a net which begins by taking a batch from a queue
runs the rest as one program.
"""

import hashlib
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping, MutableMapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import groupby, pairwise
from typing import Any, NamedTuple, TypeAlias, cast
from weakref import WeakValueDictionary

from c2jax.errors import OperatorError
from c2jax.ir.analysis import needed, streams
from c2jax.ir.graph import Graph, Node, Site
from c2jax.ir.link import Linker, NeedsEarlierRunError, link, require_known
from c2jax.ir.netdefs import all_operators, net_of
from c2jax.ir.table import OPERATORS, Action, Operator
from c2jax.ir.traits import Traits
from c2jax.ops.pullback import PULLBACK
from c2jax.proto import NetDef, OperatorDef
from c2jax.runtime.blobs import tape
from c2jax.runtime.blobs.unread import Unread
from c2jax.runtime.cache import BULKY, LINKED_NODE, cached, graph_bytes
from c2jax.runtime.repeats import Repeat
from c2jax.runtime.waiting import Channel


@dataclass(frozen=True, eq=False)
class Span:
    """Consecutive operators that need only the blobs they name."""

    graph: Graph | None  # None in a backward net, which is linked to whichever forward nets ran last
    net: NetDef | None  # for that
    indices: Sequence[int]
    digest: bytes  # of the net
    operators: bytes  # a digest of the net without its name
    size: int  # bytes of memory, roughly
    taped: bool  # whether a later net may hold its gradient operators
    state: dict[Any, Any]  # of its stateful operators
    declared: Sequence[str]  # the net's external outputs
    repeats: MutableMapping[Hashable, Repeat] = field(default_factory=WeakValueDictionary)  # programs hold these

    @cached_property
    def draws(self) -> bool:
        """Whether it may read a random stream."""
        return not self.graph or bool(streams(self.graph))

    @cached_property
    def queues(self) -> bool:
        """Whether it holds operators on queues and no others."""
        return bool(self.graph and self.graph.nodes and all(node.traits.queues for node in self.graph.nodes))

    @cached_property
    def unread(self) -> Unread:
        """Only a span that has a graph leaves blobs unread."""
        return Unread(cast(Graph, self.graph), self.declared)

    def linked_to(self, tapes: Mapping[bytes, tape.Tape]) -> Graph:
        """The graph, which first repeats what it needs of earlier runs."""

        def make() -> tuple[Graph, int]:
            earlier = tape.earlier_nodes(tapes)
            graph = Linker(self.net or NetDef(), earlier, state=self.state).link(self.indices)
            require_known(graph.nodes)
            replay = needed(earlier, graph.inputs, tape.recorded(tapes))
            _require_repeatable(replay, tapes)
            # Its nodes refer to those of the forward nets, and so keep them alive.
            return replace(graph, nodes=(*replay, *graph.nodes)), self.size + sum(t.size for t in tapes.values())

        return self.graph or cached(
            (self.digest, id(self.state), *((run, (*t.values,)) for run, t in tapes.items())), make
        )


def _require_repeatable(nodes: Sequence[Node], tapes: Mapping[bytes, tape.Tape]) -> None:
    for node in nodes:
        if any(isinstance(tapes[var.run].values.get(var._replace(run=b"")), Channel) for var in node.inputs):
            raise OperatorError(
                f"{node.site.describe()}: a gradient needs what this took from a queue, which its net has since "
                "overwritten. Give the later results other names, or put the forward and backward nets in one."
            )


class Alone(NamedTuple):
    """One operator that takes the whole workspace, as Save and Load do."""

    action: Action
    waits: bool


Step: TypeAlias = Span | Alone


class _Linked(NamedTuple):
    steps: Sequence[Step]
    stateful: bool


def link_once(net: NetDef) -> Graph:
    """NetDefs are mutable, so the cache goes by content."""
    net = net_of(net)
    data = net.SerializeToString()
    return cached(("graph", _digest(data)), lambda: (graph := link(net), graph_bytes(graph)), bulky=len(data) > BULKY)


def steps_of(net: NetDef, own_state: bool = False) -> Sequence[Step]:
    """The linked net. With `own_state`, its Python operators share nothing with those of an equal net."""
    net = net_of(net)
    data = net.SerializeToString()
    linked = cached(("steps", _digest(data)), partial(_link_steps, net, data), bulky=len(data) > BULKY)
    return (_link_steps(net, data)[0] if own_state and linked.stateful else linked).steps


def _link_steps(net: NetDef, data: bytes) -> tuple[_Linked, int]:
    digests = _digest(data), _digest(data.removeprefix(NetDef(name=net.name).SerializeToString()))
    actions = {index: action for index in range(len(net.op)) if (action := _action(net, index))}
    steps: list[Step] = []
    for before, end in pairwise([-1, *actions, len(net.op)]):
        if before + 1 < end or not net.op:
            steps += [_link_span(net, part, *digests) for part in _around_queues(net, range(before + 1, end))]
        if end in actions:
            steps.append(Alone(actions[end], _declared(net.op[end]).waits))
    spans = [step for step in steps if isinstance(step, Span)]
    require_known([node for span in spans if span.graph for node in span.graph.nodes])
    stateful = any(_declared(op).stateful for op in all_operators(net))
    return _Linked(steps, stateful), len(data) + sum(span.size for span in spans)


def _declared(op: OperatorDef) -> Traits:
    return OPERATORS[op.type].declared if op.type in OPERATORS else Operator.declared


def _around_queues(net: NetDef, indices: range) -> Iterator[Sequence[int]]:
    """The operators, in runs that either use queues or do not. A gradient stays with its forward operator."""
    on_queues = {index for index in indices if _declared(net.op[index]).queues}
    if not on_queues:
        yield indices
        return
    gradients = [index for index in indices if net.op[index].is_gradient_op or net.op[index].type.endswith("Gradient")]
    first = _independent(net, indices, on_queues) if gradients or indices[0] in on_queues else []
    apart = {index for index in on_queues if not gradients or index > gradients[-1]}
    if first:
        yield first
    yield from ([*run] for _, run in groupby((i for i in indices if i not in first), apart.__contains__))


def _independent(net: NetDef, indices: range, on_queues: set[int]) -> list[int]:
    """The operators on queues that may as well run before all others. Each replica of a model begins with one."""
    found, touched = list[int](), set[str]()
    for index in indices:
        op = net.op[index]
        if index not in on_queues:
            if _declared(op).waits or _declared(op).block or _declared(op).unsafe:
                break
            touched.update(op.input, op.output)
        elif not touched or (len(op.input) == 1 and op.output and touched.isdisjoint([*op.input, *op.output])):
            found.append(index)
        else:
            break
    return found


def _link_span(net: NetDef, indices: Sequence[int], digest: bytes, operators: bytes) -> Span:
    state: dict[Any, Any] = {}
    try:
        graph = Linker(net, state=state).link(indices)
        kept, size, taped = None, graph_bytes(graph), not any(node.op is PULLBACK for node in graph.nodes)
    except NeedsEarlierRunError:
        graph, kept, size, taped = None, deepcopy(net), 2 * net.ByteSize() + LINKED_NODE * len(indices), False
    start = b"%d" % min(indices, default=0)
    span = Span(graph, kept, indices, digest + start, operators + start, size, taped, state, (*net.external_output,))
    weakref.finalize(span, state.clear)  # cached programs still refer to its nodes
    return span


def _action(net: NetDef, index: int) -> Action | None:
    def at_site(function: Callable[[Any], Any], argument: Any) -> Any:
        try:
            return function(argument)
        except Exception as error:
            raise OperatorError(f"{site.describe()}: {error}") from error

    op = net.op[index]
    if op.type not in OPERATORS or not OPERATORS[op.type].may_take_workspace:
        return None
    site = Site.of(net, index)
    action = at_site(OPERATORS[op.type].on_workspace, deepcopy(op))
    return action and partial(at_site, action)


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()
