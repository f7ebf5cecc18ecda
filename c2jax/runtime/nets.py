"""Running a net on the contents of a workspace. `c2jax.run` and a script's `RunNet` both come here."""

from collections import ChainMap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple, cast

from c2jax.errors import MissingBlobError, OperatorError, listing, near
from c2jax.ir.graph import STREAM, Graph, Node, Var
from c2jax.kernels.target import TARGET
from c2jax.runtime.blobs import tape
from c2jax.runtime.blobs.bag_gradients import without_bag_gradients
from c2jax.runtime.blobs.deferred import Deferred, deferring, settle, settled
from c2jax.runtime.blobs.donation import Ownership, held_once
from c2jax.runtime.blobs.unread import Replay
from c2jax.runtime.cache import BULKY, cached
from c2jax.runtime.callers import rounding
from c2jax.runtime.debugging import OBSERVER
from c2jax.runtime.prepare import prepare
from c2jax.runtime.program import Program
from c2jax.runtime.repeats import repeat_of
from c2jax.runtime.spans import Alone, Span, Step
from c2jax.runtime.waiting import Pauses, Shared
from c2jax.values import Value
from c2jax.workspace import State, Workspace, advanced, read, unused_stream, unwrap, wrap

_NAME = itemgetter(0)  # of a variable


class Wishes(NamedTuple):
    """How a caller wants a net to run."""

    keep: Collection[str] | None = None
    """A net that runs in one step writes no new blob but these."""
    donate: bool = False
    """The last step may update any blobs in place."""
    owned: Ownership | None = None
    """It may update those that a store owns, once the run can no longer fail. It may also leave `Deferred` blobs."""
    is_lazy: bool = False
    """Among those may be the blobs that nobody has read so far."""
    shared: Shared | None = None
    """Other threads may use this workspace while an operator waits."""
    rounds: bool = False
    """float64 is rounded where it meets float32. In a script that is an error, as in Caffe2."""


def run_steps(steps: Sequence[Step], state: State, wishes: Wishes) -> State:
    """The state after a run, with only the blobs that changed. Its cost does not grow with the number of others."""
    written: dict[str, Value] = {}
    owned, shared = wishes.owned, wishes.shared
    # An earlier step must not donate, or a failed Save would take the weights with it.
    last = wishes if len(steps) == 1 else wishes._replace(keep=None, is_lazy=False)
    earlier = Wishes(shared=shared, rounds=wishes.rounds)
    for step in steps:
        now = state._replace(blobs=cast(Any, ChainMap(written, state.blobs))) if written else state
        if owned and not (isinstance(step, Span) and step.graph):
            now = tape.refreshed(now)
        if isinstance(step, Span):
            after = _run_span(step, now, last if step is steps[-1] else earlier, owned, written)
        else:
            after = _run_alone(step, now, wishes, written)
        written |= after.blobs
        state = after._replace(blobs=(shared.state() if shared and step is not steps[-1] else state).blobs)
    return state._replace(blobs=written)


def _run_alone(step: Alone, state: State, wishes: Wishes, unstored: dict[str, Value]) -> State:
    if wishes.owned:
        wishes.owned.share_all()
    before = settled(state.blobs)
    workspace = wrap(state._replace(blobs=before))
    if step.waits and (shared := wishes.shared):
        shared.store(state._replace(blobs=dict(unstored)))
        unstored.clear()
        blobs = unwrap(shared.wait(partial(step.action, workspace), ())[0]).blobs
        after = shared.state()._replace(blobs=blobs)
    else:
        after = unwrap(Workspace(step.action(workspace)))
    return after._replace(blobs={name: x for name, x in after.blobs.items() if x is not before.get(name)})


def repeat_steps(steps: Sequence[Step], state: State, wishes: Wishes) -> State | None:
    """As `run_steps`, if this run is just like the latest. Otherwise None, and nothing has happened."""
    if len(steps) != 1 or not isinstance(span := steps[0], Span):
        return None
    graph, unread = _outputs(span, state, wishes) if span.graph else (None, ())
    repeat = span.repeats.get((id(graph), wishes.donate, wishes.owned is None))
    if not repeat or repeat.graph is not graph or (values := repeat.gather(state)) is None:
        return None
    results = repeat(values, wishes.owned)
    if unread:
        results += [_replay(span, repeat.inputs, values, wishes.owned if repeat.has_large else None)] * len(unread)
    return _after(span, state, repeat.inputs, values, repeat.outputs + unread, results, is_quick=True)


def prepare_span(span: Span, state: State, wishes: Wishes) -> tuple[Program, dict[Var, Value]]:
    """The program for a span, and its inputs."""
    return _prepare(span, state, wishes)[:2]


