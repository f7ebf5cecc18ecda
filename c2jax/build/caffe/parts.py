"""What the translators of Caffe's layers are written with."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from c2jax.build.core.arguments import MakeArgument
from c2jax.build.errors import ArgumentError
from c2jax.io.messages import NumpyArrayToCaffe2Tensor
from c2jax.proto import OperatorDef, TensorProto

Layer: TypeAlias = Any
"""A `caffe_pb2.LayerParameter`."""
Blobs: TypeAlias = Sequence[np.ndarray]
Shape: TypeAlias = tuple[int, ...] | None
"""That of a layer's first bottom, if the shapes of the net's inputs are known."""
Step: TypeAlias = tuple[str, Sequence[str], dict[str, Any]]
"""An operator in a `chain`: its type, its inputs after the first, and its arguments."""
Translation: TypeAlias = tuple[OperatorDef | list[OperatorDef], list[TensorProto]]
"""A layer's operator or operators, and their parameters."""


def BaseTranslate(layer: Layer, caffe2_type: str) -> OperatorDef:
    """An operator from the layer's bottoms to its tops."""
    return make(caffe2_type, layer.bottom, layer.top)


def AddArgument(op: OperatorDef, key: str, value: Any) -> None:
    op.arg.append(MakeArgument(key, value))


def make(op_type: str, inputs: Iterable[str], outputs: Iterable[str], **arguments: Any) -> OperatorDef:
    """Unlike `CreateOperator`, this heeds no scope."""
    given = [MakeArgument(key, value) for key, value in arguments.items() if value is not None]
    return OperatorDef(type=op_type, input=inputs, output=outputs, arg=given)


def chain(layer: Layer, *steps: Step) -> list[OperatorDef]:
    """Operators from the first bottom to the top, each of which reads the one before."""
    top = layer.top[0]
    names = [layer.bottom[0], *(f"{top}_internal{i or ''}" for i in range(len(steps) - 1)), top]
    return [
        make(op_type, [x, *more], [y, f"_{x}_dims"] if op_type == "Reshape" else [y], **arguments)
        for x, y, (op_type, more, arguments) in zip(names, names[1:], steps, strict=False)
    ]


def parameters(layer: Layer, **arrays: np.ndarray) -> list[TensorProto]:
    """Each keyword is what follows the top's name in the parameter's."""
    return [NumpyArrayToCaffe2Tensor(array, layer.top[0] + suffix) for suffix, array in arrays.items()]


def names(tensors: Iterable[TensorProto]) -> list[str]:
    return [tensor.name for tensor in tensors]


def require(holds: Any, layer: Layer, problem: str) -> None:
    if not holds:
        raise ArgumentError(f"Cannot translate the {layer.type} layer {layer.name!r}: {problem}.")


def trained(layer: Layer, blobs: Blobs, least: int = 1) -> Blobs:
    require(len(blobs) >= least, layer, "the trained model lacks its weights; check that it has a layer of that name")
    return blobs


def known(layer: Layer, shape: Shape) -> tuple[int, ...]:
    require(shape is not None, layer, "the shape of its input is unknown; pass input_dims")
    return shape or ()


def from_front(layer: Layer, axis: int, shape: Shape) -> int:
    return axis if axis >= 0 else axis + len(known(layer, shape))
