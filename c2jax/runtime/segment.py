"""A run of nodes without host operators, which is compiled once for each signature."""

import threading
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias
from weakref import WeakValueDictionary

import jax
import numpy as np
from cachetools import LRUCache
from jax.sharding import NamedSharding

from c2jax import limits
from c2jax.backends.cpu.lanes import Lanes, choose_lanes
from c2jax.caches import KB, release_free_memory
from c2jax.ir.analysis import known_while_tracing
from c2jax.ir.fingerprint import fingerprint
from c2jax.ir.graph import Graph, Var
from c2jax.ir.shapes import abstract
from c2jax.kernels.target import TARGET
from c2jax.passes.padding import Axis, ragged_axes, why_not_padded
from c2jax.runtime.buckets import Padder
from c2jax.runtime.cache import CACHE, executable_bytes
from c2jax.runtime.compiled import Executable
from c2jax.values import Value, describe, on_host, outermost

BeforeDonating: TypeAlias = Callable[[Sequence[Var], Mapping[Var, Value]], Mapping[Var, Value]]
"""Called once nothing can fail any more, with the inputs to donate. It gives copies of those that are shared."""

MOST_SIGNATURES = 128  # for one segment, so that inputs of ever new shapes do not push other nets out of the cache

# A segment holds its latest executable, and the cache holds earlier ones. Any segment may find either here.
_executables: WeakValueDictionary[Hashable, Executable] = WeakValueDictionary()
_lock = threading.RLock()


