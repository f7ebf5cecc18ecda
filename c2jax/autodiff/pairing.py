"""Gradient operators that Caffe2 wrote, each paired with its forward operator and answered by autodiff.

A gradient operator lists some of its forward operator's inputs and outputs, and the cotangents. So the
inputs that the forward operator does not name are the cotangents, and only the irregular need a table.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from c2jax.autodiff.pullback import pullback_node
from c2jax.errors import OperatorError
from c2jax.ops.registry import OPERATORS
from c2jax.proto import OperatorDef
from c2jax.runtime.api import NeedsEarlierRunError
from c2jax.runtime.graph import RULE_FINDERS, Linker, Rule
from c2jax.runtime.node import Node, Site


@dataclass(frozen=True)
class Pairing:
    forward: tuple[str, ...]  # the operator types that it may answer
    gradients: Callable[[int], Sequence[int]] = range  # number of forward inputs -> the slot of each output
    cotangents: tuple[int, ...] = (0,)  # the forward outputs whose gradients it takes


def _slots(*order: int) -> Callable[[int], Sequence[int]]:
    return lambda arity: [slot for slot in order if slot < arity]


_FILTER_FIRST = r"(Conv|LC)(\dD)?|ConvTranspose|FC|FCTransposed"
_LOSS_SECOND = r"(Spatial)?SoftmaxWithLoss"
_SEGMENTS = r"(Sparse)?Lengths(?:IndicesInGradient)?(\w+?)(?:WithMainInput\w*?)?Gradient"
_IRREGULAR = {
    "DropoutGrad": Pairing(("Dropout",)),
    "BatchGatherGradient": Pairing(("BatchGather", "Gather")),
    "WeightedSumGradient": Pairing(("WeightedSum",), lambda n: [*range(0, n, 2), *range(1, n, 2)]),
}


def pairing_for(op_type: str) -> Pairing | None:
    if op_type in _IRREGULAR:
        return _IRREGULAR[op_type]
    segments = re.fullmatch(_SEGMENTS, op_type)
    forward = f"{segments[1] or ''}Lengths{segments[2]}" if segments else op_type.removesuffix("Gradient")
    if forward == op_type or forward not in OPERATORS:
        return None
    gradients = _slots(1, 2, 0) if re.fullmatch(_FILTER_FIRST, forward) else range
    # SparseSortedSegmentSum and its kin borrow the gradient operators of their dense forms.
    borrower = [f"Sparse{forward}"] if "Segment" in forward and f"Sparse{forward}" in OPERATORS else []
    return Pairing((forward, *borrower), gradients, (1,) if re.fullmatch(_LOSS_SECOND, forward) else (0,))


def _link(pairing: Pairing, linker: Linker, site: Site, op: OperatorDef) -> Node:
    def cotangents(node: Node) -> list[str]:
        return [name for name in op.input if name not in node.site.inputs and name not in node.site.outputs]

    def likelihood(node: Node) -> tuple[bool, ...]:
        """Where the blobs leave a choice: the same arguments, Caffe2's naming, and not answered yet."""
        takes = _named_after(node.site.outputs[pairing.cotangents[0]], cotangents(node)[0])
        # Sum hands its own gradient on to its inputs, so there only the result's name tells.
        gives = any(_named_after(blob, name) for blob in node.site.inputs for name in op.output)
        return same_arguments(node, op), takes, gives, node not in linker.claimed

    candidates = [
        node
        for nodes in (linker.nodes, linker.earlier)
        for node in reversed(nodes)
        if node.site.type in pairing.forward
        and len(cotangents(node)) == len(pairing.cotangents)
        and len(node.site.outputs) > max(pairing.cotangents)
    ]
    if not candidates:
        raise NeedsEarlierRunError(
            f"no {' or '.join(pairing.forward)} operator on these blobs comes before it. c2jax differentiates "
            "the forward operator: put that in this net, or run it first and pass on the workspace that results"
        )
    forward = max(candidates, key=likelihood)  # the latest of equals
    linker.claimed.add(forward)
    slots = pairing.gradients(len(forward.site.inputs))
    if len(op.output) > len(slots):
        raise OperatorError(f"it names {len(op.output)} gradients, but its forward operator has {len(slots)}")
    seeds = dict(zip(pairing.cotangents, map(linker.read, cotangents(forward)), strict=True))
    gradients = dict(zip(slots, map(linker.write, op.output), strict=False))
    # Caffe2 gives every lookup along the first axis a sparse gradient, and uses BatchGatherGradient otherwise.
    return pullback_node(site, forward, seeds, gradients, bool(forward.lookup) and op.type not in _IRREGULAR)


def _named_after(blob: str, gradient: str) -> bool:
    return bool(re.match(rf"_?{re.escape(blob)}(_autogen)?_grad", gradient))


def same_arguments(forward: Node, op: OperatorDef) -> bool:
    if forward.site.type not in OPERATORS:
        return False
    try:
        bound = OPERATORS[forward.site.type].signature.bind(op.arg)
    except OperatorError:
        return False
    return all(np.array_equal(value, forward.arguments.get(name, ())) for name, value in bound.items())


def _find_rule(op_type: str) -> Rule | None:
    pairing = pairing_for(op_type)
    return partial(_link, pairing) if pairing else None


RULE_FINDERS.append(_find_rule)
