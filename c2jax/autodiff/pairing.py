"""Gradient operators that Caffe2 wrote, each paired with its forward operator and answered by autodiff.

A gradient operator lists some of its forward operator's inputs and outputs, and the cotangents. So the
inputs that the forward operator does not name are the cotangents, and only the irregular need a table.
One that finds no forward operator runs `alone`.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import cast

from c2jax.autodiff.alone import link_alone, runs_alone
from c2jax.autodiff.forward import claim_forward, same_arguments
from c2jax.errors import OperatorError
from c2jax.ir.graph import Node, Site
from c2jax.ir.link import Linker, NeedsEarlierRunError
from c2jax.ir.table import ANY_GRADIENT, Operator, register
from c2jax.ops.pullback import PULLBACK
from c2jax.ops.registry import function_for
from c2jax.ops.sparse.feature_maps import DEPTHS, value_slots
from c2jax.proto import OperatorDef


@dataclass(frozen=True)
class Pairing:
    forward: tuple[str, ...]  # the operator types that it may answer
    gradients: Callable[[int], Sequence[int]] = range  # number of forward inputs -> the slot of each output
    cotangents: tuple[int, ...] = (0,)  # the forward outputs whose gradients it takes; if empty, all
    extras: int = 0  # its last inputs that are neither those nor the forward operator's, such as a shape


def _slots(*order: int) -> Callable[[int], Sequence[int]]:
    return lambda arity: [slot for slot in order if slot < arity]


_FILTER_FIRST = r"(Conv|LC)(\dD)?|ConvTranspose|FC|FCTransposed"
_LOSS_SECOND = r"(Spatial)?SoftmaxWithLoss"
_SEGMENTS = r"(Sparse)?Lengths(?:IndicesInGradient)?(\w+?)(?:WithMainInput\w*?)?Gradient"
_IRREGULAR = {
    "DeformConvGradient": Pairing(("DeformConv",), _slots(1, 2, 3, 0)),
    "DropoutGrad": Pairing(("Dropout",)),
    "BatchGatherGradient": Pairing(("BatchGather", "Gather")),
    "BatchMomentsGradient": Pairing(("BatchMoments",), cotangents=(0, 1)),
    "LSTMUnitGradient": Pairing(("LSTMUnit",), cotangents=(0, 1)),
    "MomentsGradient": Pairing(("Moments",), cotangents=(0, 1)),
    "QuantDecodeGradient": Pairing(("QuantDecode",), cotangents=()),
    "ReduceFrontWeightedSumGradient": Pairing(("ReduceFrontWeightedSum",), extras=1),
    "SparseToDenseMaskGradient": Pairing(("SparseToDenseMask",), _slots(1)),
    "WeightedSumGradient": Pairing(("WeightedSum",), lambda n: [*range(0, n, 2), *range(1, n, 2)]),
}
_IRREGULAR |= {
    f"{name}Gradient": Pairing((name,), partial(value_slots, name), (depth + 1,))
    for kind, depth in DEPTHS.items()
    for name in (f"MergeSingle{kind}FeatureTensors", f"MergeMulti{kind}FeatureTensors")
}


def pairing_for(op_type: str) -> Pairing | None:
    if op_type in _IRREGULAR:
        return _IRREGULAR[op_type]
    segments = re.fullmatch(_SEGMENTS, op_type)
    forward = f"{segments[1] or ''}Lengths{segments[2]}" if segments else op_type.removesuffix("Gradient")
    if forward == op_type or not function_for(forward):
        return None
    gradients = _slots(1, 2, 0) if re.fullmatch(_FILTER_FIRST, forward) else range
    # SparseSortedSegmentSum and its kin borrow the gradient operators of their dense forms.
    borrower = [f"Sparse{forward}"] if "Segment" in forward and function_for(f"Sparse{forward}") else []
    return Pairing((forward, *borrower), gradients, (1,) if re.fullmatch(_LOSS_SECOND, forward) else (0,))


def _link(pairing: Pairing, linker: Linker, site: Site, op: OperatorDef) -> Node:
    def cotangents(node: Node) -> list[str]:
        named = op.input[: len(op.input) - pairing.extras]
        return [name for name in named if name not in node.site.inputs and name not in node.site.outputs]

    def seeded(node: Node) -> Sequence[int]:
        return pairing.cotangents or range(len(node.site.outputs))

    own = function_for(pairing.forward[0])
    is_enough = runs_alone(op.type) and own is not None and own.name == pairing.forward[0]  # and not a user's

    def fits(node: Node) -> bool:
        if is_enough and node.outputs and node.outputs[0].run and not same_arguments(node, op):
            return False  # an earlier run of another operator, which may share no blob with this one
        return len(cotangents(node)) == len(seeded(node)) > 0 and len(node.site.outputs) > max(seeded(node))

    def likelihood(node: Node) -> tuple[bool, ...]:
        """Where the blobs leave a choice: the same arguments, and Caffe2's naming."""
        takes = _named_after(node.site.outputs[seeded(node)[0]], cotangents(node)[0])
        # Sum hands its own gradient on to its inputs, so there only the result's name tells.
        gives = any(_named_after(blob, name) for blob in node.site.inputs for name in op.output)
        return same_arguments(node, op), takes, gives

    try:
        forward = claim_forward(linker, pairing.forward, fits, likelihood)
    except NeedsEarlierRunError:
        if linker.awaits_earlier or not (own and is_enough):
            raise
        return link_alone(linker, site, op, own, pairing.gradients)
    slots = pairing.gradients(len(forward.site.inputs))
    if len(op.output) > len(slots):
        raise OperatorError(f"it names {len(op.output)} gradients, but its forward operator has {len(slots)}")
    seeds = dict(zip(seeded(forward), linker.read(cotangents(forward)), strict=True))
    gradients = dict(zip(slots, linker.write(op.output), strict=False))
    # Caffe2 gives every lookup along the first axis a sparse gradient, and uses BatchGatherGradient otherwise.
    return PULLBACK(site, forward, seeds, gradients, sparse=op.type not in _IRREGULAR)


def _named_after(blob: str, gradient: str) -> bool:
    return bool(re.match(rf"_?{re.escape(blob)}(_autogen)?_grad", gradient))


class _Paired(Operator):
    def answers(self, op_type: str) -> bool:
        return pairing_for(op_type) is not None

    def link(self, linker: Linker, site: Site, op: OperatorDef) -> Node:
        return _link(cast(Pairing, pairing_for(op.type)), linker, site, op)


register(_Paired(ANY_GRADIENT))
