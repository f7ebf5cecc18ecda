"""Operators that wait for another thread, and how a script's run lets that thread use the workspace meanwhile.

The run stores what it has written so far, and gives up the workspace. Afterwards it reads again each input that
another thread has replaced, and does not write again what it has stored.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from itertools import takewhile
from threading import Event
from typing import Protocol

from c2jax.ir.graph import STREAM, Graph, Node, Var
from c2jax.passes.layout import NHWC
from c2jax.runtime.blobs.deferred import as_nchw, settle
from c2jax.values import HostObject, Value, adopt
from c2jax.workspace import State, advanced

_cancellers: ContextVar[tuple[Callable[[], bool], ...]] = ContextVar("cancellers", default=())


@contextmanager
def cancelled_if(condition: Callable[[], bool]) -> Iterator[None]:
    """In this block a wait on a queue fails once the condition holds, such as that another step has failed."""
    token = _cancellers.set((*_cancellers.get(), condition))
    try:
        yield
    finally:
        _cancellers.reset(token)


def is_cancelled() -> bool:
    return any(condition() for condition in _cancellers.get())


class Channel(HostObject):
    """A handle to something that threads share, as a queue is. Using it may wait, and cannot be undone."""


class Shared(Protocol):
    """A mutable workspace, as one run on it sees it."""

    def state(self) -> State: ...

    def store(self, changes: State) -> None:
        """Let other threads see these. If the run fails, they are taken back."""

    def commit(self, given_away: Iterable[Value]) -> None:
        """What is stored by now stays, whatever happens. Something outside may now hold the values `given_away`."""

    def released(self, held: Iterable[Value]) -> AbstractContextManager[set[str]]:
        """Let other threads run, but not update `held` in place. The set then names the blobs that they wrote."""

    def updater_of(self, names: Iterable[str]) -> Event | None:
        """The end of another thread's waiting operator that updates one of these blobs, if there is one."""

    def updating(self, names: Iterable[str]) -> AbstractContextManager[None]: ...


def uses_channel(node: Node, env: Mapping[Var, Value]) -> bool:
    return any(isinstance(env[var], Channel) for var in node.inputs)


class Pauses:
    """The waits in one run of a graph."""

    def __init__(self, shared: Shared, graph: Graph, state: State, unstored: dict[str, Value]) -> None:
        """`unstored` holds what earlier steps of the net wrote. The first wait empties it."""
        self._shared, self._graph, self._state, self._unstored = shared, graph, state, unstored
        self.happened = False
        self.stored: dict[Var, Value] = {}  # by this run, or by another in place of this run's value
        self.reread: dict[Var, Value] = {}

    def __call__(self, node: Node, env: dict[Var, Value], run: Callable[[], Mapping[Var, Value]]) -> None:
        """Run a host node, and add its outputs to `env`."""
        commits = uses_channel(node, env)
        if not (commits or node.traits.waits):
            env.update(run())
            return
        current = self._written_before(node)
        self._store(current.values(), env)
        written = {var.name: var for var in node.outputs}
        updated = [] if node.traits.queues else [var.name for var in node.inputs if var.name in written]
        while updater := self._shared.updater_of(updated):  # or one of the two updates would be lost
            with self._released(current, env):
                updater.wait()
        before = {var.name: env[var] for var in node.inputs}
        if commits:
            self._shared.commit(before.values())
        with self._shared.updating(updated), self._released(current, env) as replaced:
            outputs = run()
        env.update(outputs)
        self._reread([written[name] for name in replaced & {*written} if env[written[name]] is before.get(name)], env)
        if commits:
            self._store(node.outputs, env)
            self._shared.commit(())

    def _written_before(self, node: Node) -> dict[str, Var]:
        earlier = takewhile(lambda each: each.site is not node.site, self._graph.nodes)
        return {var.name: var for each in earlier for var in each.outputs if not var.run}

    def _store(self, variables: Iterable[Var], env: Mapping[Var, Value]) -> None:
        """A value that is overwritten before anything reads it may never have been made."""
        new = [var for var in variables if var not in self.stored]
        values = {var: as_nchw(env[image]) for var in new if (image := var.derive(NHWC)) in env}
        values |= {var: adopt(env[var]) for var in new if var in env}
        state = self._shared.state() if self.happened else self._after_draws(env)
        self._shared.store(state._replace(blobs=self._unstored | {var.name: x for var, x in values.items()}))
        self._unstored.clear()
        self.stored |= values
        self.happened = True

    def _after_draws(self, env: Mapping[Var, Value]) -> State:
        """A run that starts meanwhile must not draw the same numbers."""
        drawn = [var for var in self._graph.inputs if var.version == STREAM and not var.run]
        return self._state._replace(streams=self._state.streams | {int(v.name): advanced(env[v], 1) for v in drawn})

    @contextmanager
    def _released(self, current: Mapping[str, Var], env: dict[Var, Value]) -> Iterator[set[str]]:
        with self._shared.released(env.values()) as replaced:
            yield replaced
        self._reread([current.get(name, Var(name)) for name in replaced if Var(name) in self._graph.inputs], env)

    def _reread(self, variables: Iterable[Var], env: dict[Var, Value]) -> None:
        blobs = self._shared.state().blobs
        found = {var: settle(var.name, blobs[var.name]) for var in variables if var.name in blobs}
        for values in env, self.stored, self.reread:
            values.update(found)
