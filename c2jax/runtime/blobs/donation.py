"""Which of a script's blobs a run may update in place.

Donating an array deletes it, so two things must hold first: nobody else can reach it, and the run will not fail.
This module answers for the first, and an `atomic` program for the second.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from weakref import WeakSet, WeakValueDictionary

import jax
from jaxlib.xla_client import ArrayImpl

from c2jax.ir.graph import Var
from c2jax.runtime.blobs.unread import Replay
from c2jax.values import Value, admit

# In bytes, for one array and for all of a run's. Copying less is quicker than running the checks first.
LEAST_DONATED, LEAST_IN_ALL = 2**18, 2**21


@dataclass(frozen=True)
class Ownership:
    """The large arrays that one blob alone refers to."""

    arrays: WeakValueDictionary[int, jax.Array] = field(default_factory=WeakValueDictionary)
    replays: WeakSet[Replay] = field(default_factory=WeakSet)  # that may still have to read some of them
    # Handed out to a caller, who may donate them.
    lent: WeakValueDictionary[int, jax.Array] = field(default_factory=WeakValueDictionary)
    # What each run that waits will go on with. These are views of its dictionaries, so that a wait copies nothing.
    paused: dict[int, Sequence[Collection[Value]]] = field(default_factory=dict)
    on_commit: Callable[[], object] = lambda: None  # called when a run has reached the point of no return

    def claim(self, values: Iterable[Value]) -> None:
        for value in filter(is_large, values):
            self.arrays[id(value)] = value

    def share(self, values: Iterable[Value]) -> None:
        if self.arrays:
            for leaf in jax.tree.leaves(list(values)):
                self.arrays.pop(id(leaf), None)

    def share_all(self) -> None:
        self.arrays.clear()

    def lend(self, values: Iterable[Value]) -> None:
        """To a caller's workspace."""
        self.share_all()
        self.lent.update({id(x): x for x in jax.tree.leaves(list(values)) if isinstance(x, jax.Array)})

    def has_lent(self, values: Iterable[Value]) -> bool:
        return any(id(x) in self.lent for x in jax.tree.leaves(list(values)))

    def worth_donating(self, updated: Iterable[Var], given: Mapping[Var, Value]) -> list[Var]:
        large = [var for var in updated if is_large(given[var])]
        return large if sum(given[var].nbytes for var in large) >= LEAST_IN_ALL else []

    def before_donating(self, donated: Sequence[Var], env: Mapping[Var, Value]) -> dict[Var, Value]:
        """Copies of the arrays that others can reach. A host operator may have handed on the very one that it got."""
        doomed = {id(env[var]) for var in donated}
        for replay in list(self.replays):
            if not doomed.isdisjoint(map(id, replay.values)):
                replay.run_early()
        held = [x for views in self.paused.values() for view in views for x in view]
        uses = Counter(map(id, jax.tree.leaves([*env.values(), *held])))
        shared = [var for var in donated if id(env[var]) not in self.arrays or uses[id(env[var])] > 1]
        copies = {var: admit(var.name, env[var]) for var in shared}
        self.on_commit()
        return copies

    def settle(self, inputs: Mapping[Var, Value], results: Mapping[Var, Value], fresh: Iterable[Var]) -> None:
        """`fresh` results are new arrays, unless JAX passed an input through or returned one array twice."""
        if large := [leaf for leaf in jax.tree.leaves(list(results.values())) if is_large(leaf)]:
            uses = Counter(map(id, [*large, *jax.tree.leaves(list(inputs.values()))]))
            self.share(large)
            self.claim(results[var] for var in fresh if uses[id(results[var])] == 1)


def held_once(updated: Iterable[Var], given: Mapping[Var, Value]) -> list[Var]:
    """An array that a run reads twice, as a weight and from a tape, cannot be donated."""
    uses = Counter(map(id, given.values()))
    return [var for var in updated if uses[id(given[var])] == 1]


def is_large(value: Value) -> bool:
    return type(value) is ArrayImpl and math.prod((aval := value.aval).shape) * aval.dtype.itemsize >= LEAST_DONATED
