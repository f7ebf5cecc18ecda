"""What a run has stored before its end, because it had to let other threads in while it waited."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from threading import Event, get_ident
from typing import TYPE_CHECKING, Any, TypeVar

from c2jax.values import Value
from c2jax.workspace import DEFAULT_STREAM, State

if TYPE_CHECKING:
    from c2jax.compat.store import Store

T = TypeVar("T")

_ABSENT, _UNSET = object(), object()


class Journal:
    """A store as `c2jax.runtime.waiting.Shared`. `reads` and `seeded` are as for `Store.run`."""

    def __init__(self, store: Store, reads: Collection[str] | None, seeded: dict[int, Any]) -> None:
        self._store, self._reads, self._seeded = store, reads, seeded
        self._blobs: dict[str, tuple[Value, Value]] = {}  # what each held before, and what this run put there
        self._first: State | None = None  # before it stored anything

    @property
    def can_undo(self) -> bool:
        return self._first is not None

    def state(self) -> State:
        state = self._store.state(self._reads)
        state.streams.update(self._seeded)
        return state

    def store(self, changes: State) -> None:
        store, state = self._store, self.state()
        self._first = self._first or state
        for name, value in changes.blobs.items():
            older = state.blobs.get(name, _UNSET if name in store else _ABSENT)
            original, mine = self._blobs.get(name, (older, older))
            self._blobs[name] = original if mine is store.held(name) else older, value
        self._absorb(changes)

    def commit(self, given_away: Iterable[Value]) -> None:
        self._store.owned.share(given_away)
        self._blobs, self._first = {}, None

    def undo(self) -> None:
        """What another thread has written since stays."""
        store = self._store
        ours = {name: older for name, (older, mine) in self._blobs.items() if store.held(name) is mine}
        for name, older in ours.items():
            if older is _ABSENT:
                store.home(name).remove(name)
            elif older is _UNSET:
                store.clear(name)
        if self._first:
            for seed in self._seeded.keys() - self._first.streams.keys():
                del self._seeded[seed]
            self._absorb(self._first._replace(blobs={n: x for n, x in ours.items() if n in store.state(()).blobs}))

    def wait(
        self, function: Callable[[], T], held: Collection[Value], updated: Iterable[str] = ()
    ) -> tuple[T, set[str]]:
        store, key, replaced = self._store, id(self), set[str]()
        stream, tapes, stores = store.stream, store.tapes, [*store.lineage()]
        free = [(home.updaters, name) for name in updated if name not in (home := store.home(name)).updaters]
        done = Event()
        try:
            store.owned.paused[key] = held, self._blobs.values()
            for each in stores:
                each.watchers[key] = replaced
            for updaters, name in free:
                updaters[name] = get_ident(), done
            return store.lock.call_released(function), replaced
        finally:
            store.owned.paused.pop(key, None)
            for each in stores:
                each.watchers.pop(key, None)
            for updaters, name in free:
                updaters.pop(name, None)
            done.set()
            if self._first and (store.stream is not stream or store.tapes is not tapes):  # those stay too
                self._first = self.state()

    def updater_of(self, names: Iterable[str]) -> Event | None:
        found = (self._store.home(name).updaters.get(name) for name in names)
        return next((done for thread, done in filter(None, found) if thread != get_ident()), None)

    def _absorb(self, changes: State) -> None:
        self._store.absorb(changes)
        self._seeded.update((seed, stream) for seed, stream in changes.streams.items() if seed != DEFAULT_STREAM)
