"""The one mutable thing in c2jax: a place that holds a workspace's contents from one run to the next."""

from __future__ import annotations

import itertools
import random
from collections import ChainMap
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from threading import Event
from typing import Any, Protocol

import jax
import numpy as np

from c2jax.backends.sharded.placement import gathered_on
from c2jax.compat.journal import Journal
from c2jax.compat.locking import Lock, uninterrupted
from c2jax.devices import Device
from c2jax.errors import MissingBlobError, near
from c2jax.io.files import root_folder
from c2jax.ir.graph import Var
from c2jax.runtime.blobs.deferred import settle, settled
from c2jax.runtime.blobs.donation import Ownership, is_large
from c2jax.runtime.blobs.tape import refreshed
from c2jax.runtime.blobs.unread import Replay
from c2jax.runtime.nets import Wishes, repeat_steps, run_steps
from c2jax.runtime.spans import Step
from c2jax.values import Value, admit
from c2jax.workspace import DEFAULT_STREAM, State, Workspace, new_stream, read, unwrap, wrap

_serial = itertools.count()


class View(Protocol):
    """Memory that a caller can change, and that counts as a blob's value. JAX arrays are immutable."""

    def read(self) -> np.ndarray | jax.Array: ...

    def write(self, value: jax.Array) -> bool:
        """Take a new value in place, or return False if it does not fit."""


