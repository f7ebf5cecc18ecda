"""ONNX files, and ONNX Runtime. The converters need neither package."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from google.protobuf.message import DecodeError, Message
from onnx import helper, numpy_helper

from c2jax.errors import Error, FormatError, listing
from c2jax.export.axes import Axis
from c2jax.export.onnx.builder import Body, Step, Tensor
from c2jax.export.onnx.translation import Translation

OPSET, IR_VERSION = 18, 8  # the first with bitwise operators and ScatterElements' maximum: ONNX 1.13
PRODUCER = "c2jax"
MOST_INLINE = 2**31 - 2**26  # bytes of weights: a protocol buffer ends at 2 GB
_CUDA = "CUDAExecutionProvider"
_SMALL = 1024  # bytes: such constants state shapes, which inference must be able to read


def write(graph: Translation, labels: Mapping[Axis, str], path: Path) -> None:
    """Write and validate an ONNX file. Weights over 2 GB go beside it, in a file with `.data` added to the name."""
    path.write_bytes(model_of(graph, labels, path.with_name(path.name + ".data")).SerializeToString())
    validate(path)


def model_of(graph: Translation, labels: Mapping[Axis, str], data: Path | None = None) -> onnx.ModelProto:
    """`labels` names the inputs' axes that may vary. Weights over 2 GB go into the file `data`."""
    large = {name: x for name, x in graph.constants.items() if x.nbytes > _SMALL and x.dtype != object}
    proto = helper.make_graph(
        list(map(_node, graph.steps)),
        graph.name or "net",
        [_declared(x, [labels.get((x.name, axis), n) for axis, n in enumerate(x.shape)]) for x in graph.inputs],
        [_declared(y, [None] * len(y.shape)) for y in graph.outputs.values()],
        [_without_data(n, x) if n in large else numpy_helper.from_array(x, n) for n, x in graph.constants.items()],
    )
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(proto, opset_imports=opsets, ir_version=IR_VERSION, producer_name=PRODUCER)
    model = onnx.shape_inference.infer_shapes(model, data_prop=True)  # before the weights are in, to copy less
    del model.graph.value_info[:]
    hollow = [(tensor, large[tensor.name]) for tensor in model.graph.initializer if tensor.name in large]
    if sum(x.nbytes for x in large.values()) <= MOST_INLINE:
        for tensor, x in hollow:
            tensor.raw_data = x.tobytes()
    elif data:
        _write_beside(hollow, data)
    else:
        raise Error("The weights exceed the 2 GB of an ONNX message. c2jax.export_onnx writes them to a second file.")
    return model


def validate(model: onnx.ModelProto | Path) -> None:
    with reporting("The export is not valid ONNX"):
        onnx.checker.check_model(model, full_check=True)


def _node(step: Step) -> onnx.NodeProto:
    attributes = {key: _attribute(value, f"{step.outputs[0]}#{key}") for key, value in step.attributes.items()}
    return helper.make_node(step.type, step.inputs, step.outputs, step.outputs[0], **attributes)


def _attribute(value: Any, name: str) -> Any:
    if isinstance(value, Body):  # only a Loop's trip number and condition have shapes that cannot change
        inputs = [_declared(x, () if slot < 2 else None) for slot, x in enumerate(value.inputs)]
        outputs = [_declared(y, None) for y in value.outputs]
        return helper.make_graph(list(map(_node, value.steps)), name, inputs, outputs)
    return helper.np_dtype_to_tensor_dtype(value) if isinstance(value, np.dtype) else value


