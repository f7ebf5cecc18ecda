"""A run of nodes without host operators, which runs eagerly until a signature has earned its compiling."""

import threading
import warnings
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TypeAlias
from weakref import WeakValueDictionary

import jax
import numpy as np
from jax.sharding import NamedSharding

from c2jax import limits
from c2jax.backends.cpu.packing import sharing
from c2jax.backends.cpu.pages import move_to_huge_pages
from c2jax.backends.numpy.rules import UnsupportedError
from c2jax.caches import KB, bytes_in
from c2jax.forks import require_own_threads
from c2jax.ir.analysis import known_while_tracing, looked_up
from c2jax.ir.fingerprint import fingerprint
from c2jax.ir.graph import Graph, Var
from c2jax.ir.shapes import abstract
from c2jax.kernels.target import TARGET, platform, way
from c2jax.modes import Ledger, Way
from c2jax.passes.padding import Axis, ragged_axes, why_not_padded
from c2jax.runtime.buckets import Padder
from c2jax.runtime.cache import CACHE, executable_bytes
from c2jax.runtime.compiled import Executable
from c2jax.runtime.eager import EagerRun, EagerRuns
from c2jax.runtime.heap import HEAP
from c2jax.runtime.policy import LARGE_TABLES, TALLIES, Policy, tally_for
from c2jax.values import Value, admit, describe, on_host, type_key

Values: TypeAlias = Mapping[Var, Value]
Shortcut: TypeAlias = Callable[[Sequence[Value]], list[Value]]
BeforeDonating: TypeAlias = Callable[[Sequence[Var], Values], Values]
"""Called once nothing can fail any more, with the inputs to donate. It gives copies of those that are shared."""

MOST_SIGNATURES = 128  # for one segment, so that inputs of ever new shapes do not push other nets out of the cache

# A segment holds its latest executable, and the cache holds earlier ones. Any segment may find either here.
_executables: WeakValueDictionary[Hashable, Executable] = WeakValueDictionary()
_lock = threading.RLock()


