"""A net in double precision, since float32 would round a small difference away."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from c2jax.ir.analysis import map_leaves
from c2jax.ir.graph import Node
from c2jax.ir.interpret import call
from c2jax.ir.table import Wrapper, wrapped
from c2jax.proto import TensorProto
from c2jax.values import Value


def in_double(nodes: Sequence[Node]) -> tuple[Node, ...]:
    """Nodes that make float64 wherever these make float32, in subnets too."""
    return map_leaves(lambda node: _widened(_casting_to_double(node)), nodes)


def _casting_to_double(node: Node) -> Node:
    to = node.arguments.get("to")
    is_float32 = to.lower() == "float" if isinstance(to, str) else isinstance(to, int) and to == TensorProto.FLOAT
    return replace(node, arguments={**node.arguments, "to": TensorProto.DOUBLE}) if is_float32 else node


class _Widened(Wrapper):
    """Fills and the like make float32 whatever they are given."""

    def call(self, node: Node, *inputs: Value, count: Any = None) -> list[Value]:
        outputs = call(wrapped(node), *inputs, count=count)
        return [y.astype(np.float64) if getattr(y, "dtype", None) == np.float32 else y for y in outputs]


_widened = _Widened("AsFloat64")
