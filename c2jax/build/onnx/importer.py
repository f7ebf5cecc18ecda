"""An ONNX model as a predict net and its weights."""

import inspect
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from c2jax.build.core.rewrite import rename_operator
from c2jax.build.onnx import elementwise, layers, shapes
from c2jax.build.onnx.writer import ELEMENTS, Shape, UnsupportedError, Writer
from c2jax.errors import OperatorError, listing
from c2jax.export.onnx.sessions import STANDARD, as_declared, opset_of, require_self_contained
from c2jax.io.predictors import given_fill
from c2jax.ir.table import find
from c2jax.ops.checks import require
from c2jax.proto import DeviceOption, NetDef
from c2jax.runtime.safety import require_safe

CONVERTERS = elementwise.CONVERTERS | layers.CONVERTERS | shapes.CONVERTERS

_MOST_FOLDED = 16  # elements: enough for the arithmetic that exporters leave on shapes and pads
_FOLDED = {
    *("Add", "Cast", "Concat", "Constant", "ConstantOfShape", "Div", "Equal", "Gather", "Identity", "Mul", "Reshape"),
    *("Shape", "Slice", "Squeeze", "Sub", "Transpose", "Unsqueeze", "Where"),
}


class Imported(NamedTuple):
    net: NetDef
    weights: Mapping[str, np.ndarray]

    def init_net(self) -> NetDef:
        fills = [given_fill(name, x) for name, x in self.weights.items()]
        name = self.net.name.removesuffix("_predict") + "_init"
        return NetDef(name=name, op=fills, external_output=self.weights, device_option=self.net.device_option)


def import_model(model: onnx.ModelProto, device: DeviceOption | None = None) -> Imported:
    """Values keep their names. The error lists every kind of node that cannot be converted."""
    require_self_contained(model)
    graph, outputs = model.graph, [y.name for y in model.graph.output]
    weights = {tensor.name: as_declared(tensor.name, numpy_helper.to_array(tensor)) for tensor in graph.initializer}
    inputs = list(dict.fromkeys([*(x.name for x in graph.input), *weights]))
    read = {*outputs, *(name for node in graph.node for name in node.input if name)}
    taken = {*inputs, *read, *(name for node in graph.node for name in node.output)}
    net = Writer(opset_of(model), taken, dict(weights), _shapes(model))
    _require_known_types(graph, read)
    refusals: dict[tuple[str, str], list[str]] = {}
    for node in graph.node:
        try:
            if not _fold(net, node):
                _convert(net, node, read)
        except OperatorError as error:
            refusals.setdefault((node.op_type, str(error)), []).extend(node.output[:1])
    if refusals:
        lines = [f"  {op_type}: {why}; it computes {listing(names, 3)}" for (op_type, why), names in refusals.items()]
        raise UnsupportedError(
            "\n".join([f"ONNX graph {graph.name!r} has nodes with no form as a Caffe2 net:", *lines])
        )
    used = {*outputs, *(name for op in net.ops for name in op.input)}
    weights |= {name: x for name, x in net.constants.items() if name in used}
    predict = NetDef(name=f"{graph.name}_predict", op=net.ops, external_output=outputs, device_option=device)
    predict.external_input.extend(dict.fromkeys([*inputs, *weights]))
    return Imported(predict, weights)


def _require_known_types(graph: onnx.GraphProto, read: Collection[str]) -> None:
    codes = {x.name: x.type.tensor_type.elem_type for x in graph.input} | {
        x.name: x.data_type for x in graph.initializer
    }
    for name, code in codes.items():
        if name in read and code and code not in ELEMENTS:
            raise UnsupportedError(
                f"Caffe2 has no {onnx.TensorProto.DataType.Name(code)}, which is the type of {name!r}."
            )


def _value(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def _shapes(model: onnx.ModelProto) -> dict[str, Shape]:
    with suppress(onnx.shape_inference.InferenceError):  # as for a domain that the model does not declare
        model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    types = {x.name: x.type.tensor_type for x in [*model.graph.value_info, *model.graph.output, *model.graph.input]}
    return {
        name: tuple(d.dim_value if _is_size(d) else None for d in t.shape.dim)
        for name, t in types.items()
        if t.HasField("shape")
    }


def _is_size(dim: onnx.TensorShapeProto.Dimension) -> bool:
    return dim.HasField("dim_value") and dim.dim_value >= 0


def _fold(net: Writer, node: onnx.NodeProto) -> bool:
    """Compute a node of small constants now, since Caffe2 takes as arguments much that ONNX takes as inputs."""
    given = {name: net.constants.get(name) for name in node.input if name}
    inputs = {name: x for name, x in given.items() if x is not None and x.size <= _MOST_FOLDED}
    if node.op_type not in _FOLDED or node.domain not in STANDARD or len(inputs) < len(given):
        return False
    if any(attribute.name == "broadcast" for attribute in node.attribute):  # the evaluator would ignore its axis
        return False
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output]
    graph = helper.make_graph([node], "fold", [onnx.ValueInfoProto(name=name) for name in inputs], outputs)
    try:
        results = ReferenceEvaluator(graph, opsets={node.domain: max(net.opset, 9)}).run(None, inputs)
    except (RuntimeError, TypeError, ValueError, IndexError):  # its converter then takes it, or says what is wrong
        return False
    net.constants.update(zip(node.output, map(np.asarray, results), strict=True))
    return True


def _convert(net: Writer, node: onnx.NodeProto, read: Collection[str]) -> None:
    """Add a node's operators, and give their results the names of its outputs."""
    net.stem, start = "".join(node.output[:1]), len(net.ops)
    results = _results(net, node)
    lost = [name for name in node.output[len(results) :] if name in read]
    require(not lost, "its output {} is not converted", listing(lost))
    renamed: dict[str, str] = {}
    for name, result in zip(node.output, results, strict=False):
        is_new = any(result in op.output for op in net.ops[start:])
        renamed[result if is_new else net("Copy", result)] = name or result
    for op in net.ops[start:]:
        rename_operator(op, lambda name: renamed.get(name, name))


def _results(net: Writer, node: onnx.NodeProto) -> Sequence[str]:
    inputs = [name or None for name in node.input]
    attributes = {each.name: _value(each) for each in node.attribute if each.name != "consumed_inputs"}
    convert = CONVERTERS.get(node.op_type) if node.domain in STANDARD else None
    if convert is None:  # PyTorch's exporter also writes Caffe2's own operators, such as ATen and GenerateProposals
        is_own = not onnx.defs.has(node.op_type) if node.domain in STANDARD else node.domain.startswith("org.pytorch")
        require(is_own and find(node.op_type) is not None, "c2jax does not convert it")
        outputs = net.with_outputs(node.op_type, len(node.output), *inputs, **attributes)
        try:
            require_safe([NetDef(op=net.ops[-1:])], allow=())
        except OperatorError:
            raise OperatorError("a model may not run code or touch files") from None
        return outputs
    signature = inspect.signature(convert)
    attributes = {name: x.decode(errors="replace") if isinstance(x, bytes) else x for name, x in attributes.items()}
    attributes |= {"outputs": len(node.output)} if "outputs" in signature.parameters else {}
    try:
        signature.bind(net, *inputs, **attributes)
    except TypeError as error:
        raise OperatorError(f"c2jax does not convert this form of it ({error})") from None
    results = convert(net, *inputs, **attributes)
    return [results] if isinstance(results, str) else results