def _outputs(span: Span, state: State, wishes: Wishes) -> tuple[Graph, tuple[Var, ...]]:
    """The graph with the outputs that are wanted, and those that are left unread."""
    graph, keep = span.graph or span.linked_to(state.tapes), wishes.keep
    if keep is None:
        return span.unread.narrowed if wishes.is_lazy and span.graph else (graph, ())
    kept = {graph.var(name).name for name in keep if name not in state.blobs}
    outputs = tuple([var for var in graph.outputs if var.name in kept or var.name in state.blobs])
    bulky = graph.argument_bytes > BULKY
    return cached((graph, outputs), lambda: (replace(graph, outputs=outputs), span.size), bulky=bulky), ()


def _prepare(span: Span, state: State, wishes: Wishes) -> tuple[Program, dict[Var, Value], Graph, Sequence[Var]]:
    wanted, unread = _outputs(span, state, wishes)
    given = gather(wanted.inputs, state)
    if not wishes.owned:
        donated = held_once(wanted.updates, given) if wishes.donate else ()
        target = rounding(wanted, given) if wishes.rounds else None
        return prepare(wanted, given, donate=donated, target=target), given, wanted, ()
    updated = wishes.owned.worth_donating(wanted.updates, given)
    if unread and (updated or OBSERVER.get()):  # after a donation, a run cannot be repeated
        wanted, unread = span.linked_to(state.tapes), ()
    graph = wanted if unread or OBSERVER.get() else without_bag_gradients(wanted, given)[0]
    return prepare(graph, given, donate=updated, atomic=True, defer=True), given, wanted, unread


def _run_span(span: Span, state: State, wishes: Wishes, owned: Ownership | None, unstored: dict[str, Value]) -> State:
    program, given, wanted, unread = _prepare(span, state, wishes)
    moved: dict[Var, Value] = {}
    if (target := TARGET.get()).device or target.mesh:  # what it reads stays there
        given, before = program.place(given, target), given
        moved = {var: x for var, x in given.items() if var == Var(var.name) and x is not before[var]}
    # Tapes know a blob by its identity, so this run's must hold what the store does.
    held = {var: x for var in given if isinstance(x := state.blobs.get(var.name), Deferred) and var == Var(var.name)}
    pauses = Pauses(wishes.shared, wanted, state, unstored) if wishes.shared else None
    results = program(given, owned.before_donating if owned else None, pauses)
    if pauses and pauses.reread:
        given, held = given | pauses.reread, {var: x for var, x in held.items() if var not in pauses.reread}
    gradients = without_bag_gradients(wanted, given)[1] if owned and not unread and not program.is_observed else []
    if span.graph and not gradients and (repeat := repeat_of(wanted, program, given, results)):
        span.repeats[id(wanted), wishes.donate, wishes.owned is None] = repeat
    if owned:
        owned.settle(given, results, program.fresh_outputs)
        results = deferring(results)
        if gradients:
            values = given | results
            results |= {each.rows: each.deferred(values, owned) for each in gradients}
        if unread:
            results |= dict.fromkeys(unread, _replay(span, tuple(given), list(given.values()), owned))
        given |= held
    if wishes.shared and pauses and pauses.happened:  # the inputs stay where they were, as they may have been fed
        results |= {var: x for var, x in pauses.stored.items() if var in results}
        now = wishes.shared.state()
        after = _after(span, now, given, given.values(), results, results.values())
        stored = {var.name for var in results if var in pauses.stored}
        return after._replace(blobs={n: x for n, x in after.blobs.items() if n not in stored}, streams=now.streams)
    results = moved | results
    return _after(span, state, given, given.values(), results, results.values())


def _replay(span: Span, inputs: Sequence[Var], values: Sequence[Value], owned: Ownership | None) -> Replay:
    replay = Replay(span.unread, inputs, values)
    if owned:
        owned.replays.add(replay)
    return replay


def _after(
    span: Span,
    state: State,
    inputs: Collection[Var],
    values: Collection[Value],
    outputs: Collection[Var],
    results: Collection[Value],
    is_quick: bool = False,
) -> State:
    """The blobs that a run wrote, its random streams one step on, and its tape."""
    written = dict(zip(map(_NAME, outputs), results, strict=True))
    if span.draws:
        drawn = {int(v.name): x for v, x in zip(inputs, values, strict=True) if v.version == STREAM and not v.run}
        state = state._replace(streams=state.streams | {seed: advanced(x, 1) for seed, x in drawn.items()})
    latest = None
    if span.graph and span.taped and inputs:
        recorded = dict(zip((*inputs, *outputs), (*values, *results), strict=True))
        latest = tape.Tape(span.graph.nodes, recorded, span.operators, span.size)
    return tape.after_run(state, span.digest, latest, written, is_quick)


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
            given[var] = settle(var.name, read({var.name: recorded[var._replace(run=b"")]}, var.name))
        elif var.version == STREAM:
            seed = int(var.name)
            given[var] = state.streams.get(seed, unused_stream(seed))
        elif var.name in state.blobs:
            given[var] = settle(var.name, read(state.blobs, var.name))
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
