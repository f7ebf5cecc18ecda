"""What converters write with: `net("Relu", x)` adds an operator, and gives the name of its result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from onnx import helper

from c2jax.build.core.arguments import MakeArgument
from c2jax.errors import OperatorError
from c2jax.export.onnx.builder import fresh_name
from c2jax.ops.checks import require
from c2jax.proto import OperatorDef
from c2jax.values import DTYPES

Converter: TypeAlias = Callable[..., str | Sequence[str]]
"""Takes the writer, the node's inputs, and its attributes as keywords. `outputs` gets the number of its outputs."""
Ints: TypeAlias = Sequence[int] | None
Name: TypeAlias = str | None  # of an optional input
Shape: TypeAlias = tuple[int | None, ...]

TYPES = {dtype: code for code, dtype in reversed(DTYPES.items())}
ELEMENTS: dict[int, np.dtype] = {helper.np_dtype_to_tensor_dtype(dtype): dtype for dtype in TYPES}  # by ONNX's codes
_BY_PRODUCT = "OC2_DUMMY_"  # as in Caffe2. A `Model` does not take such a blob for an output


class UnsupportedError(OperatorError):
    """An ONNX model has nodes that cannot be written as Caffe2's operators."""


@dataclass
class Writer:
    opset: int
    taken: set[str]
    constants: dict[str, np.ndarray]
    shapes: Mapping[str, Shape]  # as declared and inferred. A run's images and batch may have other sizes
    stem: str = ""  # the blob that is being computed, after which those on the way are named
    ops: list[OperatorDef] = field(default_factory=list)

    def __call__(self, op_type: str, *inputs: str | None, **arguments: Any) -> str:
        return self.with_outputs(op_type, 1, *inputs, **arguments)[0]

    def with_outputs(self, op_type: str, count: int, /, *inputs: str | None, **arguments: Any) -> list[str]:
        """Add an operator. Inputs and arguments that are None are left out."""
        outputs = [fresh_name(self.taken, stem) for stem in [f"{self.stem}#{op_type}", *[_BY_PRODUCT] * (count - 1)]]
        given = [MakeArgument(name, value) for name, value in arguments.items() if value is not None]
        self.ops.append(OperatorDef(type=op_type, input=filter(None, inputs), output=outputs, arg=given))
        return outputs

    def reshape(self, x: str, shape: Sequence[int]) -> str:
        return self.with_outputs("Reshape", 2, x, shape=shape)[0]

    def constant(self, value: np.ndarray) -> str:
        name = fresh_name(self.taken, f"{self.stem}#const")
        self.constants[name] = value
        return name

    def value(self, name: str | None, otherwise: Any = None) -> Any:
        """A constant input as a number or a list. Older opsets have it as an attribute, which is `otherwise`."""
        if not name:
            return otherwise
        require(name in self.constants, "its input {!r} must be a constant", name)
        return self.constants[name].tolist()

    def number(self, name: str | None, otherwise: float | None = None) -> float | None:
        """A constant input of one element, for an argument."""
        if not name:
            return otherwise
        require(is_float32(x := self.value(name)), "Caffe2 would round its input {!r} to float32", name)
        return float(np.squeeze(x))

    def has_shape(self, name: str) -> bool:
        return name in self.constants or name in self.shapes

    def shape(self, name: str) -> Shape:
        require(self.has_shape(name), "the rank of its input {!r} cannot be inferred", name)
        return self.constants[name].shape if name in self.constants else self.shapes[name]

    def rank(self, name: str) -> int:
        return len(self.shape(name))

    def axis(self, name: str, axis: int, added: int = 0) -> int:
        """An axis counted from the front, of a blob that gets `added` more."""
        return axis if axis >= 0 else axis + self.rank(name) + added


def is_float32(value: Any) -> bool:
    """Whether an argument holds it exactly."""
    with np.errstate(over="ignore"):
        return np.array_equal(value, np.float32(value), equal_nan=True)


def same(op_type: str, **defaults: Any) -> Converter:
    """For an operator that differs at most in its name and in the defaults of its attributes."""
    return lambda net, *inputs, **attributes: net(op_type, *inputs, **defaults | attributes)
