"""A span's latest run, if that came down to one executable. A run on the same types goes straight to that.

Finding the executable again takes several times as long as a small net does.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import jax
from jaxlib.xla_client import ArrayImpl

from c2jax import modes
from c2jax.ir.graph import STREAM, Graph, Var
from c2jax.kernels.target import TARGET
from c2jax.passes.layout import NHWC
from c2jax.runtime.blobs.deferred import as_nchw
from c2jax.runtime.blobs.donation import Ownership, is_large
from c2jax.runtime.debugging import OBSERVER
from c2jax.runtime.program import Program
from c2jax.runtime.segment import Shortcut
from c2jax.values import DeviceObject, Value, is_traced
from c2jax.workspace import State, unused_stream

_MOST_USES = 1000  # then a run takes the long way, which tells the cache that the program is still in use


def setting() -> Hashable:
    """What decides on an executable beside the net and its inputs, less the limits."""
    return TARGET.get(), jax.config.jax_default_device, modes.chosen(), OBSERVER.get()


class Repeat:
    def __init__(
        self, graph: Graph, program: Program, call: Shortcut, given: Mapping[Var, Value], results: Mapping[Var, Value]
    ) -> None:
        """`call` takes the values of `given`, in which the random streams come last."""
        self.graph, self._call, self._setting = graph, call, setting()
        self.inputs, outputs = tuple(given), program.graph.outputs
        self.outputs = tuple(var._replace(role="") for var in outputs)
        self.seeds = [int(var.name) for var in given if var.version == STREAM]
        self._names = [var.name for var in given if var.version != STREAM]
        blobs = list(given.values())[: len(self._names)]
        self._types = [x.aval if type(x) is ArrayImpl else _other(x) for x in blobs]  # some may be donated by now
        self._images = [i for i, var in enumerate(outputs) if var.role == NHWC]
        self._uses = 0
        self._donates, self._fresh = bool(program.donate), program.fresh_outputs
        self.has_large = any(map(is_large, jax.tree.leaves([*given.values(), *results.values()])))

    def gather(self, state: State) -> list[Value] | None:
        """Its inputs, or None if it does not serve this workspace."""
        values = list(map(state.blobs.get, self._names))
        self._uses += 1
        if self._uses > _MOST_USES or _types(values) != self._types or setting() != self._setting:
            return None
        if self._donates and len(set(map(id, values))) < len(values):
            return None
        for seed in self.seeds:
            values.append(state.streams[seed] if seed in state.streams else unused_stream(seed))
            if isinstance(values[-1], jax.core.Tracer):  # a traced key, beside actual blobs
                return None
        return values

    def __call__(self, values: Sequence[Value], owned: Ownership | None) -> list[Value]:
        results = self._call(values)
        if owned and self.has_large:
            given, made = zip(self.inputs, values, strict=True), zip(self.outputs, results, strict=True)
            owned.settle(dict(given), dict(made), [var for var in self._fresh if not var.role])
        for i in self._images:
            results[i] = as_nchw(results[i])
        return results


def repeat_of(
    graph: Graph, program: Program, given: Mapping[Var, Value], results: Mapping[Var, Value]
) -> Repeat | None:
    """After this call of a graph's program. It lives as long as that does, or until the next one for other types."""
    if not program.may_have_shortcut or is_traced(list(given.values())):
        return None
    given = dict(sorted(given.items(), key=lambda item: item[0].version == STREAM))
    call = program.shortcut(given) if program in _latest else None  # the cache must first see that it is used again
    _latest[program] = repeat = Repeat(graph, program, call, given, results) if call else None
    return repeat


_latest: WeakKeyDictionary[Program, Repeat | None] = WeakKeyDictionary()


def _types(values: Sequence[Value]) -> list[Any]:
    """Equal for values that take the same way through the runtime. That of any other kind equals nothing."""
    return [x.aval if type(x) is ArrayImpl and not (x.committed or x.is_deleted()) else _other(x) for x in values]


def _other(value: Value) -> Any:
    is_empty = value is None or (isinstance(value, DeviceObject) and not vars(value))  # as a mutex is
    return type(value) if is_empty else object()
