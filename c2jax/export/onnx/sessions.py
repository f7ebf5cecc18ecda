"""Anyone's ONNX model on ONNX Runtime, as leniently as Caffe2 ran it: on any sizes, and with any weight fed."""

from collections.abc import Callable, Collection, Mapping
from copy import deepcopy
from typing import Any

import numpy as np
import onnx
from onnx import helper, version_converter

from c2jax.errors import FormatError, MissingBlobError, listing
from c2jax.export.onnx import files
from c2jax.values import admit

STANDARD = ("", "ai.onnx")  # the domain of ONNX's own operators
OLDEST_OPSET = 7  # that ONNX Runtime has kernels for
_IR_VERSIONS = 4, 10  # from the first whose weights need not be inputs, to the last that ONNX Runtime 1.21 reads


def opset_of(model: onnx.ModelProto) -> int:
    """Models from before IR version 3 state none."""
    return next((each.version for each in model.opset_import if each.domain in STANDARD), 1)


def required_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Before IR version 4, every weight is listed as an input too."""
    weights = {tensor.name for tensor in graph.initializer}
    return [x for x in graph.input if x.name not in weights]


def require_inputs(required: Collection[str], given: Collection[str]) -> None:
    if missing := [name for name in required if name not in given]:
        raise MissingBlobError(f"The model needs the inputs {listing(missing)}, but was given {listing(given)}.")


def require_self_contained(model: onnx.ModelProto) -> None:
    """A message has no folder, so the files that it names would be taken from the working directory."""
    if apart := [x.name for x in files.external_tensors(model)]:
        raise FormatError(
            f"The ONNX model lacks the data of {listing(apart, 3)}, which it keeps in other files. "
            "Read it with onnx.load(path), or call onnx.load_external_data_for_model(model, folder)."
        )


def dtype_of(declared: onnx.ValueInfoProto) -> np.dtype:
    return helper.tensor_dtype_to_np_dtype(declared.type.tensor_type.elem_type or onnx.TensorProto.FLOAT)


def zeros_like(declared: onnx.ValueInfoProto) -> np.ndarray:
    """An open dimension is 1."""
    dtype = dtype_of(declared)
    shape = [max(dim.dim_value, 1) for dim in declared.type.tensor_type.shape.dim]
    return np.full(shape, b"" if dtype.kind == "O" else 0, dtype)


def as_declared(name: str, value: Any, dtype: np.dtype | None = None) -> np.ndarray:
    """An input in its declared dtype, if that only widens integers or changes the width of floats."""
    x = np.asarray(value)
    if x.dtype.kind in "OSU":
        return np.asarray(admit(name, x))
    casts = dtype is not None and x.dtype.kind == dtype.kind and (dtype.kind == "f" or np.can_cast(x.dtype, dtype))
    return x.astype(dtype, copy=False) if casts else x


class Session:
    """A function from inputs by name to all outputs. A weight may be among the inputs."""

    def __init__(self, model: onnx.ModelProto, gpu: int | None = None) -> None:
        require_self_contained(model)
        self._model, self._gpu = model, gpu
        self._required = [x.name for x in required_inputs(model.graph)]
        self._weights = frozenset(tensor.name for tensor in model.graph.initializer)
        self._latest = frozenset[str](), self._load(())

    def __call__(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        require_inputs(self._required, inputs)
        fed_weights = self._weights.intersection(inputs)
        if fed_weights != self._latest[0]:
            self._latest = fed_weights, self._load(fed_weights)
        return self._latest[1]({name: inputs[name] for name in [*self._required, *fed_weights]})

    def _load(self, fed_weights: Collection[str]) -> Callable[..., dict[str, np.ndarray]]:
        """The other weights stay constants, which ONNX Runtime folds and packs."""
        model = _at_known_opset(self._model)
        model.ir_version = int(np.clip(model.ir_version, *_IR_VERSIONS))
        graph = model.graph
        inputs = required_inputs(graph)
        for index in reversed(range(len(graph.initializer))):
            if (tensor := graph.initializer[index]).name in fed_weights:
                inputs.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
                del graph.initializer[index]
        inputs = deepcopy(inputs)
        for x in inputs:  # c2jax's own exports hold for one image size
            for dim in x.type.tensor_type.shape.dim[: 1 if model.producer_name == files.PRODUCER else None]:
                dim.Clear()
        del graph.input[:], graph.value_info[:]
        graph.input.extend(inputs)
        for y in graph.output:
            y.ClearField("type")
        return files.runner(model.SerializeToString(), "the model", gpu=self._gpu)


def _at_known_opset(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy. `make_model` states the newest opset, which ONNX Runtime may not know, though it has the operators."""
    opset, copy = opset_of(model), deepcopy(model)
    if not copy.opset_import:
        copy.opset_import.add(domain="", version=opset)
    if opset < OLDEST_OPSET:
        with files.reporting(f"ONNX cannot upgrade the model from opset {opset}"):
            return version_converter.convert_version(copy, OLDEST_OPSET)
    if opset > files.OPSET and not model.functions:
        used = {node.op_type for node in files.parts(model, onnx.NodeProto) if onnx.defs.has(node.op_type, opset)}
        same = max([files.OPSET, *(onnx.defs.get_schema(op_type, opset).since_version for op_type in used)])
        for each in copy.opset_import:
            each.version = same if each.domain in STANDARD else each.version
    return copy


def model_of_node(node: onnx.NodeProto, inputs: Mapping[str, np.ndarray], opset: int) -> onnx.ModelProto:
    """A model that does nothing but apply this node to such inputs."""
    types = {name: helper.np_dtype_to_tensor_dtype(x.dtype) for name, x in inputs.items()}
    declared = [helper.make_tensor_value_info(name, types[name], x.shape) for name, x in inputs.items()]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    opsets = [helper.make_opsetid(*each) for each in {node.domain: 1, "": opset}.items()]
    return helper.make_model(helper.make_graph([node], node.op_type, declared, outputs), opset_imports=opsets)
