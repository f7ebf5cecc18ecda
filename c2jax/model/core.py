"""`Model`: a net and its weights, as a function and as a pytree."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
from jax.sharding import Mesh

from c2jax import limits
from c2jax.backends.sharded.placement import Placer, target_for
from c2jax.devices import Device
from c2jax.display.models import model_html
from c2jax.display.plan import Plan
from c2jax.errors import BlobError, MissingBlobError, brief, near
from c2jax.ir.graph import Var
from c2jax.ir.netdefs import as_names, free_blobs, net_of
from c2jax.kernels.target import Precision
from c2jax.model import saving
from c2jax.model.calls import Caller
from c2jax.model.definition import Definition, Static
from c2jax.modes import Mode, checked, choosing
from c2jax.proto import NetDef
from c2jax.runtime.callers import WithWeights
from c2jax.runtime.explain import explain
from c2jax.runtime.program import Program
from c2jax.runtime.safety import require_safe
from c2jax.values import Value, is_float, is_traced, release
from c2jax.workspace import State, Workspace, unwrap, wrap


class Owned(dict[str, Value]):
    """Weights that no workspace shares, so that no donation can take them from a model."""

    @classmethod
    def copy_of(cls, params: Mapping[str, Any]) -> Self:
        return cls(unwrap(Workspace(dict(params))).blobs)


@jax.tree_util.register_pytree_with_keys_class
class Model(WithWeights):
    """A predict net and its weights, called like a function. It is a pytree of its float weights.

    `Model(net, params)` takes for inputs whatever the net reads and `params` lacks, unless they are named.
    With `tune=False` the net runs as it is written, without the optional passes. `precision` and `mode` are as
    for `run`. Operators that run code or touch files are refused, unless `allow` names their types.
    """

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

    @classmethod
    def _of(cls, definition: Definition, params: dict[str, Value]) -> Self:
        """Nothing is checked, since JAX also rebuilds pytrees around placeholders."""
        model = object.__new__(cls)
        model._definition, model._params = definition, params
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
        saving.save(Path(path), self.Proto(), self._caller.blobs, self.inputs)

    # Calls.

    @cached_property
    def _caller(self) -> Caller:
        return Caller(self._definition, self._params, self._static if is_traced(self._params) else None)

    @brief
    def __call__(self, *inputs: Any, outputs: Iterable[str] | None = None, key: jax.Array | None = None) -> Any:
        """Run on one array for each of `self.inputs`, or on a mapping, which may also stand in for weights.

        Any blob can be named in `outputs`. The result is a dict of arrays, except that arrays in, with no
        `outputs` and a model that has just one, give that array. `key` decides the random numbers.
        """
        return self._caller.call(self._caller.request(inputs, outputs), key, self._definition.mode)

    @brief
    def warm_up(self, *inputs: Any, outputs: Iterable[str] | None = None) -> None:
        """Compile the model for a call like this one, so that no later call on the same shapes has to.

        It runs once. Zeros stand for an array that is given as a `jax.ShapeDtypeStruct`.
        """
        request = self._caller.request(inputs, outputs)
        examples = {name: _example(x) for name, x in request.given.items()}
        mode: Mode = "eager" if self._definition.mode == "eager" else "compiled"
        self._caller.call(request._replace(given=examples), None, mode)

    @brief
    def plan(self, *inputs: Any, outputs: Iterable[str] | None = None) -> Plan:
        """What a call with these arguments would do. A `jax.ShapeDtypeStruct` may stand for an array."""
        with limits.enforced(), choosing(self._definition.mode):
            return explain(*self._caller.prepare(self._caller.request(inputs, outputs), shapes=True))[0]

    def to_blobs(self, batch: Any) -> dict[str, Any]:
        """A batch by the names of the net's blobs. That of a layer model may be nested, or a table."""
        request = self._caller.request([batch], ())
        if request.padded:
            raise BlobError("Only a call of the model itself takes a padded batch inside jit. Pass pad=False.")
        return request.given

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
        return model_html(self._definition.net, self._params, self.inputs, self.outputs, self._caller.examples)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle may be opened on another machine, so it says nothing of devices."""
        own = self._definition
        options = {"inputs": self.inputs, "tune": own.target.tune, "precision": own.target.precision}
        options |= {"mode": own.mode, "allow": list(own.allow)}
        return _unpickle, (own.net.SerializeToString(), wrap(State(self._caller.blobs, {}, {})), options)


def _example(x: Any) -> Any:
    return np.zeros(x.shape, x.dtype) if isinstance(x, jax.ShapeDtypeStruct) else x


def program_for(
    model: Model, inputs: Mapping[str, Any], outputs: Iterable[str] | None
) -> tuple[Program, dict[Var, Value]]:
    """What a call would run, and on which values."""
    with limits.enforced():
        return model._caller.program_and_inputs(model._caller.request([inputs], outputs), None)


def _unpickle(net: bytes, params: Workspace, options: dict[str, Any]) -> Model:
    return Model(NetDef.FromString(net), params, **options)


_unpickle.__module__ = __package__  # a stored format
