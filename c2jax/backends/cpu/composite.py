"""Operators that stand for a few nodes, so that one kernel can serve them together."""

from collections.abc import Sequence
from typing import Any

from c2jax.ir.graph import Node, Var
from c2jax.ir.interpret import interpret
from c2jax.ir.table import Operator
from c2jax.ir.traits import Traits
from c2jax.values import Value


class Composite(Operator):
    """Takes the place of the last of some nodes. Its inputs are in the order that its kernel expects."""

    declared = Traits(transparent=True)

    def __call__(self, parts: Sequence[Node], *inputs: Var) -> Node:
        return Node(self, parts[-1].site, inputs, parts[-1].outputs, {"parts": tuple(parts)})

    def call(self, node: Node, *inputs: Value, count: Any = None) -> Sequence[Value]:
        env = interpret(node.arguments["parts"], dict(zip(node.inputs, inputs, strict=True)))
        return [env[var] for var in node.outputs]


SUM_RELU = Composite("SumRelu")
"""(two terms) -> the Relu of their sum"""
RELU_GRADIENT = Composite("ReluGradient")
"""(a Relu's input or output, one or two terms of its cotangent) -> its gradient"""
BATCH_NORM_RELU = Composite("SpatialBNRelu")
"""(SpatialBN's five inputs, perhaps a residual) -> the Relu of its result plus that"""
