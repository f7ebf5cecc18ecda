"""Finding the forward operator that a gradient operator answers, in its own net or in an earlier run."""

from collections.abc import Callable
from typing import Any

import numpy as np

from c2jax.errors import OperatorError
from c2jax.ops.registry import OPERATORS
from c2jax.proto import OperatorDef
from c2jax.runtime.graph import Linker
from c2jax.runtime.linked import NeedsEarlierRunError
from c2jax.runtime.node import Node


def claim_forward(
    linker: Linker, op_type: str, fits: Callable[[Node], bool], likelihood: Callable[[Node], Any] = lambda node: 0
) -> Node:
    """The likeliest node that fits. Among equals it is one that is not answered yet, and then the latest."""
    candidates = [node for node in reversed([*linker.earlier, *linker.nodes]) if fits(node)]
    if not candidates:
        raise no_forward(f"{op_type} operator on these blobs")
    forward = max(candidates, key=lambda node: (likelihood(node), node not in linker.claimed))
    linker.claimed.add(forward)
    return forward


def no_forward(what: str) -> NeedsEarlierRunError:
    return NeedsEarlierRunError(
        f"no {what} comes before it. c2jax differentiates the forward operator: "
        "put that in this net, or run it first and pass on the workspace that results"
    )


def same_arguments(forward: Node, op: OperatorDef) -> bool:
    if forward.site.type not in OPERATORS:
        return False
    try:
        bound = OPERATORS[forward.site.type].signature.bind(op.arg)
    except OperatorError:
        return False
    return all(np.array_equal(value, forward.arguments.get(name, ())) for name, value in bound.items())
