"""Finding the forward operator that a gradient operator answers, in its own net or in an earlier run."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from c2jax.errors import OperatorError
from c2jax.ir.graph import Node
from c2jax.ir.link import Linker, NeedsEarlierRunError
from c2jax.ops.registry import Function
from c2jax.proto import OperatorDef


def claim_forward(
    linker: Linker,
    types: Sequence[str],
    fits: Callable[[Node], bool],
    likelihood: Callable[[Node], Any] = lambda node: 0,
) -> Node:
    """The likeliest node that fits. Among equals it is one that is not answered yet, and then the latest."""
    own = sorted((node for kind in types for node in linker.by_type[kind]), key=lambda node: node.site.index)
    candidates = [node for node in reversed([*(linker.earlier or ()), *own]) if node.site.type in types and fits(node)]
    if not candidates:
        raise no_forward(f"{' or '.join(types)} operator on these blobs")
    forward = max(candidates, key=lambda node: (likelihood(node), node not in linker.answered))
    linker.answered.add(forward)
    return forward


def no_forward(what: str) -> NeedsEarlierRunError:
    return NeedsEarlierRunError(
        f"no {what} comes before it. c2jax differentiates the forward operator: "
        "put that in this net, or run it first and pass on the workspace that results"
    )


def same_arguments(forward: Node, op: OperatorDef) -> bool:
    if not isinstance(forward.op, Function):
        return False
    try:
        bound = forward.op.signature.bind(op.arg)
    except OperatorError:
        return False
    return all(np.array_equal(value, forward.arguments.get(name, ())) for name, value in bound.items())
