"""Operators that wait for another thread, and how a script's run lets that thread use the workspace meanwhile.

The run stores what it has written so far, and gives up the workspace. Afterwards it reads again each input that
another thread has replaced, and does not write again what it has stored.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event, RLock
from typing import Protocol, TypeVar

from c2jax.ir.graph import STREAM, Graph, Node, Var
from c2jax.passes.layout import NHWC
from c2jax.runtime.blobs.deferred import as_nchw, settle
from c2jax.values import HostObject, Value, adopt
from c2jax.workspace import State, advanced

T = TypeVar("T")

COPYING = RLock()
"""Held while a thread copies an array to or from JAX outside a workspace's lock. The process must not end then."""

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

    def wait(
        self, function: Callable[[], T], held: Collection[Value], updated: Iterable[str] = ()
    ) -> tuple[T, set[str]]:
        """Call a function that updates these blobs, while other threads run but do not update `held` in place.

        Its result comes with the names of the blobs that were written meanwhile.
        """

    def updater_of(self, names: Iterable[str]) -> Event | None:
        """The end of another thread's waiting operator that updates one of these blobs, if there is one."""


def uses_channel(node: Node, env: Mapping[Var, Value]) -> bool:
    return any(isinstance(env[var], Channel) for var in node.inputs)


class Pauses:
    """The waits in one run of a graph. Each costs only as much as the nodes since the one before."""

    def __init__(self, shared: Shared, graph: Graph, state: State, unstored: dict[str, Value]) -> None:
        """`unstored` holds what earlier steps of the net wrote. The first wait empties it."""
        self._shared, self._graph, self._state, self._unstored = shared, graph, state, unstored
        self._passed = 0  # nodes
        self._current: dict[str, Var] = {}  # the latest version of each blob that those wrote
        self.happened = False
        self.stored: dict[Var, Value] = {}  # by this run, or by another in place of this run's value
        self.reread: dict[Var, Value] = {}

    def __call__(self, node: Node, env: dict[Var, Value], run: Callable[[], Mapping[Var, Value]]) -> None:
        """Run a host node, and add its outputs to `env`."""
        commits = uses_channel(node, env)
        if not (commits or node.traits.waits):
            env.update(run())
            return
        self._store(self._advance_to(node), env)
        written = {var.name: var for var in node.outputs}
        updated = [] if node.traits.queues else [var.name for var in node.inputs if var.name in written]
        while updater := self._shared.updater_of(updated):  # or one of the two updates would be lost
            _, replaced = self._shared.wait(updater.wait, env.values())
            self._reread(self._inputs_among(replaced), env)
        before = {var.name: env[var] for var in node.inputs}
        if commits:
            self._shared.commit(before.values())
        outputs, replaced = self._shared.wait(run, env.values(), updated)
        env.update(outputs)
        if replaced:
            untouched = [var for name, var in written.items() if name in replaced and env[var] is before.get(name)]
            self._reread([*self._inputs_among(replaced), *untouched], env)
        if commits:
            self._store(node.outputs, env)
            self._shared.commit(())

    def _advance_to(self, node: Node) -> Iterable[Var]:
        """What the nodes before this one have written since the latest wait."""
        nodes, written = self._graph.nodes, dict[str, Var]()
        while self._passed < len(nodes) and nodes[self._passed].site is not node.site:
            for var in nodes[self._passed].outputs:
                if not var.run:
                    written[var.name] = var
            self._passed += 1
        self._current |= written
        return written.values()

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

    def _inputs_among(self, names: Iterable[str]) -> list[Var]:
        """A run keeps its own inner blobs, so that two threads may run one net."""
        return [self._current.get(name, Var(name)) for name in names if Var(name) in self._graph.inputs]

    def _reread(self, variables: Iterable[Var], env: dict[Var, Value]) -> None:
        blobs = self._shared.state().blobs
        found = {var: settle(var.name, blobs[var.name]) for var in variables if var.name in blobs}
        for values in env, self.stored, self.reread:
            values.update(found)
