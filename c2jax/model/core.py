"""`Model`: how it is called, and how it is a pytree."""

import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax.sharding import Mesh

from c2jax import limits
from c2jax.backends.sharded.placement import Placer, following, target_for
from c2jax.devices import Device
from c2jax.display.models import model_html
from c2jax.display.plan import Plan
from c2jax.errors import BlobError, MissingBlobError, brief, listing, near
from c2jax.features.reading import read_batch
from c2jax.features.unnesting import fields_of
from c2jax.ir.analysis import computing, streams
from c2jax.ir.graph import Graph, Node, Var
from c2jax.ir.netdefs import as_names, free_blobs, net_of
from c2jax.ir.roles import weights
from c2jax.kernels.target import Precision, Target
from c2jax.model import saving
from c2jax.model.definition import Definition, Static
from c2jax.modes import Mode, checked, choosing
from c2jax.passes.lists import masked, sized
from c2jax.passes.wide import require_whole, with_id_types
from c2jax.proto import NetDef
from c2jax.runtime.callers import WithWeights, rounding
from c2jax.runtime.explain import explain
from c2jax.runtime.nets import gather
from c2jax.runtime.prepare import prepare
from c2jax.runtime.program import Program
from c2jax.runtime.repeats import setting
from c2jax.runtime.safety import require_safe
from c2jax.runtime.segment import Shortcut
from c2jax.values import Value, admit, from_numpy, is_float, is_staging, is_traced, release
from c2jax.workspace import State, Workspace, advanced, keyed_streams, unused_stream, unwrap, wrap


class Owned(dict[str, Value]):
    """Weights that no workspace shares, so that no donation can take them from a model."""

    @classmethod
    def copy_of(cls, params: Mapping[str, Any]) -> Self:
        return cls(unwrap(Workspace(dict(params))).blobs)


class _Request(NamedTuple):
    """What a call asks for."""

    given: dict[Any, Any]
    outputs: Sequence[str]
    padded: Mapping[str, str]  # the lists with surplus rows, each with its lengths
    by_name: bool


