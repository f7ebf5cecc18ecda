"""A net that is run again and again by the owner of its state, and so may update large blobs in place.

Donating a blob deletes it, so two things must hold first: nobody else can reach the array, and the run
will not fail. Hence only the compiled tail of a net donates, after its checks have passed in a dry run,
from which XLA drops all other work.
"""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import jax

from c2jax.proto import NetDef
from c2jax.runtime.api import advance, gather
from c2jax.runtime.callbacks import FUNCTIONS
from c2jax.runtime.graph import require_known
from c2jax.runtime.linked import Linked, NeedsEarlierRunError, link_once
from c2jax.runtime.node import Var, free_variables
from c2jax.runtime.pieces import Action, cut
from c2jax.runtime.program import Program
from c2jax.runtime.tape import Tape
from c2jax.values import Value, admit
from c2jax.workspace import State, Workspace, unwrap, wrap

LEAST_DONATED = 2**18  # bytes; copying less is quicker than the dry run


@dataclass(frozen=True)
class Ownership:
    """The large arrays that one blob alone refers to."""

    arrays: WeakValueDictionary[int, jax.Array] = field(default_factory=WeakValueDictionary)

    def __contains__(self, value: Value) -> bool:
        return id(value) in self.arrays

    def claim(self, values: Iterable[Value]) -> None:
        self.arrays.update({id(value): value for value in values if _is_large(value)})

    def share(self, values: Iterable[Value]) -> None:
        if self.arrays:
            for leaf in jax.tree.leaves(list(values)):
                self.arrays.pop(id(leaf), None)

    def share_all(self) -> None:
        self.arrays.clear()


class Resident:
    """A net, linked once. It keeps `net`, which must not change afterwards."""

    def __init__(self, net: NetDef) -> None:
        pieces: Sequence[range | Action | None] = cut(net) or [None]
        self._steps = [piece if callable(piece) else _Span(net, piece) for piece in pieces]
        self._functions: dict[Any, Callable[..., Any]] = {}

    @cached_property
    def reads(self) -> frozenset[str] | None:
        """The blobs that it may read, or None if that cannot be told."""
        step, *others = self._steps
        if others or not isinstance(step, _Span) or not step.linked:
            return None
        return frozenset(var.name for var in step.linked.graph.inputs)

    def run(self, state: State, owned: Ownership, before_donating: Callable[[], None]) -> State:
        """The state after a run. If it raises, `state` is still whole; if it returns, `state` may not be."""
        outer = FUNCTIONS.set(self._functions)
        try:
            for step in self._steps:
                if isinstance(step, _Span):
                    state = step.run(state, owned, before_donating if step is self._steps[-1] else None)
                else:
                    owned.share_all()
                    state = unwrap(Workspace(step(wrap(mend(state)))))
        finally:
            FUNCTIONS.reset(outer)
        return state


class _Span:
    """Consecutive operators that need only the blobs they name."""

    def __init__(self, net: NetDef, span: range | None) -> None:
        self.net, self.span = net, span
        self.linked: Linked | None = None
        try:
            self.linked = link_once(net, {}, span)
        except NeedsEarlierRunError:  # a backward net, which is linked to whichever forward nets ran last
            return
        require_known(self.linked.graph.nodes)

    def run(self, state: State, owned: Ownership, before_donating: Callable[[], None] | None) -> State:
        if not self.linked:
            state = mend(state)
        linked = self.linked or link_once(self.net, state.tapes, self.span)
        split = _splits.get(linked) or _splits.setdefault(linked, _Split(linked))
        given = gather(split.inputs, state)
        return advance(state, linked, given, split.run(given, owned, before_donating))


class _Split:
    """A head, which ends with the last operator that runs on the host, and a tail, which has no side effects."""

    def __init__(self, linked: Linked) -> None:
        graph = linked.graph
        nodes = [*linked.replay, *graph.nodes]
        end = max((i + 1 for i, node in enumerate(nodes) if node.host or node.unsafe), default=0)
        head = [node for i, node in enumerate(nodes) if i < end or node.literal]
        self.tail = [node for node in nodes[end:] if not node.literal]
        self.inputs, self.tail_inputs = free_variables(nodes), free_variables(self.tail)
        self.outputs = [var for var in graph.final.values() if var.version]
        wanted = {*self.outputs, *self.tail_inputs}
        self.head = Program(head, [var for node in head for var in node.outputs if var in wanted]) if head else None
        self.tail_outputs = [var for node in self.tail for var in node.outputs if graph.final.get(var.name) == var]
        self.updates = {Var(var.name): var for var in self.tail_outputs if Var(var.name) in self.tail_inputs}
        self.dry_run = Program(self.tail, [])
        self.programs: dict[tuple[Var, ...], Program] = {}

    def run(
        self, given: dict[Var, Value], owned: Ownership, before_donating: Callable[[], None] | None
    ) -> dict[Var, Value]:
        env = dict(given)
        if self.head:
            env |= (made := self.head(given))
            owned.share(made.values())  # a host operator may hand on the very array that it got
        inputs = {var: env[var] for var in self.tail_inputs}
        donated = tuple(var for var in self.updates if _is_large(inputs[var])) if before_donating else ()
        if donated not in self.programs:
            self.programs[donated] = Program(self.tail, self.tail_outputs, {v: self.updates[v] for v in donated})
        if donated and before_donating:
            self.dry_run(inputs)
            uses = Counter(map(id, inputs.values()))
            shared = [var for var in donated if inputs[var] not in owned or uses[id(inputs[var])] > 1]
            inputs |= {var: admit(var.name, inputs[var]) for var in shared}
            before_donating()
            with warnings.catch_warnings():  # an operator may write in place and yet change the shape
                warnings.filterwarnings("ignore", "Some donated buffers were not usable")
                results = self.programs[donated](inputs)
        else:
            results = self.programs[donated](inputs)
        _settle(owned, inputs, results)
        env |= results
        return {var: env[var] for var in self.outputs}


def _settle(owned: Ownership, inputs: Mapping[Var, Value], results: Mapping[Var, Value]) -> None:
    """Results are new arrays, unless JAX passed an input through or returned one array twice."""
    if large := [leaf for leaf in jax.tree.leaves(list(results.values())) if _is_large(leaf)]:
        uses = Counter(map(id, [*large, *jax.tree.leaves(list(inputs.values()))]))
        owned.share(large)
        owned.claim(value for value in results.values() if uses[id(value)] == 1)


def mend(state: State) -> State:
    """Where a tape holds an array that has been updated in place, give it the new one, as Caffe2 would see it."""

    def mended(tape: Tape) -> Tape:
        gone = [var for var, value in tape.values.items() if isinstance(value, jax.Array) and value.is_deleted()]
        now = {var: state.blobs[var.name] for var in gone if var.name in state.blobs}
        return replace(tape, values={**tape.values, **now}) if now else tape

    return state._replace(tapes={run: mended(tape) for run, tape in state.tapes.items()})


def _is_large(value: Value) -> bool:
    return isinstance(value, jax.Array) and value.size * value.dtype.itemsize >= LEAST_DONATED


_splits: WeakKeyDictionary[Linked, _Split] = WeakKeyDictionary()
