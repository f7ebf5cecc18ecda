"""Running a net on the contents of a workspace. `c2jax.run` and a script's `RunNet` both come here."""

import hashlib
import weakref
from collections import ChainMap
from collections.abc import Callable, Collection, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

from c2jax.errors import MissingBlobError, OperatorError, listing, near
from c2jax.ir.analysis import needed
from c2jax.ir.graph import STREAM, Graph, Node, Site, Var
from c2jax.ir.link import Linker, NeedsEarlierRunError, link, require_known
from c2jax.ir.netdefs import all_operators, net_of
from c2jax.ir.table import OPERATORS, Action
from c2jax.kernels.target import TARGET
from c2jax.ops.pullback import PULLBACK
from c2jax.proto import NetDef
from c2jax.runtime import tape
from c2jax.runtime.bag_gradients import without_bag_gradients
from c2jax.runtime.cache import BULKY, LINKED_NODE, cached, graph_bytes
from c2jax.runtime.deferred import Deferred, deferring, settle, settled
from c2jax.runtime.donation import Ownership, held_once
from c2jax.runtime.prepare import prepare
from c2jax.runtime.program import Program
from c2jax.values import Value
from c2jax.workspace import State, Workspace, advanced, read, unused_stream, unwrap, wrap


@dataclass(frozen=True, eq=False)
class Span:
    """Consecutive operators that need only the blobs they name."""

    graph: Graph | None  # None in a backward net, which is linked to whichever forward nets ran last
    net: NetDef | None  # for that
    indices: range
    digest: bytes  # of the net
    operators: bytes  # a digest of the net without its name
    size: int  # bytes of memory, roughly
    taped: bool  # whether a later net may hold its gradient operators
    state: dict[Any, Any]  # of its stateful operators

    def linked_to(self, tapes: Mapping[bytes, tape.Tape]) -> Graph:
        """The graph, which first repeats what it needs of earlier runs."""

        def make() -> tuple[Graph, int]:
            earlier = tape.earlier_nodes(tapes)
            graph = Linker(self.net or NetDef(), earlier, state=self.state).link(self.indices)
            require_known(graph.nodes)
            replay = needed(earlier, graph.inputs, tape.recorded(tapes))
            # Its nodes refer to those of the forward nets, and so keep them alive.
            return replace(graph, nodes=(*replay, *graph.nodes)), self.size + sum(t.size for t in tapes.values())

        return self.graph or cached(
            (self.digest, id(self.state), *((run, (*t.values,)) for run, t in tapes.items())), make
        )


Step: TypeAlias = Span | Action
"""An `Action` is one operator that takes the whole workspace, as Save and Load do."""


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
            steps.append(_link_span(net, range(before + 1, end), *digests))
        if end in actions:
            steps.append(actions[end])
    spans = [step for step in steps if isinstance(step, Span)]
    require_known([node for span in spans if span.graph for node in span.graph.nodes])
    stateful = any(op.type in OPERATORS and OPERATORS[op.type].declared.stateful for op in all_operators(net))
    return _Linked(steps, stateful), len(data) + sum(span.size for span in spans)


def _link_span(net: NetDef, indices: range, digest: bytes, operators: bytes) -> Span:
    state: dict[Any, Any] = {}
    try:
        graph = Linker(net, state=state).link(indices)
        kept, size, taped = None, graph_bytes(graph), not any(node.op is PULLBACK for node in graph.nodes)
    except NeedsEarlierRunError:
        graph, kept, size, taped = None, deepcopy(net), 2 * net.ByteSize() + LINKED_NODE * len(indices), False
    start = b"%d" % indices.start
    span = Span(graph, kept, indices, digest + start, operators + start, size, taped, state)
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


def run_steps(
    steps: Sequence[Step], state: State, keep: Collection[str] | None = None, donate: bool | Ownership = False
) -> State:
    """The state after a run, with only the blobs that changed. Its cost does not depend on how many others there are.

    With `keep`, a net that runs in one step writes no new blob but those. `donate` lets the last step update blobs in
    place: any of them, or else those that a store owns, and then only once the run can no longer fail.
    """
    written: dict[str, Value] = {}
    owned = donate if isinstance(donate, Ownership) else None
    blobs: Any = ChainMap(written, state.blobs)
    for step in steps:
        now = state._replace(blobs=blobs) if written else state
        if owned and not (isinstance(step, Span) and step.graph):
            now = tape.refreshed(now)
        if isinstance(step, Span):
            # An earlier step must not donate, or a failed Save would take the weights with it.
            after = _run_span(step, now, keep if len(steps) == 1 else None, donate, step is steps[-1])
        else:
            if owned:
                owned.share_all()
            before = settled(blobs)
            after = unwrap(Workspace(step(wrap(now._replace(blobs=before)))))
            after = after._replace(blobs={n: x for n, x in after.blobs.items() if x is not before.get(n)})
        written |= after.blobs
        state = after._replace(blobs=state.blobs)
    return state._replace(blobs=written)