@jax.tree_util.register_pytree_with_keys_class
class Model(WithWeights):
    """A predict net and its weights, called like a function. It is a pytree of its float weights.

    `Model(net, params)` takes for inputs whatever the net reads and `params` lacks, unless they are named.
    With `tune=False` the net runs as it is written, without the optional passes. `precision` and `mode` are as
    for `run`. Operators that run code or touch files are refused, unless `allow` names their types.
    """

    _latest: tuple[Any, Shortcut | None] = None, None
    _examples: Mapping[str, jax.ShapeDtypeStruct] = {}

    def __init__(
        self,
        net: NetDef,
        params: Mapping[str, Any],
        *,
        inputs: Iterable[str] | None = None,
        tune: bool = True,
        precision: Precision = "float32",
        mode: Mode | None = None,
        allow: Iterable[str] = (),
    ) -> None:
        own, allow = NetDef(), tuple(as_names(allow))
        require_safe([net_of(net)], allow)
        own.CopyFrom(net_of(net))
        blobs = params if isinstance(params, Owned) else Owned.copy_of(params)
        names = [name for name in free_blobs(own) if name not in blobs] if inputs is None else as_names(inputs)
        target = target_for(precision=precision)._replace(tune=bool(tune))
        self._definition = Definition(own, tuple(names), target, checked(mode), allow)
        self._params = {name: value for name, value in blobs.items() if name not in names}
        self._lock = threading.Lock()

    @classmethod
    def _of(cls, definition: Definition, params: dict[str, Value]) -> Self:
        """Nothing is checked, since JAX also rebuilds pytrees around placeholders."""
        model = object.__new__(cls)
        model._definition, model._params, model._lock = definition, params, threading.Lock()
        return model

    @property
    def net(self) -> NetDef:
        """A copy of the predict net, as it was in the file."""
        return NetDef.FromString(self._definition.net.SerializeToString())

    def Proto(self) -> NetDef:
        """The net, with `outputs` for its external outputs. That is what the functions which take a net see."""
        net = self.net
        net.external_output[:] = self.outputs
        return net

    @property
    def params(self) -> dict[str, Any]:
        """The weights as they were in the file, in a new dict."""
        return {name: release(value) for name, value in self._params.items()}

    @property
    def inputs(self) -> list[str]:
        return list(self._definition.inputs)

    @property
    def outputs(self) -> list[str]:
        """The net's external outputs or, if it declares none, the results that nothing in it reads."""
        return list(self._definition.outputs)

    def with_params(self, params: Mapping[str, Any]) -> Self:
        """The same model with some or all weights replaced, say after fine-tuning."""
        if unknown := [str(name) for name in params if str(name) not in self._params]:
            raise MissingBlobError(f"The model has no parameter {unknown[0]!r}{near(unknown[0], self._params)}.")
        return self._placed(self._definition, self._params | Owned.copy_of(params))

    def to(self, place: Device | Mesh | str, *, split: Iterable[str] = ()) -> Self:
        """The same model on a JAX device, on one named as in "gpu" or "cpu:1", or on a mesh.

        On a mesh each input is split by rows, and so are the embedding tables that are named in `split`. To
        leave some inputs whole, name the others in `split`.
        """
        names, known, now = as_names(split), [*self.inputs, *self._params], self._definition.target
        if stray := [name for name in names if name not in known]:
            raise MissingBlobError(f"The model has no input or parameter {stray[0]!r}{near(stray[0], known)}.")
        if isinstance(place, Mesh):
            batch = self.inputs if set(names).isdisjoint(self.inputs) else []
            target = target_for(None, place, [*batch, *names], now.precision)
        else:
            target = target_for(place, None, names, now.precision)
        return self._placed(replace(self._definition, target=target._replace(tune=now.tune)), self._params)

    def _placed(self, definition: Definition, params: dict[str, Value]) -> Self:
        actual = {Var(name): value for name, value in params.items() if not is_traced(value)}
        placed = Placer(self._definition.graph.nodes)(actual, definition.target)
        return self._of(definition, params | {var.name: value for var, value in placed.items()})

    @brief
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, which `load_model` reads. A failure keeps the old file."""
        saving.save(Path(path), self.Proto(), self._blobs, self.inputs)

    # Calls.

    @brief
    def __call__(self, *inputs: Any, outputs: Iterable[str] | None = None, key: jax.Array | None = None) -> Any:
        """Run on one array for each of `self.inputs`, or on a mapping, which may also stand in for weights.

        Any blob can be named in `outputs`. The result is a dict of arrays, except that arrays in, with no
        `outputs` and a model that has just one, give that array. `key` decides the random numbers.
        """
        return self._call(self._request(inputs, outputs), key, self._definition.mode)

    @brief
    def warm_up(self, *inputs: Any, outputs: Iterable[str] | None = None) -> None:
        """Compile the model for a call like this one, so that no later call on the same shapes has to.

        It runs once. Zeros stand for an array that is given as a `jax.ShapeDtypeStruct`.
        """
        request = self._request(inputs, outputs)
        examples = {name: _example(x) for name, x in request.given.items()}
        self._call(request._replace(given=examples), None, "eager" if self._definition.mode == "eager" else "compiled")

    @brief
    def plan(self, *inputs: Any, outputs: Iterable[str] | None = None) -> Plan:
        """What a call with these arguments would do. A `jax.ShapeDtypeStruct` may stand for an array."""
        with limits.enforced(), choosing(self._definition.mode):
            return explain(*self._prepare(self._request(inputs, outputs), shapes=True))[0]

    def to_blobs(self, batch: Any) -> dict[str, Any]:
        """A batch by the names of the net's blobs. That of a layer model may be nested, or a table."""
        request = self._request([batch], ())
        if request.padded:
            raise BlobError("Only a call of the model itself takes a padded batch inside jit. Pass pad=False.")
        return request.given

    def _request(self, inputs: Sequence[Any], outputs: Iterable[str] | None) -> _Request:
        names, layout = self._definition.inputs, self._definition.layout
        wanted = self._definition.outputs if outputs is None else as_names(outputs)
        given: Any = inputs[0] if len(inputs) == 1 else None
        fields = given if type(given) in (dict, np.ndarray) else fields_of(given)
        by_name = isinstance(fields, Mapping)
        if not by_name and not (layout and len(inputs) == 1):
            if len(inputs) != len(names):
                raise BlobError(
                    f"{self._title} takes the inputs {listing(names)}, but was given {len(inputs)}. "
                    f"Pass an array for each, or a dict by name.{self._hint(names)}"
                )
            given = fields = dict(zip(names, inputs, strict=True))
        if not layout:
            return _Request(fields, wanted, {}, by_name or outputs is not None)
        batch = read_batch(self._title, layout, given, names if outputs is None else (), names)
        if is_traced(batch.blobs):
            require_whole(self._definition.whole, batch.blobs)
        replaced = {name: x for name, x in batch.others.items() if name in self._params}
        fed = {name: x for name, x in batch.blobs.items() if name in names or name in batch.padded.values()}
        return _Request(fed | replaced, wanted, batch.padded, by_name or outputs is not None)

    def _call(self, request: _Request, key: jax.Array | None, mode: Mode | None) -> Any:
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
        self, request: _Request, key: jax.Array | None, arrays: Sequence[Any]
    ) -> tuple[list[Value], Shortcut | None]:
        """Also a shortcut for the next call, if the program takes just the caller's NumPy `arrays`, as they are."""
        program, given = self._program_and_inputs(request, key)
        results = program(given)
        shown = {var.name: x for var, x in given.items() if var.name in self._definition.inputs and hasattr(x, "dtype")}
        self._examples = {name: jax.ShapeDtypeStruct(x.shape, x.dtype) for name, x in shown.items()}
        is_plain = len(given) == len(arrays) and all(
            type(x) is np.ndarray and isinstance(blob, jax.Array) and x.dtype == blob.dtype
            for x, blob in zip(arrays, given.values(), strict=True)
        )
        return [results[var] for var in program.graph.outputs], program.shortcut(given) if is_plain else None

    def _program_and_inputs(self, request: _Request, key: jax.Array | None) -> tuple[Program, dict[Var, Value]]:
        program, given = self._prepare(request, traced=is_traced(key))
        state = State({var.name: x for var, x in given.items()}, self._streams(streams(program.graph), key), {})
        return program, given | gather(program.graph.inputs, state)

    def _prepare(
        self, request: _Request, shapes: bool = False, traced: bool = False
    ) -> tuple[Program, dict[Var, Value]]:
        graph, fed = self._graph, self._traced_params | self._bind(request.given, shapes)
        at_hand = [n for n in request.outputs if n not in graph.final and (n in fed or n in self._params)]
        wanted = [Var(name) if name in at_hand else graph.var(name) for name in request.outputs]
        if self._definition.layout and (traced or is_traced(fed)):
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
        moved = following(self._definition.target, self._graph.constants.values())
        return moved if moved.device not in (None, jax.devices()[0]) else self._definition.target

    def _bind(self, given: Mapping[Any, Any], shapes: bool) -> dict[str, Value]:
        fed = {str(name): self._admit(str(name), value, shapes) for name, value in given.items()}
        if not self._readable.issuperset(fed):
            stray = min(fed.keys() - self._readable)
            raise MissingBlobError(
                f"{self._title} has no input {stray!r}{near(stray, self.inputs)}. "
                f"Its inputs are {listing(self.inputs)}."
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
        floats = {Var(name): value for name, value in self._blobs.items() if is_float(value)}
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
        calls = next(self._definition.calls)
        return {seed: advanced(unused_stream(seed), calls) for seed in random_nodes}

    @cached_property
    def _blobs(self) -> dict[str, Value]:
        """`jax.tree.map` may have left NumPy arrays for leaves."""
        return {name: x if isinstance(x, jax.Array) else admit(name, x) for name, x in self._params.items()}

    @property
    def _traced_params(self) -> dict[str, Value]:
        """Under the caller's `grad`, weights are no constants. No optimizer is to move running statistics."""
        held = self._definition.statistics
        return {n: jax.lax.stop_gradient(self._params[n]) if n in held else self._params[n] for n in self._traced}

    @cached_property
    def _traced(self) -> list[str]:
        return [name for name, value in self._params.items() if is_traced(value)]

    @cached_property
    def _graphs(self) -> dict[object, Graph]:
        """Programs are kept with a graph. Where no leaf is a constant, every step of training can share those."""
        return self._static.graphs if self._traced and sorted(self._traced) == self._static.leaves else {}

    @property
    def _graph(self) -> Graph:
        if None not in self._graphs:
            constants = {Var(name): value for name, value in self._blobs.items() if not is_traced(value)}
            self._graphs.setdefault(None, replace(self._definition.graph, constants=constants))
        return self._graphs[None]

    def _for_trace(self, wanted: tuple[Var, ...], padded: Mapping[str, str]) -> Graph:
        if (key := (wanted, *padded)) not in self._graphs and (layout := self._definition.layout):
            ragged = {Var(items): Var(lengths) for items, lengths in layout.ragged.items()}
            graph = computing(sized(with_id_types(self._graph, layout), ragged), wanted)
            lists = {Var(items): Var(lengths) for items, lengths in padded.items()}
            self._graphs[key] = masked(graph, lists, list(map(Var, self.inputs)))
        return self._graphs[key]

    @cached_property
    def _readable(self) -> set[str]:
        own = self._definition
        return {*own.inputs, *self._params, *own.net.external_input, *(var.name for var in own.graph.inputs)}

    @property
    def _title(self) -> str:
        return f"Model {self._definition.net.name!r}"

    def _hint(self, missing: Iterable[str]) -> str:
        unfilled = weights(self._definition.net).intersection(missing)
        return f" Weights such as {min(unfilled)!r} come from the model's init net: load that too." if unfilled else ""

    # Python's and JAX's protocols.

    @cached_property
    def _static(self) -> Static:
        with limits.enforced():
            shaping = self._definition.shaping
        is_fixed = {name: name in shaping or not is_float(x) for name, x in self._params.items()}
        fixed = {name: x for name, x in self._params.items() if is_fixed[name] and not is_traced(x)}
        return Static(self._definition, tuple(self._params), fixed)

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], Static]:
        return [(jax.tree_util.DictKey(name), self._params[name]) for name in self._static.leaves], self._static

    @classmethod
    def tree_unflatten(cls, static: Static, leaves: Iterable[Any]) -> Self:
        found = {**static.fixed, **dict(zip(static.leaves, leaves, strict=True))}
        model = cls._of(static.definition, {name: found[name] for name in static.names})
        model._static = static
        return model

    def __repr__(self) -> str:
        return f"Model({self._definition.net.name!r}, inputs={self.inputs}, outputs={self.outputs})"

    def _repr_html_(self) -> str:
        return model_html(self._definition.net, self._params, self.inputs, self.outputs, self._examples)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle may be opened on another machine, so it says nothing of devices."""
        own = self._definition
        options = {"inputs": self.inputs, "tune": own.target.tune, "precision": own.target.precision}
        options |= {"mode": own.mode, "allow": list(own.allow)}
        return _unpickle, (own.net.SerializeToString(), wrap(State(self._blobs, {}, {})), options)


def _signature(arrays: Sequence[Any]) -> Any:
    """All that decides which executable runs on NumPy inputs."""
    types = [type(x) is np.ndarray and (x.shape, x.dtype) for x in arrays]
    return types, setting(), limits.compiled_in()


def _example(x: Any) -> Any:
    return np.zeros(x.shape, x.dtype) if isinstance(x, jax.ShapeDtypeStruct) else x


def program_for(
    model: Model, inputs: Mapping[str, Any], outputs: Iterable[str] | None
) -> tuple[Program, dict[Var, Value]]:
    """What a call would run, and on which values."""
    with limits.enforced():
        return model._program_and_inputs(model._request([inputs], outputs), None)


def _unpickle(net: bytes, params: Workspace, options: dict[str, Any]) -> Model:
    return Model(NetDef.FromString(net), params, **options)


_unpickle.__module__ = __package__  # a stored format