class Segment:
    def __init__(self, graph: Graph, updates: Mapping[Var, Var]) -> None:
        """`updates` gives, for each input that may be donated, the output that should take over its memory."""
        known, outputs = known_while_tracing(graph.nodes)[1], set(graph.outputs)
        # The values of static inputs decide shapes, and so are compiled in.
        self.static = [var for var in graph.inputs if var in known]
        self.static_constants = {var: np.array(value) for var, value in graph.constants.items() if var in known}
        self.donated = [var for var in graph.inputs if var not in known and updates.get(var) in outputs]
        # An array that holds several weights is passed once, unless a call may come in two halves.
        self.sharing = {} if self.donated else sharing({v: x for v, x in graph.constants.items() if v not in known})
        apart = known.union(self.donated, self.sharing)
        self.traced = [var for var in (*graph.inputs, *graph.constants) if var not in apart]
        self.varying = [*graph.inputs, *(var for var, value in graph.constants.items() if on_host(value))]
        # JAX pairs donated inputs with outputs of the same shape, in order. Weights must not outlive their model.
        ordered = tuple(dict.fromkeys([*(updates[var] for var in self.donated), *graph.outputs]))
        self.graph = replace(graph, outputs=ordered, constants=abstract(graph.constants))
        self.padder = Padder(ragged_axes(graph, known), graph.inputs)
        self._tables = looked_up(graph).intersection(self.donated)
        self.notes: list[str] = []
        self._latest: tuple[Hashable, Executable] | None = None
        self._earlier: list[Hashable] = []  # the least recently used first
        dynamic = [*self.donated, *self.traced, *self.sharing]
        self._eager = EagerRuns(self.graph, dynamic, self.static, self.static_constants)
        self._policy, self._ragged = Policy(self.padder.per_box), self.padder.ragged
        self.ran_compiled: bool | None = None  # None before its first run

    def __call__(self, env: Values, before_donating: BeforeDonating | None = None) -> Values:
        if (chosen := way()) != "compiled":
            with suppress(UnsupportedError):
                if run := self._eager_run(env, chosen):
                    self.ran_compiled = False
                    return self._eager.run(run, env, () if before_donating else self.donated)
        elif self.padder.axes and platform() == "cpu":  # so a model that is warmed up stays compiled
            tally_for(self._key(env, (), self.padder.ragged)).is_due = True
        self.ran_compiled = True
        return self._run_compiled(env, before_donating)

    def _eager_run(self, env: Values, chosen: Way) -> EagerRun | None:
        """None if this run should be compiled. All lengths of a list count together, since it will be padded."""
        if isinstance(chosen, Ledger) and chosen.is_due(*self._described(env)):
            return None
        if chosen != "auto":
            return self._eager.find(self._key(env, ()), env)
        key = self._key(env, (), self.padder.ragged)
        tally = tally_for(key)
        if self.ran_compiled is None:
            tally.is_due |= bytes_in([env[var] for var in self._tables]) >= LARGE_TABLES
        if tally.is_due:
            return None
        key = self._key(env, ()) if self.padder.axes else key
        if key in _executables:
            return None
        run = self._eager.find(key, env)
        self._policy.charge(tally, run)
        return None if tally.is_due else run

    def _described(self, env: Values) -> tuple[str, str]:
        """The segment and its signature, in words that another process would use too."""
        types = [describe(env[var]) for var in self.varying if var not in self._ragged]
        place = f"{self.graph.nodes[0].site.heading}{len(self.graph.nodes)}"
        return place, repr([*types, *(np.asarray(env[var]).tobytes() for var in self.static)])

    def _run_compiled(self, env: Values, before_donating: BeforeDonating | None) -> Values:
        padder = self.padder
        padded = self._pad(env) if padder.axes else {}
        inputs, axes = ({**env, **padded}, padder.axes) if padded else (env, ())
        key, executable = self.executable(inputs, axes)
        donated = [inputs[var] for var in self.donated]
        traced = [inputs[var] for var in self.traced]
        if axes:
            traced.append(np.int32([inputs[axis.count] for axis in axes]))  # each transfer has its cost
        if before_donating and donated:
            finish = executable.begin(donated, traced, self.graph)
            copies = before_donating(self.donated, inputs)
            with warnings.catch_warnings():  # an operator may write in place and yet change the shape
                warnings.filterwarnings("ignore", "Some donated buffers were not usable")
                values = finish([copies.get(var, inputs[var]) for var in self.donated])
        else:
            values = executable(donated, traced, self.graph)
        if not executable.shared:  # an error in tracing it would have named this net's blobs
            _executables[key], executable.shared = executable, True
            if not self.padder.axes:  # should it leave the cache, its signature has to earn another
                TALLIES.pop(key)
            if self.donated and platform() == "cpu" and not TARGET.get().mesh and looked_up(self.graph):
                move_to_huge_pages(values[: len(self.donated)])
        outputs = dict(zip(self.graph.outputs, values, strict=True))
        return padder.trim(outputs, padded) if padded else outputs

    def bound(self, env: Values, inputs: Sequence[Var], outputs: Sequence[Var]) -> Shortcut | None:
        """After a compiled run on `env`: that as a function of `inputs`, if their types are all that it depends on."""
        if not (latest := self._latest) or self.static or self.padder.axes:
            return None
        if latest[0] != self._key(env, ()):
            return None
        graph, donated = self.graph, len(self.donated)
        call = latest[1].detached([env[var] for var in self.donated], [env[var] for var in self.traced])
        read = [*self.donated, *self.traced]
        positions = {var: i for i, var in enumerate(inputs)}
        fixed = {var: env[var] for var in (*read, *outputs) if var not in positions and var not in graph.outputs}
        positions |= {var: i for i, var in enumerate(fixed, len(inputs))}
        reads, constants = [positions[var] for var in read], list(fixed.values())
        positions |= {var: i for i, var in enumerate(graph.outputs, len(positions))}
        writes = [positions[var] for var in outputs]
        copied = [i for i, var in enumerate(outputs) if var in fixed]  # so that nobody can donate them

        def shortcut(values: Sequence[Value]) -> list[Value]:
            known = [*values, *constants]
            arguments = [known[i] for i in reads]
            require_own_threads()
            known += call(arguments[:donated], arguments[donated:], graph)
            results = [known[i] for i in writes]
            for i in copied:
                results[i] = admit(outputs[i].name, results[i])
            return results

        return shortcut

    def _pad(self, env: Values) -> dict[Var, Value]:
        """As from `Padder.pad`. If these shapes show that the graph cannot take padding, none is added again."""
        padder = self.padder
        inputs = {**env, **(padded := padder.pad(env))}
        is_new = padded and self._key(inputs, padder.axes) not in _executables
        if is_new and (reason := why_not_padded(self.graph, padder.axes, self._types(inputs, padder.axes))):
            self.padder = Padder([], [])
            self.notes.append(f"lists are not padded: {reason}")
            return {}
        return padded

    def executable(self, env: Values, axes: Sequence[Axis] = ()) -> tuple[Hashable, Executable]:
        """The computation for inputs like these, with its key. `axes` are those that are padded."""
        key = self._key(env, axes)
        with _lock:
            if self._latest and self._latest[0] == key:
                return self._latest
            if not (executable := _executables.get(key)):
                HEAP.trim()
                types = self._types(env, axes)
                static = {var: types[var] for var in (*self.static, *self.static_constants)}
                executable = Executable(
                    self.graph, types, self.donated, self.traced, static, self.sharing, axes, self._layouts(env)
                )
            elif not self._latest:
                HEAP.trim_if_grown()
            self._retire()
            self._latest = key, executable
            return self._latest

    def _key(self, env: Values, axes: Sequence[Axis], unsized: Collection[Var] = ()) -> Hashable:
        """It leaves out the types of the inputs in `unsized`."""
        target = TARGET.get()
        return (
            self._fingerprint,
            (target, jax.config.jax_default_device, limits.compiled_in(), bool(axes)),
            tuple(self.graph.final) if target.split else None,  # which go by name
            *(map(self._layouts(env).get, (*self.donated, *self.traced)) if target.mesh else ()),
            *(type_key(env[var]) for var in self.varying if var not in unsized),
            *(x.tobytes() if (x := np.asarray(env[var])).nbytes <= KB else fingerprint(x) for var in self.static),
        )

    @cached_property
    def _fingerprint(self) -> bytes:
        constants = [repr((type_key(x), jax.tree.structure(x))) for x in self.graph.constants.values()]
        return fingerprint(self.graph, self.donated, constants, self.sharing, list(self.static_constants.values()))

    @cached_property
    def _bytes(self) -> int:
        return executable_bytes(self.graph)

    def _types(self, env: Values, axes: Sequence[Axis]) -> dict[Var, Value]:
        """The types of all inputs, or for the static ones their values."""
        inputs = abstract({var: env[var] for var in (*self.graph.inputs, *(axis.count for axis in axes))})
        return {**self.graph.constants, **inputs, **self.static_constants, **{v: np.array(env[v]) for v in self.static}}

    def _retire(self) -> None:
        """Hand the latest executable to the cache."""
        if self._latest:
            key, executable = self._latest
            CACHE.put(key, executable, self._bytes + 2 * executable.embedded_bytes, reused=True)
            self._earlier = [*(each for each in self._earlier if each != key), key]
            if len(self._earlier) >= MOST_SIGNATURES:
                CACHE.pop(self._earlier.pop(0))

    def _layouts(self, env: Values) -> dict[Var, NamedSharding]:
        on_mesh = self.donated + self.traced if TARGET.get().mesh else []
        shardings = {var: getattr(env[var], "sharding", None) for var in on_mesh}
        return {var: each for var, each in shardings.items() if isinstance(each, NamedSharding)}
