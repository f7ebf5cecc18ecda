"""The byte limit, before an operator runs on actual values. Tracing allocates nothing, so it is checked afterwards."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from c2jax import limits
from c2jax.runtime.node import Node
from c2jax.values import Value, is_strings, is_traced


def within_limit(node: Node) -> Node:
    """The node, which first checks what it is about to allocate."""

    def call(*inputs: Value, **keywords: Any) -> Sequence[Value]:
        if limits.BYTES.most < math.inf and not is_traced((inputs, keywords)):
            limits.BYTES.require(_unbacked_bytes(inputs) if node.host else _output_bytes(node, inputs))
        return node.call(*inputs, **keywords)

    return replace(node, call=call)


def _unbacked_bytes(inputs: Sequence[Value]) -> int:
    """What a host operator may go through though it takes no memory: repeated inputs, and the rows of empty ones.

    An operator whose output can be far larger than its inputs checks that itself, with `require_room`.
    """
    tensors = [x for x in inputs if isinstance(x, jax.Array | np.ndarray)]
    nominal = sum(x.dtype.itemsize * math.prod(max(dim, 1) for dim in x.shape) for x in tensors)
    return nominal - sum({id(x): x.nbytes for x in tensors}.values())


def _output_bytes(node: Node, inputs: Sequence[Value]) -> int:
    """For an operator that could be compiled, but leads to a shape or moves strings."""
    shapes = {
        i: jax.ShapeDtypeStruct(x.shape, np.uint32 if is_strings(x) else x.dtype)
        for i, x in enumerate(inputs)
        if i not in node.static and isinstance(x, jax.Array | np.ndarray)
    }
    if not shapes:  # a fill, which checks its own shape
        return 0
    try:
        outputs = jax.eval_shape(lambda given: node.call(*(given.get(i, x) for i, x in enumerate(inputs))), shapes)
    except Exception:  # it needs the values, or the actual call will say what is wrong
        return 0
    return sum(y.size * y.dtype.itemsize for y in jax.tree.leaves(outputs))