class Segment:
    def __init__(self, graph: Graph, updates: Mapping[Var, Var]) -> None:
        """`updates` gives, for each input that may be donated, the output that should take over its memory."""
        known, outputs = known_while_tracing(graph.nodes)[1], set(graph.outputs)
        self.keyed = [var for var in graph.inputs if var in known]
        self.varying = [*graph.inputs, *(var for var, value in graph.constants.items() if on_host(value))]
        self.donated = [var for var in graph.inputs if var not in known and updates.get(var) in outputs]
        apart = known.union(self.donated)
        self.traced = [var for var in (*graph.inputs, *graph.constants) if var not in apart]
        self.baked = {var: value for var, value in graph.constants.items() if var in known}
        # JAX pairs donated inputs with outputs of the same shape, in order. Weights must not outlive their model.
        ordered = tuple(dict.fromkeys([*(updates[var] for var in self.donated), *graph.outputs]))
        self.graph = replace(graph, outputs=ordered, constants=abstract(graph.constants))
        self.padder = Padder(ragged_axes(graph, known), graph.inputs)
        self.notes: list[str] = []
        self._fingerprint = b""
        self._latest: tuple[Hashable, Executable] | None = None
        self._earlier: list[Hashable] = []  # the least recently used first
        self._batches = [var for var, node in graph.inputs.items() if node.inputs.index(var) in node.traits.rows]
        self._lanes: LRUCache[Hashable, Lanes | None] = LRUCache(64)

    def __call__(self, env: Mapping[Var, Value], before_donating: BeforeDonating | None = None) -> Mapping[Var, Value]:
        if lanes := self.lanes(env):
            return lanes(self._run, env)
        return self._run(env, before_donating)

    def _run(self, env: Mapping[Var, Value], before_donating: BeforeDonating | None = None) -> Mapping[Var, Value]:
        padder = self.padder
        padded = padder.pad(env) if padder.axes else {}
        inputs = {**env, **padded} if padded else env
        if not (found := self.executable(inputs, padder.axes if padded else ())):
            return self._run(env, before_donating)
        key, executable = found
        counts = [axis.count for axis in padder.axes] if padded else []
        donated, traced = [inputs[var] for var in self.donated], [inputs[var] for var in self.traced + counts]
        if before_donating and donated:
            executable.check(donated, traced, self.graph)
            copies = before_donating(self.donated, inputs)
            with warnings.catch_warnings():  # an operator may write in place and yet change the shape
                warnings.filterwarnings("ignore", "Some donated buffers were not usable")
                donated = [copies.get(var, inputs[var]) for var in self.donated]
                values = executable(donated, traced, self.graph)
        else:
            values = executable(donated, traced, self.graph)
        if not executable.shared:  # now that it is known to trace
            _executables[key], executable.shared = executable, True
        outputs = dict(zip(self.graph.outputs, values, strict=True))
        return padder.trim(outputs, padded) if padded else outputs

    def executable(self, env: Mapping[Var, Value], axes: Sequence[Axis] = ()) -> tuple[Hashable, Executable] | None:
        """The computation for inputs like these, with its key. None if `axes` turn out not to allow padding."""
        target, keyed = TARGET.get(), {var: np.array(env[var]) for var in self.keyed}
        layouts = self._layouts(env) if target.mesh else {}
        key = (
            self._fingerprint or self._digest(),
            (target, jax.config.jax_default_device, limits.BYTES.most, limits.TRIPS.most, bool(axes)),
            tuple(self.graph.final) if target.split else None,  # which go by name
            *map(layouts.get, (*self.donated, *self.traced) if layouts else ()),
            *((getattr(x := env[var], "shape", None), getattr(x, "dtype", None)) for var in self.varying),
            *(x.tobytes() if x.nbytes <= KB else fingerprint(x) for x in keyed.values()),
        )
        with _lock:
            if self._latest and self._latest[0] == key:
                return self._latest
            if not (executable := _executables.get(key)):
                keyed |= {var: np.array(value) for var, value in self.baked.items()}
                types = self.types(env, axes) | keyed
                if axes and (reason := why_not_padded(self.graph, axes, types)):
                    self.padder = Padder([], [])
                    self.notes.append(f"lists are not padded: {reason}")
                    return None
                release_free_memory()
                executable = Executable(self.graph, types, self.donated, self.traced, keyed, axes, layouts)
            self._retire()
            self._latest = key, executable
            return self._latest

    def bound(
        self, env: Mapping[Var, Value], inputs: Sequence[Var], outputs: Sequence[Var]
    ) -> Callable[[Sequence[Value]], list[Value]] | None:
        """The executable for `env` as a function of `inputs` alone, if their types are all that it depends on."""
        plain = not (self.keyed or self.donated or self.padder.axes or self.lanes(env))
        if not plain or not set(outputs) <= set(self.graph.outputs) or not (found := self.executable(env)):
            return None
        fixed = [None if var in inputs else env[var] for var in self.traced]
        gaps = [(slot, inputs.index(var)) for slot, var in enumerate(self.traced) if var in inputs]
        order = list(map(self.graph.outputs.index, outputs))

        def call(values: Sequence[Value]) -> list[Value]:
            traced = fixed.copy()
            for slot, index in gaps:
                traced[slot] = values[index]
            with outermost():
                results = found[1]([], traced, self.graph)
            return [results[index] for index in order]

        return call

    def types(self, env: Mapping[Var, Value], axes: Sequence[Axis] = ()) -> dict[Var, Value]:
        counts = {axis.count: np.int32(0) for axis in axes}
        return {**self.graph.constants, **abstract({var: env[var] for var in self.graph.inputs} | counts)}

    def lanes(self, env: Mapping[Var, Value]) -> Lanes | None:
        batches = (env[var] for var in self._batches if getattr(env[var], "ndim", 0) >= 4)
        if self.keyed or self.donated or self.padder.axes or not any(x.shape[0] > 1 for x in batches):
            return None
        shapes = [getattr(env[var], "shape", ()) for var in self.varying]
        with _lock:
            if (key := (*shapes, TARGET.get(), jax.config.jax_default_device)) not in self._lanes:
                self._lanes[key] = choose_lanes(self.graph, self.types(env) | self.baked, TARGET.get())
            return self._lanes[key]

    def _digest(self) -> bytes:
        constants = list(map(describe, self.graph.constants.values()))
        self._fingerprint = fingerprint(self.graph, self.donated, constants, list(map(np.array, self.baked.values())))
        return self._fingerprint

    def _retire(self) -> None:
        """Hand the latest executable to the cache."""
        if self._latest:
            key, executable = self._latest
            CACHE.put(key, executable, executable_bytes(self.graph) + 2 * executable.embedded[0], proven=True)
            self._earlier = [*(each for each in self._earlier if each != key), key]
            if len(self._earlier) >= MOST_SIGNATURES:
                CACHE.pop(self._earlier.pop(0))

    def _layouts(self, env: Mapping[Var, Value]) -> dict[Var, NamedSharding]:
        shardings = {var: getattr(env[var], "sharding", None) for var in self.donated + self.traced}
        return {var: each for var, each in shardings.items() if isinstance(each, NamedSharding)}
