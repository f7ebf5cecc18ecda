"""What the kernels that take lists of ids have in common."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from c2jax.ir.graph import Node
from c2jax.ir.signature import Signature


def are_ids(*inputs: Any) -> bool:
    """Whether those that are given are int32 or int64, and none is empty."""
    return all(x.dtype in (np.int32, np.int64) and x.size for x in inputs if x is not None)


def by_name(node: Node, inputs: Sequence[Any]) -> dict[str, Any]:
    """A counted operator's inputs under the names of its function's parameters, with `count`."""
    *tensors, count = inputs
    parameters = cast(Signature, node.op.signature).parameters(len(tensors))
    return {parameter.name: x for parameter, x in zip(parameters, tensors, strict=True)} | {"count": count}
