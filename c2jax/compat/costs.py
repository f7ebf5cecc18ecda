"""An operator's flops and bytes, counted as Caffe2 counts them, without running it."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import ShapeDtypeStruct

from c2jax.errors import OperatorError
from c2jax.ir.graph import Node
from c2jax.ir.interpret import apply
from c2jax.ir.link import link, require_known
from c2jax.ir.shapes import infer_shapes
from c2jax.ops.nn.convolution import CONVOLUTIONS
from c2jax.proto import NetDef, OperatorDef
from c2jax.values import Value, on_host, outermost
from c2jax.workspace import new_stream


class Cost(NamedTuple):
    flops: int
    bytes_written: int
    bytes_read: int


_Tensors = Sequence[Any]
_CONVOLUTIONS = (*CONVOLUTIONS, "ConvRelu")


def _products(inputs: _Tensors, outputs: _Tensors, arguments: Mapping[str, Any]) -> int:
    depth = inputs[0].shape[-2 if arguments["trans_a"] and inputs[0].ndim > 1 else -1]
    return 2 * depth * outputs[0].size


_FLOPS: dict[str, Callable[[_Tensors, _Tensors, Mapping[str, Any]], int]] = {
    **dict.fromkeys(_CONVOLUTIONS, lambda xs, ys, _: 2 * math.prod(xs[1].shape[1:]) * ys[0].size),
    **dict.fromkeys(("FC", "FCTransposed"), lambda xs, ys, _: (2 * xs[1].size // xs[2].size + 1) * ys[0].size),
    **dict.fromkeys(("MatMul", "BatchMatMul"), _products),
    **dict.fromkeys(("Add", "Sub", "Mul", "Div"), lambda xs, ys, _: ys[0].size),
    **dict.fromkeys(("Concat", "Split", "SplitByLengths", "Relu"), lambda xs, ys, _: 0),
    "Sum": lambda xs, ys, _: (len(xs) - 1) * ys[0].size,
    "SpatialBN": lambda xs, ys, _: 4 * xs[0].size,
}
"""Caffe2's own ways to count, which leave out comparisons and a convolution's bias."""


def operator_cost(op: OperatorDef, inputs: Sequence[Value]) -> Cost:
    """Operators that Caffe2 has no formula for get XLA's count of flops."""
    net = NetDef(op=[op])
    (node,) = link(net).nodes
    require_known([node])
    if len(inputs) != len(op.input) or not all(hasattr(x, "dtype") for x in inputs):
        raise OperatorError(f"{node.site.describe()}: its cost needs a tensor for each of its {len(op.input)} inputs.")
    formal = _plain_convolution(inputs, node.arguments) if op.type in _CONVOLUTIONS else inputs
    (step,) = infer_shapes(net, dict(zip(op.input, formal, strict=True)))
    outputs: Sequence[Any] = step.outputs
    if step.error or not all(hasattr(y, "dtype") for y in outputs):
        raise OperatorError(step.error or f"{node.site.describe()}: its cost cannot be told without running it.")
    flops = _FLOPS[op.type](inputs, outputs, node.arguments) if op.type in _FLOPS else _counted_flops(node, inputs)
    return Cost(int(flops), _bytes(outputs), _bytes(inputs))


def _plain_convolution(inputs: _Tensors, arguments: Mapping[str, Any]) -> list[ShapeDtypeStruct]:
    """Caffe2 prices a convolution as float32, and goes by the filter's channels whatever the image's are."""
    shapes, axis = [list(x.shape) for x in inputs], 1 if arguments["order"] == "NCHW" else -1
    if all(len(shape) > 2 for shape in shapes[:2]):
        shapes[0][axis] = shapes[1][axis] * arguments["group"]
    return [ShapeDtypeStruct(shape, np.float32) for shape in shapes]


def _counted_flops(node: Node, inputs: _Tensors) -> float:
    if node.traits.literal or any(map(on_host, inputs)):
        return 0
    given = [*inputs, *[new_stream(0)] * (len(node.inputs) - len(inputs))]
    traced = {i: x for i, x in enumerate(given) if i not in node.traits.static}
    with outermost(), jax.default_device("cpu"):  # XLA counts nothing for a GPU until it has compiled
        types = jax.tree.map(lambda x: ShapeDtypeStruct(x.shape, x.dtype), traced)
        call = jax.jit(lambda traced: apply(node, [traced.get(i, x) for i, x in enumerate(given)]))
        counts = call.lower(types).cost_analysis() or {}
    return counts.get("flops", 0) + counts.get("transcendentals", 0)


def _bytes(tensors: _Tensors) -> int:
    return sum(math.prod(tensor.shape) * tensor.dtype.itemsize for tensor in tensors)
