"""`caffe2.python.onnx.backend_rep`: what `backend.prepare` returns."""

from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from onnx import ModelProto
from onnx.backend.base import BackendRep, namedtupledict

from c2jax.build.onnx.importer import Imported, import_model
from c2jax.compat.python.onnx.workspace import Workspace
from c2jax.errors import BlobError, Error, listing
from c2jax.export.onnx import sessions
from c2jax.proto import DeviceOption, NetDef, caffe2_pb2


def by_name(inputs: Any, names: Sequence[str]) -> dict[str, Any]:
    """Inputs that come as a dict, as a list in the order of `names`, or as one array for the first of those."""
    if isinstance(inputs, Mapping):
        return {str(name): x for name, x in inputs.items()}
    if not isinstance(inputs, list | tuple):
        inputs, names = [inputs], names[:1]
    if len(inputs) != len(names):
        raise BlobError(f"Expected a value for each of the inputs {listing(names)}, but got {len(inputs)}.")
    return dict(zip(names, inputs, strict=True))


def as_outputs(names: Sequence[str], values: Sequence[Any]) -> tuple[Any, ...]:
    """A tuple that also gives its items by name, as keys and as attributes."""
    return _outputs_type(tuple(names))(*values)


@lru_cache(128)
def _outputs_type(names: tuple[str, ...]) -> Any:
    return namedtupledict("Outputs", names)


class Caffe2Rep(BackendRep):
    """A net in a workspace. `uninitialized` names the inputs that a list stands for."""

    def __init__(self, init_net: NetDef | None, predict_net: NetDef, workspace: Any, uninitialized: Sequence[str]):
        self.init_net, self.predict_net = init_net, predict_net
        self.workspace, self.uninitialized = workspace, uninitialized
        self.nets_created = False

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        for name, x in by_name(inputs, self.uninitialized).items():
            self.workspace.FeedBlob(name, x, self.predict_net.device_option)
        if not self.nets_created:
            self._initialize()
            self.workspace.CreateNet(self.predict_net, overwrite=True)
            self.nets_created = True
        self.workspace.RunNet(self.predict_net.name)
        names = self.predict_net.external_output
        return as_outputs(names, self.workspace.FetchBlobs(names))

    def _initialize(self) -> None:
        if self.init_net is not None:
            self.workspace.RunNetOnce(self.init_net)


class ModelRep(Caffe2Rep):
    """An ONNX model on ONNX Runtime. It runs as a net instead if that cannot load it, or once `workspace` is used.

    As in a workspace, an input or a weight that was fed keeps its value for later runs.
    """

    def __init__(self, model: ModelProto, device: DeviceOption) -> None:
        self._model, self._device, self._fed = model, device, dict[str, np.ndarray]()
        self._dtypes = {x.name: sessions.dtype_of(x) for x in model.graph.input}
        self.uninitialized = [x.name for x in sessions.required_inputs(model.graph)]
        self.nets_created = False
        self._session: sessions.Session | None = None
        # ONNX's upgrade of an old model loses some of Caffe2's broadcasting, on which the old opsets were modelled.
        is_old, errors = sessions.opset_of(model) < sessions.OLDEST_OPSET, []
        for load in (self._import, self._open) if is_old else (self._open, self._import):
            try:
                load()
                return
            except Error as error:
                errors.append(error)
        raise type(errors[is_old - 1])("\n".join(dict.fromkeys(map(str, errors))))

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        given = by_name(inputs, self.uninitialized)
        fed = {name: sessions.as_declared(name, x, self._dtypes.get(name)) for name, x in given.items()}
        if self._session is None:
            sessions.require_inputs(self.uninitialized, self._fed | fed)
            outputs = super().run(fed)
        else:
            results, names = self._session(self._fed | fed), [y.name for y in self._model.graph.output]
            outputs = as_outputs(names, [results[name] for name in names])
        self._fed |= {name: x.copy() for name, x in fed.items()}
        return outputs

    @cached_property
    def predict_net(self) -> NetDef:  # type: ignore[override]
        return self._imported.net

    @cached_property
    def init_net(self) -> NetDef:  # type: ignore[override]
        return self._imported.init_net()

    @cached_property
    def workspace(self) -> Workspace:
        """The weights, and all that the latest run read and wrote. An input that was never fed holds zeros."""
        space, inputs = Workspace(), sessions.required_inputs(self._model.graph)
        zeros = {x.name: sessions.zeros_like(x) for x in inputs}
        for name, x in {**zeros, **self._imported.weights, **self._fed}.items():
            space.FeedBlob(name, x, self._device)
        if self._fed:
            space.RunNetOnce(self.predict_net)
        self._session = None
        return space

    @cached_property
    def _imported(self) -> Imported:
        return import_model(self._model, self._device)

    def _import(self) -> NetDef:
        return self.predict_net

    def _open(self) -> None:
        gpu = self._device.device_id if self._device.device_type == caffe2_pb2.PROTO_CUDA else None
        self._session = sessions.Session(self._model, gpu)

    def _initialize(self) -> None:
        """The workspace has the weights from the start."""