def _declared(x: Tensor, shape: Sequence[int | str | None] | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(x.name, helper.np_dtype_to_tensor_dtype(x.dtype), shape)


def _without_data(name: str, x: np.ndarray) -> onnx.TensorProto:
    """A weight's name, shape and dtype, without its data."""
    return onnx.TensorProto(name=name, dims=x.shape, data_type=helper.np_dtype_to_tensor_dtype(x.dtype))


def _write_beside(weights: Sequence[tuple[onnx.TensorProto, np.ndarray]], path: Path) -> None:
    with path.open("wb") as file:
        for tensor, x in weights:
            offset = file.seek(-file.tell() % 2**16, 1)  # so that a runtime can map it into memory
            file.write(np.ascontiguousarray(x).data)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in {"location": path.name, "offset": offset, "length": x.nbytes}.items():
                tensor.external_data.add(key=key, value=str(value))


@contextmanager
def reporting(what: str) -> Iterator[None]:
    """Raise any failure as c2jax's error. Neither onnx nor ONNX Runtime has a base class for its own."""
    try:
        yield
    except Exception as error:
        raise Error(f"{what}: {str(error).strip()}") from error


def has_cuda() -> bool:
    return _CUDA in onnxruntime.get_available_providers()


def runner(
    source: Path | bytes, what: str, folder: Path | None = None, gpu: int | None = None
) -> Callable[..., dict[str, np.ndarray]]:
    """A function from inputs to all outputs. `folder` is where a model given as bytes has its weights.

    It runs on the CPU, unless a `gpu` is named and ONNX Runtime was built for CUDA.
    """
    providers: list[Any] = [(_CUDA, {"device_id": gpu})] if gpu is not None and has_cuda() else []
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    if folder:
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
    with reporting(f"ONNX Runtime cannot load {what}"):
        session = onnxruntime.InferenceSession(source, options, [*providers, "CPUExecutionProvider"])

    def run(inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        with reporting(f"ONNX Runtime cannot run {what}"):
            results = session.run(None, {name: _strings(bytes.decode, x) for name, x in inputs.items()})
        return {y.name: _strings(str.encode, value) for y, value in zip(session.get_outputs(), results, strict=True)}

    return run


def _strings(convert: Callable[[Any], Any], x: Any) -> np.ndarray:
    """ONNX Runtime has `str` where c2jax has `bytes`."""
    x = np.asarray(x)
    return np.vectorize(convert, [object])(x) if x.dtype == object else x


def parts(message: Message, kind: type[Message]) -> Iterator[Any]:
    """The messages of one kind, at any depth: in subgraphs, attributes and functions too."""
    if isinstance(message, kind):
        yield message
    if not isinstance(message, onnx.TensorProto):  # listing its fields would copy its data
        for value in (value for field, value in message.ListFields() if field.message_type):
            for part in [value] if isinstance(value, Message) else value:
                yield from parts(part, kind)


def external_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    return [x for x in parts(model, onnx.TensorProto) if x.data_location == x.EXTERNAL]


def _require_data_beside(model: onnx.ModelProto, path: Path) -> None:
    """ONNX Runtime 1.21 reads any file that a model names."""
    named = {entry.value for x in external_tensors(model) for entry in x.external_data if entry.key == "location"}
    folder = path.parent.resolve()
    if outside := sorted(name for name in named if "\0" in name or folder not in (folder / name).resolve().parents):
        raise FormatError(f"{path} takes weights from {listing(outside, 3)}. They must be in its own folder.")


def values_in(
    path: Path, fed: Mapping[str, np.ndarray], wanted: Collection[str]
) -> tuple[dict[str, np.ndarray], list[str]]:
    """Run any ONNX file for its outputs and those of `wanted` that it computes. Also the names of its outputs.

    Inputs are matched by name or else in order, and an image goes in with its channels where the file wants them.
    """
    try:
        model = onnx.load(path, "protobuf", load_external_data=False)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.output:
        raise FormatError(f"{path} is neither a .npz file nor a whole ONNX model.")
    _require_data_beside(model, path)
    graph, outputs = model.graph, [y.name for y in model.graph.output]
    inner = [name for node in graph.node for name in node.output if name in wanted and name not in outputs]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner)
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [x for x in graph.input if x.name not in weights]
    names = [x.name for x in inputs]
    if not fed.keys() >= set(names) and len(names) != len(fed):
        raise FormatError(f"{path} takes the inputs {listing(names)}, but the model was given {listing(fed)}.")
    spare = (x for name, x in fed.items() if name not in names)
    feeds = {x.name: _laid_out(fed[x.name] if x.name in fed else next(spare), x) for x in inputs}
    return runner(model.SerializeToString(), str(path), path.parent)(feeds), outputs


def _laid_out(x: np.ndarray, declared: onnx.ValueInfoProto) -> np.ndarray:
    """x with its channels first or last, whichever fits the declared shape, and as float32 if that is declared."""
    if x.dtype == np.float64 and declared.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
        x = x.astype(np.float32)
    dims = [dim.dim_value for dim in declared.type.tensor_type.shape.dim]
    layouts = [x, np.moveaxis(x, 1, -1), np.moveaxis(x, -1, 1)] if x.ndim > 2 else []
    return next((y for y in layouts if all(m in (0, n) for m, n in zip(dims, y.shape, strict=False))), x)
