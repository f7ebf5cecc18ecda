"""Running a net on a workspace."""

import hashlib
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from cachetools import LRUCache

from c2jax.errors import MissingBlobError, OperatorError, listing, near
from c2jax.proto import NetDef
from c2jax.runtime import tape
from c2jax.runtime.graph import Graph, link, net_of, require_known
from c2jax.runtime.node import STREAM, Node, Var, needed
from c2jax.runtime.pieces import WORKSPACE_OPERATORS as WORKSPACE_OPERATORS
from c2jax.runtime.pieces import Piece, cut
from c2jax.runtime.program import Program
from c2jax.values import Value
from c2jax.workspace import DEFAULT_STREAM, State, Workspace, give_up, new_stream, read, unwrap, wrap


class NeedsEarlierRunError(OperatorError):
    """An operator looks back to one that is not in its net, nor in the earlier runs that were offered."""


@dataclass(eq=False)
class Plan:
    """A linked net, and the programs made from it so far."""

    name: bytes  # a digest of the net
    size: int
    graph: Graph | None  # None if the net cannot be linked without earlier runs
    replay: Sequence[Node] = ()
    pieces: Sequence[Piece] = ()  # if some operator takes the whole workspace
    programs: LRUCache[Hashable, Program] = field(default_factory=lambda: LRUCache(32))

    def program(self, key: Hashable, make: Callable[[], Program]) -> Program:
        with _lock:
            return self.programs.get(key) or self.programs.setdefault(key, make())


# A net that holds weights counts for more, so that the cache pins at most about 256 MB.
_plans: LRUCache[Hashable, Plan] = LRUCache(1024, lambda plan: min(1 + plan.size // 2**18, 512))
_lock = threading.RLock()


def forget_plans() -> None:
    """After the table of operators has changed."""
    with _lock:
        _plans.clear()


def plan_for(net: NetDef, tapes: Mapping[bytes, tape.Tape], span: range | None = None) -> tuple[Plan, Graph]:
    """NetDefs are mutable, so the cache goes by content."""
    net = net_of(net)
    data = net.SerializeToString()
    name = hashlib.sha256(data).digest() + (b"%d" % span.start if span else b"")
    with _lock:
        if name not in _plans:
            try:
                _plans[name] = Plan(name, len(data), link(net, span=span), pieces=() if span else cut(net))
            except NeedsEarlierRunError:
                _plans[name] = Plan(name, 0, None)
        plan = _plans[name]
        if plan.graph is None:
            key = (name, *((run, tuple(kept.values)) for run, kept in tapes.items()))
            if key not in _plans:
                earlier = tape.earlier_nodes(tapes)
                graph = link(net, earlier, span)
                replay = needed(earlier, graph.inputs, tape.recorded(tapes))
                _plans[key] = Plan(name, len(data), graph, replay, () if span else cut(net))
            plan = _plans[key]
    assert plan.graph
    return plan, plan.graph


def run(
    net: NetDef, workspace: Mapping[str, Any], *, keep: Iterable[str] | None = None, donate: bool = False
) -> Workspace:
    """Run a net, and return the workspace as Caffe2 would leave it.

    With `keep`, the result holds only the blobs that were there before, updated, and those named, so XLA
    is free to fuse the rest away. With `donate`, blobs that the net updates are changed in place, and the
    workspace that was passed in can no longer be used.
    """
    workspace = workspace if isinstance(workspace, Workspace) else Workspace(workspace)
    plan, graph = plan_for(net, unwrap(workspace).tapes)
    if not plan.pieces:
        return _run_whole(plan, graph, workspace, keep, donate)
    require_known(graph.nodes)
    result = workspace
    for piece in plan.pieces:
        if isinstance(piece, range):  # only the last may donate, or a failed Save would take the weights with it
            last = piece is plan.pieces[-1]
            result = _run_whole(*plan_for(net, unwrap(result).tapes, piece), result, None, donate and last)
        else:
            result = Workspace(piece(result))
    if keep is not None:
        state = unwrap(result)
        kept = {name: read(state.blobs, name) for name in as_names(keep)}
        result = wrap(state._replace(blobs={n: v for n, v in state.blobs.items() if n in kept or n in workspace}))
    if donate:
        give_up(workspace)
    return result


def _run_whole(plan: Plan, graph: Graph, workspace: Workspace, keep: Iterable[str] | None, donate: bool) -> Workspace:
    state = unwrap(workspace)
    names = None
    if keep is not None:
        kept = {graph.var(name).name for name in as_names(keep) if name not in state.blobs}
        names = frozenset(name for name in graph.final if name in kept or name in state.blobs)

    def make() -> Program:
        outputs = [var for name, var in graph.final.items() if var.version and (names is None or name in names)]
        reuse = {Var(var.name): var for var in outputs} if donate else {}
        return Program([*plan.replay, *graph.nodes], outputs, reuse)

    program = plan.program((names, donate), make)
    given = gather(program.inputs, state)
    results = program(given)
    if donate:
        give_up(workspace)
    return wrap(advance(state, plan, graph, given, results))


def advance(state: State, plan: Plan, graph: Graph, given: dict[Var, Value], results: dict[Var, Value]) -> State:
    """The state after a run that read `given` and left `results`."""
    drawn = {int(var.name): step for var, step in given.items() if var.version == STREAM and not var.run}
    tapes = state.tapes
    if given and not graph.looks_back:
        tapes = tape.record(tapes, plan.name, tape.Tape(graph.nodes, given | results))
    return State(
        state.blobs | {var.name: value for var, value in results.items()},
        state.streams | {seed: stream + np.array([0, 1], np.uint32) for seed, stream in drawn.items()},
        tapes,
    )


def gather(inputs: Mapping[Var, Node], state: State) -> dict[Var, Value]:
    """The values of some free variables, each of which comes with its first reader."""
    given, missing = {}, []
    for var in inputs:
        if var.run:
            given[var] = read({var.name: state.tapes[var.run].values[var._replace(run=b"")]}, var.name)
        elif var.version == STREAM:
            seed = int(var.name)
            given[var] = state.streams.get(seed, new_stream(0 if seed == DEFAULT_STREAM else seed))
        elif var.name in state.blobs:
            given[var] = read(state.blobs, var.name)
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


def as_names(names: Iterable[Any]) -> list[str]:
    """Blob names from a list of them, or from a single one."""
    return [str(name) for name in (names if isinstance(names, Iterable) and not isinstance(names, str) else [names])]