def prepare_span(
    span: Span, state: State, keep: Collection[str] | None = None, donate: bool | Ownership = False
) -> tuple[Program, dict[Var, Value]]:
    """The program for a span, and its inputs. Only a store can hold `Deferred` blobs."""
    graph = span.linked_to(state.tapes)
    if keep is not None:
        kept = {graph.var(name).name for name in keep if name not in state.blobs}
        outputs = tuple(var for var in graph.outputs if var.name in kept or var.name in state.blobs)
        whole, bulky = graph, graph.argument_bytes > BULKY
        graph = cached((whole, outputs), lambda: (replace(whole, outputs=outputs), span.size), bulky=bulky)
    given = gather(graph.inputs, state)
    if isinstance(donate, Ownership):
        graph, _ = without_bag_gradients(graph, given)
        updated = donate.worth_donating(graph.updates, given)
        return prepare(graph, given, donate=updated, atomic=True, defer=True), given
    return prepare(graph, given, donate=held_once(graph.updates, given) if donate else ()), given


def _run_span(span: Span, state: State, keep: Collection[str] | None, donate: bool | Ownership, last: bool) -> State:
    program, given = prepare_span(span, state, keep, last and donate)
    moved: dict[str, Value] = {}
    if (target := TARGET.get()).device or target.mesh:  # what it reads stays there
        given, before = program.place(given, target), given
        moved = {var.name: x for var, x in given.items() if var == Var(var.name) and x is not before[var]}
    if isinstance(donate, Ownership):
        results = program(given, donate.before_donating)
        donate.settle(given, results, program.fresh_outputs)
        results = deferring(results)
        if gradients := without_bag_gradients(span.linked_to(state.tapes), given)[1]:
            values = given | results
            results |= {each.rows: each.deferred(values, donate) for each in gradients}
        # Tapes know a blob by its identity, so this one must hold what the store does.
        held = {var: state.blobs.get(var.name) for var in given if var == Var(var.name)}
        given |= {var: x for var, x in held.items() if isinstance(x, Deferred)}
    else:
        results = program(given)
    written = moved | {var.name: value for var, value in results.items()}
    drawn = {int(var.name): step for var, step in given.items() if var.version == STREAM and not var.run}
    streams = state.streams | {seed: advanced(stream, 1) for seed, stream in drawn.items()}
    latest = (
        tape.Tape(span.graph.nodes, given | results, span.operators, span.size)
        if span.graph and span.taped and given
        else None
    )
    return tape.after_run(state, span.digest, latest, written)._replace(blobs=written, streams=streams)


def gather(inputs: Mapping[Var, Node], state: State) -> dict[Var, Value]:
    """The values of some free variables, each of which comes with its first reader."""
    given, missing = {}, []
    for var in inputs:
        if var.run:
            if not (recorded := state.tapes[var.run].values):
                raise OperatorError(
                    f"{inputs[var].site.describe()}: a gradient needs {var.name!r} as an earlier run saw it, but "
                    "later runs have replaced or freed that run's blobs. Run the forward net again before the "
                    "backward net, or put both in one net."
                )
            given[var] = settle(read({var.name: recorded[var._replace(run=b"")]}, var.name))
        elif var.version == STREAM:
            seed = int(var.name)
            given[var] = state.streams.get(seed, unused_stream(seed))
        elif var.name in state.blobs:
            given[var] = settle(read(state.blobs, var.name))
        elif inputs[var].may_lack(var):
            given[var] = None
        else:
            missing.append(var)
    if missing:
        name, others = missing[0].name, [var.name for var in missing[1:]]
        unread = state.blobs.keys() - {var.name for var in given}
        raise MissingBlobError(
            f"{inputs[missing[0]].site.describe()}: the workspace has no blob {name!r}{near(name, unread)}. "
            + (f"Also missing: {listing(others)}. " if others else "")
            + "Feed what is missing, or run the init net first."
        )
    return given