class Store:
    """Blobs by name. A store reads its parent's blobs, and writes to them, unless it has its own by that name."""

    def __init__(self, root_folder: str = ".", parent: Store | None = None) -> None:
        self.root_folder, self.parent = root_folder, parent
        self.lock: Lock = parent.lock if parent else Lock()
        self.owned: Ownership = parent.owned if parent else Ownership()
        self.values: dict[str, Value] = {}
        self.unset: set[str] = set()  # blobs that were created and hold nothing yet
        self.views: dict[str, View] = {}
        self.updaters: dict[str, tuple[int, Event]] = {}  # the thread whose waiting operator updates a blob, till when
        self.watchers: dict[int, set[str]] = {}  # for each run that waits, the blobs that have been written since
        self.nets: dict[str, Any] = {}
        self.tapes: dict[bytes, Any] = {}
        self.trim_credit: float = 0
        # As in Caffe2, each workspace and each process draws differently. The seed comes from the state of Python's
        # generator, without advancing it, so that `random.seed` makes a script repeatable.
        self.stream = new_stream(hash((random.getstate()[1], next(_serial))))

    def __contains__(self, name: str) -> bool:
        with self.lock:
            home = self.home(name)
            return name in home.values or name in home.unset

    def local_names(self) -> list[str]:
        with self.lock:
            return sorted(self.values.keys() | self.unset)

    def names(self) -> list[str]:
        return sorted({name for store in self.lineage() for name in store.local_names()})

    def create(self, name: str) -> None:
        with self.lock:
            if name not in self:
                self.unset.add(name)

    def clear(self, name: str) -> None:
        with self.lock:
            self.peek(name)
            home = self.home(name)
            home.remove(name)
            home.unset.add(name)

    def remove(self, name: str) -> None:
        with self.lock:
            self.values.pop(name, None)
            self.views.pop(name, None)
            self.unset.discard(name)

    def put(self, name: str, value: Value, view: View | None = None, is_new: bool = False) -> None:
        """Nothing else can reach a value that `is_new`."""
        with self.lock:
            home = self.home(name)
            if home.watchers and value is not home.values.get(name):
                for written in home.watchers.values():
                    written.add(name)
            home.values[name] = value
            home.unset.discard(name)
            home.views.pop(name, None)
            if is_new and is_large(value):
                self.owned.claim([value])  # so a net's first run updates it in place too
            if view:
                home.views[name] = view

    def move(self, names: Iterable[str], device: Device) -> None:
        """Put these blobs on a device, to stay. One that shares a caller's memory stays with that."""
        with self.lock:
            for name in names:
                if isinstance(value := settle(name, self.held(name)), jax.Array) and not self.view(name):
                    self.put(name, gathered_on(device, {Var(name): value})[Var(name)])

    def peek(self, name: str) -> Value | None:
        """A blob's value, or None if it holds nothing. The next run may delete it: hold the lock, and keep a copy."""
        with self.lock:
            home = self.home(name)
            if name in home.views:
                return home.views[name].read()
            if name in home.values:
                return settle(name, read(home.values, name))
            if name not in home.unset:
                raise MissingBlobError(f"The workspace has no blob {name!r}{near(name, self.names())}.")
            return None

    def fetch(self, name: str) -> Any:
        """A copy of a blob's value, with NumPy for its arrays."""
        with self.lock:
            value = self.peek(name)
            if value is None:
                raise MissingBlobError(f"Blob {name!r} holds nothing yet. Feed it, or run the net that writes it.")
            return copied(value)

    def view(self, name: str) -> View | None:
        return self.home(name).views.get(name)

    def snapshot(self) -> Workspace:
        """The contents as an immutable workspace, which no later run invalidates."""
        with self.lock:
            for replay in (x for tape in self.tapes.values() for x in tape.values.values() if isinstance(x, Replay)):
                replay.run_early()  # the caller may donate its inputs
            state = self.state()
            state = refreshed(state._replace(blobs=settled(state.blobs)))
            self.owned.lend(state.blobs.values())
            return wrap(state)

    def commit(self, workspace: Workspace) -> None:
        """Make the contents those of `workspace`."""
        with self.lock:
            before, after = dict(self.state(()).blobs), unwrap(workspace)
            self.owned.lend(after.blobs.values())
            for name in before.keys() - after.blobs.keys():
                self.home(name).remove(name)
            self.absorb(after._replace(blobs={n: x for n, x in after.blobs.items() if x is not before.get(n)}))

    def state(self, reads: Collection[str] | None = None) -> State:
        """The contents, not copied, and some of them `Deferred`.

        Of the blobs that a caller can change, only those in `reads` are up to date.
        """
        if not self.parent and not self.views:
            return State(self.values, {DEFAULT_STREAM: self.stream}, self.tapes, self.trim_credit)
        layers: list[dict[str, Value]] = []
        for store in self.lineage():
            shared = {n: admit(n, view.read()) for n, view in store.views.items() if reads is None or n in reads}
            layers += [shared, store.values] if shared else [store.values]
        blobs: Any = ChainMap(*layers) if layers[1:] else layers[0]
        return State(blobs, {DEFAULT_STREAM: self.stream}, self.tapes, self.trim_credit)

    def held(self, name: str) -> Value | None:
        """A blob's value as it is stored, which may be `Deferred`."""
        return self.home(name).values.get(name)

    def run(self, steps: Sequence[Step], reads: Collection[str] | None, seeded: dict[int, Any], is_lazy: bool) -> None:
        """Run a net atomically: if it raises, nothing changes, unless it has used a queue.

        The caller holds the lock. `seeded` holds the net's own random streams.
        """
        before = self.state(reads)
        before.streams.update(seeded)
        if is_lazy and self.owned.lent:  # a replay could not count on such inputs
            is_lazy = not self.owned.has_lent(settle(name, before.blobs.get(name)) for name in reads or ())
        if after := repeat_steps(steps, before, Wishes(None, False, self.owned, is_lazy)):
            self.absorb(after)
        else:
            with ExitStack() as stack:
                stack.callback(root_folder.reset, root_folder.set(self.root_folder))
                owned = replace(self.owned, on_commit=lambda: stack.enter_context(uninterrupted()))
                journal = Journal(self, reads, seeded)
                try:
                    after = run_steps(steps, before, Wishes(owned=owned, is_lazy=is_lazy, shared=journal))
                    if journal.can_undo:  # or Ctrl-C could leave half of the results
                        stack.enter_context(uninterrupted())
                except BaseException:
                    journal.undo()
                    raise
                self.absorb(after)
        if len(after.streams) > 1:
            seeded.update((seed, stream) for seed, stream in after.streams.items() if seed != DEFAULT_STREAM)

    def absorb(self, changes: State) -> None:
        if not (self.views or self.watchers) and changes.blobs.keys() <= self.values.keys():  # as in most steps
            self.values.update(changes.blobs)
        else:
            for name, value in changes.blobs.items():
                if view := self.view(name):
                    value = settle(name, value)
                kept = view and isinstance(value, jax.Array) and view.write(value)
                self.put(name, value, view if kept else None)
        self.stream = changes.streams.get(DEFAULT_STREAM, self.stream)
        self.tapes, self.trim_credit = changes.tapes, changes.trim_credit

    def lineage(self) -> Iterator[Store]:
        """This store, its parent, and so on."""
        yield self
        if self.parent:
            yield from self.parent.lineage()

    def home(self, name: str) -> Store:
        """The store that has this blob, or else the one that would get it."""
        if self.parent and name not in self.values and name not in self.unset and name in self.parent:
            return self.parent.home(name)
        return self


def copied(value: Value) -> Any:
    """A blob, with a NumPy copy for each array."""
    if isinstance(value, jax.Array):
        return np.array(value)
    return jax.tree.map(lambda x: np.array(x) if isinstance(x, jax.Array | np.ndarray) else x, value)
