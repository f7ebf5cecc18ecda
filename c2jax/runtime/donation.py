"""Which of a script's blobs a run may update in place.

Donating an array deletes it, so two things must hold first: nobody else can reach it, and the run will not fail.
This module answers for the first, and an `atomic` program for the second.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

import jax

from c2jax.ir.graph import Var
from c2jax.values import Value, admit

LEAST_DONATED = 2**18  # bytes; copying less is quicker than running the checks first


@dataclass(frozen=True)
class Ownership:
    """The large arrays that one blob alone refers to."""

    arrays: WeakValueDictionary[int, jax.Array] = field(default_factory=WeakValueDictionary)
    on_commit: Callable[[], object] = lambda: None  # called when a run has reached the point of no return

    def claim(self, values: Iterable[Value]) -> None:
        self.arrays.update({id(value): value for value in values if _is_large(value)})

    def share(self, values: Iterable[Value]) -> None:
        if self.arrays:
            for leaf in jax.tree.leaves(list(values)):
                self.arrays.pop(id(leaf), None)

    def share_all(self) -> None:
        self.arrays.clear()

    def worth_donating(self, updated: Iterable[Var], given: Mapping[Var, Value]) -> list[Var]:
        return [var for var in updated if _is_large(given[var])]

    def before_donating(self, donated: Sequence[Var], env: Mapping[Var, Value]) -> dict[Var, Value]:
        """Copies of the arrays that others can reach. A host operator may have handed on the very one that it got."""
        uses = Counter(map(id, jax.tree.leaves(list(env.values()))))
        shared = [var for var in donated if id(env[var]) not in self.arrays or uses[id(env[var])] > 1]
        copies = {var: admit(var.name, env[var]) for var in shared}
        self.on_commit()
        return copies

    def settle(self, inputs: Mapping[Var, Value], results: Mapping[Var, Value], fresh: Iterable[Var]) -> None:
        """`fresh` results are new arrays, unless JAX passed an input through or returned one array twice."""
        if large := [leaf for leaf in jax.tree.leaves(list(results.values())) if _is_large(leaf)]:
            uses = Counter(map(id, [*large, *jax.tree.leaves(list(inputs.values()))]))
            self.share(large)
            self.claim(results[var] for var in fresh if uses[id(results[var])] == 1)


def held_once(updated: Iterable[Var], given: Mapping[Var, Value]) -> list[Var]:
    """An array that a run reads twice, as a weight and from a tape, cannot be donated."""
    uses = Counter(map(id, given.values()))
    return [var for var in updated if uses[id(given[var])] == 1]


def _is_large(value: Value) -> bool:
    return isinstance(value, jax.Array) and value.size * value.dtype.itemsize >= LEAST_DONATED
