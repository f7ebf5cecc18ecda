"""From the arguments of a model's call to a program, and to its results."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from c2jax import limits
from c2jax.backends.sharded.placement import following
from c2jax.errors import BlobError, MissingBlobError, listing, near
from c2jax.features.reading import read_batch
from c2jax.features.unnesting import fields_of, has_fields
from c2jax.ir.analysis import computing, streams
from c2jax.ir.graph import Graph, Node, Var
from c2jax.ir.netdefs import as_names
from c2jax.ir.roles import weights
from c2jax.kernels.target import Target
from c2jax.model.definition import Definition, Static
from c2jax.modes import Mode, choosing
from c2jax.passes.lists import masked, sized
from c2jax.passes.wide import require_whole, with_id_types
from c2jax.runtime.callers import rounding
from c2jax.runtime.nets import gather
from c2jax.runtime.prepare import prepare
from c2jax.runtime.program import Program
from c2jax.runtime.repeats import setting
from c2jax.runtime.segment import Shortcut
from c2jax.values import Value, admit, from_numpy, is_float, is_staging, is_traced, release
from c2jax.workspace import State, advanced, keyed_streams, unused_stream


class Request(NamedTuple):
    """What a call asks for."""

    given: dict[Any, Any]
    outputs: Sequence[str]
    padded: Mapping[str, str]  # the lists with surplus rows, each with its lengths
    by_name: bool


class Caller:
    """What one model keeps from call to call. `static` is given only if some weights are traced."""

    def __init__(self, definition: Definition, params: Mapping[str, Value], static: Static | None) -> None:
        self.definition, self._params, self._static = definition, params, static
        self.examples: dict[str, jax.ShapeDtypeStruct] = {}  # the types of the latest inputs
        self._latest: tuple[Any, Shortcut | None] = None, None
        self._lock = threading.Lock()

    def request(self, inputs: Sequence[Any], outputs: Iterable[str] | None) -> Request:
        names, layout = self.definition.inputs, self.definition.layout
        wanted = self.definition.outputs if outputs is None else as_names(outputs)
        given: Any = inputs[0] if len(inputs) == 1 else None
        by_name = type(given) is dict or (type(given) is not np.ndarray and has_fields(given))
        if not by_name and not (layout and len(inputs) == 1):
            if len(inputs) != len(names):
                raise BlobError(
                    f"{self._title} takes the inputs {listing(names)}, but was given {len(inputs)}. "
                    f"Pass an array for each, or a dict by name.{self._hint(names)}"
                )
            given = dict(zip(names, inputs, strict=True))
        if not layout:
            fields = given if type(given) is dict else fields_of(given)
            return Request(fields, wanted, {}, by_name or outputs is not None)
        batch = read_batch(self._title, layout, given, names if outputs is None else (), names)
        if is_traced(batch.blobs):
            require_whole(self.definition.whole, batch.blobs)
        replaced = {name: x for name, x in batch.others.items() if name in self._params}
        fed = {name: x for name, x in batch.blobs.items() if name in names or name in batch.padded.values()}
        return Request(fed | replaced, wanted, batch.padded, by_name or outputs is not None)

    def call(self, request: Request, key: jax.Array | None, mode: Mode | None) -> Any:
        names, arrays = request.outputs, list(request.given.values())
        with limits.enforced(), choosing(mode):
            signature = names, list(request.given), _signature(arrays)
            latest, shortcut = self._latest
            if shortcut and signature == latest:
                values = shortcut([from_numpy(x, copy=True) for x in arrays])
            else:
                values, shortcut = self._run(request, key, arrays)
                self._latest = signature, shortcut
        results = dict(zip(names, map(release, values), strict=True))
        return results if request.by_name or len(names) != 1 else results[names[0]]

    def _run(
        self, request: Request, key: jax.Array | None, arrays: Sequence[Any]
    ) -> tuple[list[Value], Shortcut | None]:
        """Also a shortcut for the next call, if the program takes just the caller's NumPy `arrays`, as they are."""
        program, given = self.program_and_inputs(request, key)
        results = program(given)
        shown = {var.name: x for var, x in given.items() if var.name in self.definition.inputs and hasattr(x, "dtype")}
        self.examples = {name: jax.ShapeDtypeStruct(x.shape, x.dtype) for name, x in shown.items()}
        is_plain = len(given) == len(arrays) and all(
            type(x) is np.ndarray and isinstance(blob, jax.Array) and x.dtype == blob.dtype
            for x, blob in zip(arrays, given.values(), strict=True)
        )
        return [results[var] for var in program.graph.outputs], program.shortcut(given) if is_plain else None

    def program_and_inputs(self, request: Request, key: jax.Array | None) -> tuple[Program, dict[Var, Value]]:
        program, given = self.prepare(request, traced=is_traced(key))
        state = State({var.name: x for var, x in given.items()}, self._streams(streams(program.graph), key), {})
        return program, given | gather(program.graph.inputs, state)

    def prepare(self, request: Request, shapes: bool = False, traced: bool = False) -> tuple[Program, dict[Var, Value]]:
        graph, fed = self._graph, self._traced_params | self._bind(request.given, shapes)
        at_hand = [n for n in request.outputs if n not in graph.final and (n in fed or n in self._params)]
        wanted = [Var(name) if name in at_hand else graph.var(name) for name in request.outputs]
        if self.definition.layout and (traced or is_traced(fed)):
            graph = self._for_trace(tuple(wanted), request.padded)
        given = {Var(name): value for name, value in fed.items()}
        with self._lock:
            program = prepare(graph, given, wanted, target=rounding(graph, given, self._target))
        inputs = program.graph.inputs
        needs = [var for var, node in inputs.items() if var.version == 0 and not node.may_lack(var)]
        needs += [var for var in wanted if not var.version and var not in graph.constants]
        if missing := [var.name for var in dict.fromkeys(needs) if var not in given]:
            raise MissingBlobError(f"{self._title} also needs {listing(missing)}.{self._hint(missing)}")
        return program, given

    @cached_property
    def _target(self) -> Target:
        """`jax.device_put` may have moved the weights away from the first device."""
        moved = following(self.definition.target, self._graph.constants.values())
        return moved if moved.device not in (None, jax.devices()[0]) else self.definition.target

    def _bind(self, given: Mapping[Any, Any], shapes: bool) -> dict[str, Value]:
        fed = {str(name): self._admit(str(name), value, shapes) for name, value in given.items()}
        if not self._readable.issuperset(fed):
            stray = min(fed.keys() - self._readable)
            raise MissingBlobError(
                f"{self._title} has no input {stray!r}{near(stray, self.definition.inputs)}. "
                f"Its inputs are {listing(self.definition.inputs)}."
            )
        return fed

    def _admit(self, name: str, value: Any, shapes: bool) -> Value:
        narrows = is_float(value) and value.dtype.itemsize == 8 and name in self._meet_float32
        if shapes and isinstance(value, jax.ShapeDtypeStruct):
            return value.update(dtype=np.float32) if narrows else value
        if narrows:
            with jax.enable_x64(True):
                return self._admit(name, value.astype(np.float32), shapes)
        return admit(name, value)

    @cached_property
    def _meet_float32(self) -> set[str]:
        """The inputs that only operators with float32 weights read. Cast up front, float64 needs no new program."""
        floats = {Var(name): value for name, value in self.blobs.items() if is_float(value)}
        nodes = [] if any(x.dtype == np.float64 for x in floats.values()) else self._graph.nodes
        others = {
            var for node in nodes if node.subgraphs or floats.keys().isdisjoint(node.inputs) for var in node.inputs
        }
        return {var.name for node in nodes for var in node.inputs if not var.version and var not in others}

    def _streams(self, random_nodes: Mapping[int, Node], key: jax.Array | None) -> dict[int, Value]:
        """Without a key each call draws new random numbers, as in Caffe2."""
        if not random_nodes:
            return {}
        if key is not None:
            return keyed_streams(key, random_nodes)
        if is_staging():
            raise BlobError(
                f"{next(iter(random_nodes.values())).site.describe()} draws random numbers, which your own jit would "
                "repeat in every call. Pass a fresh PRNG key as `key`."
            )
        calls = next(self.definition.calls)
        return {seed: advanced(unused_stream(seed), calls) for seed in random_nodes}

    @cached_property
    def blobs(self) -> dict[str, Value]:
        """`jax.tree.map` may have left NumPy arrays for leaves."""
        return {name: x if isinstance(x, jax.Array) else admit(name, x) for name, x in self._params.items()}

    @property
    def _traced_params(self) -> dict[str, Value]:
        """Under the caller's `grad`, weights are no constants. No optimizer is to move running statistics."""
        held = self.definition.statistics
        return {n: jax.lax.stop_gradient(self._params[n]) if n in held else self._params[n] for n in self._traced}

    @cached_property
    def _traced(self) -> list[str]:
        return [name for name, value in self._params.items() if is_traced(value)]

    @cached_property
    def _graphs(self) -> dict[object, Graph]:
        """Programs are kept with a graph. Where no leaf is a constant, every step of training can share those."""
        return self._static.graphs if self._static and sorted(self._traced) == self._static.leaves else {}

    @property
    def _graph(self) -> Graph:
        if None not in self._graphs:
            constants = {Var(name): value for name, value in self.blobs.items() if not is_traced(value)}
            self._graphs.setdefault(None, replace(self.definition.graph, constants=constants))
        return self._graphs[None]

    def _for_trace(self, wanted: tuple[Var, ...], padded: Mapping[str, str]) -> Graph:
        if (key := (wanted, *padded)) not in self._graphs and (layout := self.definition.layout):
            ragged = {Var(items): Var(lengths) for items, lengths in layout.ragged.items()}
            graph = computing(sized(with_id_types(self._graph, layout), ragged), wanted)
            lists = {Var(items): Var(lengths) for items, lengths in padded.items()}
            self._graphs[key] = masked(graph, lists, list(map(Var, self.definition.inputs)))
        return self._graphs[key]

    @cached_property
    def _readable(self) -> set[str]:
        own = self.definition
        return {*own.inputs, *self._params, *own.net.external_input, *(var.name for var in own.graph.inputs)}

    @property
    def _title(self) -> str:
        return f"Model {self.definition.net.name!r}"

    def _hint(self, missing: Iterable[str]) -> str:
        unfilled = weights(self.definition.net).intersection(missing)
        return f" Weights such as {min(unfilled)!r} come from the model's init net: load that too." if unfilled else ""


def _signature(arrays: Sequence[Any]) -> Any:
    """All that decides which executable runs on NumPy inputs."""
    types = [type(x) is np.ndarray and (x.shape, x.dtype) for x in arrays]
    return types, setting(), limits.compiled_in()
