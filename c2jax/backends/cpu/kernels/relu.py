"""Relu in a net that trains, and its gradient, each fused with what comes before it."""

from collections.abc import Sequence
from typing import Any

from jax import Array

from c2jax.backends.cpu.kernel import Kernel, are_float32, serves
from c2jax.backends.cpu.kernels.batch_norm import BatchNorm
from c2jax.backends.cpu.library import Library, floats
from c2jax.ir.graph import Node
from c2jax.ir.interpret import interpret
from c2jax.ir.table import Operator
from c2jax.ir.traits import Traits
from c2jax.values import Value


class Composite(Operator):
    """Takes the place of the last of some nodes. Its inputs are in the order that its kernel expects."""

    declared = Traits(transparent=True)

    def __call__(self, parts: Sequence[Node], *inputs: Any) -> Node:
        return Node(self, parts[-1].site, inputs, parts[-1].outputs, {"parts": tuple(parts)})

    def call(self, node: Node, *inputs: Value, count: Any = None) -> Sequence[Value]:
        env = interpret(node.arguments["parts"], dict(zip(node.inputs, inputs, strict=True)))
        return [env[var] for var in node.outputs]


RELU, RELU_GRADIENT, BATCH_NORM_RELU = Composite("Relu"), Composite("ReluGradient"), Composite("SpatialBNRelu")


def _are_alike(*inputs: Any) -> bool:
    return all(x is not None and x.shape == inputs[0].shape for x in inputs) and are_float32(*inputs)


def _gradient(library: Library, y: Array, *terms: Array) -> Array:
    return library.launch("relu_gradient", [floats(*y.shape)], y=y, terms=terms)[0]


@serves(RELU)
class Relu(Kernel):
    """(one or two terms) -> the Relu of their sum"""

    name = "relu"

    def supports(self, *terms: Any) -> bool:
        return _are_alike(*terms)

    def run(self, *terms: Array) -> Sequence[Array]:
        return self.library.launch("relu", [floats(*terms[0].shape)], terms=terms)

    def pull_back(self, inputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Array]:
        return [_gradient(self.library, *self.run(*inputs), *cotangents)] * len(inputs)


@serves(RELU_GRADIENT)
class ReluGradient(Kernel):
    """(a Relu's input or output, one or two terms of its cotangent) -> its gradient"""

    name = "relu_gradient"

    def supports(self, *inputs: Any) -> bool:
        return _are_alike(*inputs)

    def run(self, *inputs: Array) -> list[Array]:
        return [_gradient(self.library, *inputs)]


@serves(BATCH_NORM_RELU)
class BatchNormRelu(Kernel):
    """(SpatialBN's five inputs, perhaps a residual) -> the Relu of their sum"""

    name = "batch_norm_relu"

    @property
    def norm(self) -> BatchNorm:
        return BatchNorm(self.library, self.arguments["parts"][0])

    def supports(self, *inputs: Any) -> bool:
        return self.norm.supports(*inputs[:5]) and _are_alike(inputs[0], *inputs[5:])

    def run(self, *inputs: Array) -> list[Array]:
        return [self.norm.normalize(inputs[:5], *inputs[5:], relu=True)]

    def pull_back(self, inputs: Sequence[Any], cotangents: Sequence[Any]) -> Sequence[Array | None]:
        if len(inputs) == 5:
            return self.norm.gradients(inputs, cotangents[0], relu=True)
        of_sum = _gradient(self.library, *self.run(*inputs), *cotangents)
        return [*self.norm.gradients(inputs[:5], of_sum), None, None, of_sum]
