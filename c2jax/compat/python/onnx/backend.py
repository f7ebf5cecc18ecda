"""`caffe2.python.onnx.backend`: running ONNX models, and converting them to Caffe2's nets."""

import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import deepcopy
from typing import Any, NamedTuple

from onnx import AttributeProto, ModelProto, NodeProto, helper
from onnx.backend.base import Backend, Device, DeviceType

from c2jax.build.core.arguments import MakeArgument
from c2jax.build.onnx.importer import import_model
from c2jax.compat.python.onnx.backend_rep import Caffe2Rep, ModelRep, by_name
from c2jax.errors import DeviceError, Error, FormatError
from c2jax.export.onnx import files, sessions
from c2jax.proto import Argument, DeviceOption, NetDef, OperatorDef, caffe2_pb2

_ZIPPED_MODEL = "__MODEL_PROTO"


def get_device_option(device: Device) -> DeviceOption:
    kind = caffe2_pb2.PROTO_CUDA if device.type == DeviceType.CUDA else caffe2_pb2.PROTO_CPU
    return DeviceOption(device_type=kind, device_id=device.device_id)


def _option(device: str) -> DeviceOption:
    if not re.fullmatch(r"(CPU|CUDA)(:\d+)?", str(device)):
        raise DeviceError(f"{device!r} is not a device such as 'CPU', 'CUDA' or 'CUDA:1'.")
    return get_device_option(Device(device))


def _checked(model: Any) -> ModelProto:
    if not isinstance(model, ModelProto):
        raise TypeError(f"Expected an onnx.ModelProto, not a {type(model).__name__}. onnx.load reads one from a file.")
    if not model.graph.output:
        raise FormatError("The ONNX model has no outputs. Its file may be empty, or of another kind.")
    return model


class Caffe2Backend(Backend):
    """Where there is no GPU, `device="CUDA"` runs on the CPU, as a net with that device option does."""

    @classmethod
    def prepare(
        cls, model: ModelProto, device: str = "CPU", raw_values_dict: Mapping[str, bytes] | None = None, **kwargs: Any
    ) -> Caffe2Rep:
        """`raw_values_dict` has the bytes of weights that are kept apart from the model, by name."""
        model, apart = deepcopy(_checked(model)), raw_values_dict or {}
        for tensor in model.graph.initializer:
            if tensor.name in apart:
                tensor.raw_data, tensor.data_location = apart[tensor.name], tensor.DEFAULT
        return ModelRep(model, _option(device))

    @classmethod
    def prepare_zip_archive(cls, file: Any, device: str = "CPU", **kwargs: Any) -> Caffe2Rep:
        """For what PyTorch exported as a ZIP archive: the model, and a member for each weight."""
        with zipfile.ZipFile(file) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
        if _ZIPPED_MODEL not in members:
            raise FormatError(f"The archive is no exported ONNX model, since it has no member {_ZIPPED_MODEL}.")
        return cls.prepare(ModelProto.FromString(members.pop(_ZIPPED_MODEL)), device, members, **kwargs)

    @classmethod
    def run_node(  # type: ignore[override]
        cls, node: NodeProto, inputs: Any, device: str = "CPU", opset_version: int = 9, outputs_info: Any = None
    ) -> tuple[Any, ...]:
        given = by_name(inputs, [name for name in node.input if name])
        fed = {name: sessions.as_declared(name, x) for name, x in given.items()}
        return cls.run_model(sessions.model_of_node(node, fed, opset_version), fed, device)

    @classmethod
    def onnx_graph_to_caffe2_net(
        cls, model: ModelProto, device: str = "CPU", opset_version: int = 9
    ) -> tuple[NetDef, NetDef]:
        """The init net and the predict net. The model's own opset counts, whatever `opset_version` says."""
        imported = import_model(_checked(model), _option(device))
        return imported.init_net(), imported.net

    @classmethod
    def supports_device(cls, device_str: str) -> bool:
        kind = device_str.partition(":")[0]
        return kind == "CPU" or (kind == "CUDA" and files.has_cuda())

    @classmethod
    def is_compatible(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether `prepare` accepts the model."""
        try:
            cls.prepare(model, device, **kwargs)
        except Error:
            return False
        return True


prepare, prepare_zip_archive = Caffe2Backend.prepare, Caffe2Backend.prepare_zip_archive
run_model, run_node = Caffe2Backend.run_model, Caffe2Backend.run_node
supports_device, is_compatible = Caffe2Backend.supports_device, Caffe2Backend.is_compatible


# What converters of single nodes are written with


def force_unicode(s: str | bytes) -> str:
    return s.decode() if isinstance(s, bytes) else s


def convertAttributeProto(onnx_arg: AttributeProto) -> Any:
    return helper.get_attribute_value(onnx_arg)


class OnnxAttributes(dict[str, Any]):
    """A node's attributes as Python values."""

    @staticmethod
    def from_onnx(args: Iterable[AttributeProto]) -> "OnnxAttributes":
        return OnnxAttributes({each.name: convertAttributeProto(each) for each in args})

    def caffe2(self, kmap: Callable[[str], str] = str) -> Iterator[Argument]:
        """As arguments, named by `kmap`. Those for which that gives "" are left out."""
        return (MakeArgument(kmap(name), value) for name, value in self.items() if kmap(name))


class OnnxNode:
    """A node's fields as Python values."""

    def __init__(self, node: NodeProto) -> None:
        self.name, self.op_type, self.attrs = node.name, node.op_type, OnnxAttributes.from_onnx(node.attribute)
        self.inputs, self.outputs = list(node.input), list(node.output)


class Caffe2Ops(NamedTuple):
    ops: list[OperatorDef]
    init_ops: list[OperatorDef]
    interface_blobs: list[str]
