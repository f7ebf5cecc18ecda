"""Tell a model's real inputs from its weights. Nothing in the files says which is which.

Exporters fill the inputs too, with a zero stub or with an example, so that Caffe2 will accept the net.
"""

from collections.abc import Collection, Mapping

import numpy as np

from c2jax.errors import OperatorError
from c2jax.ops.registry import OPERATORS
from c2jax.passes.dataflow import free_blobs, prune, single_assignment, with_ops
from c2jax.passes.unfusing import unfuse
from c2jax.proto import NetDef, OperatorDef
from c2jax.values import Value, is_float


def real_inputs(net: NetDef, filled: Mapping[str, Value], given: Collection[str] = ()) -> list[str]:
    """The blobs that a caller must feed. `given` names those of `filled` whose values the init net spells out."""
    order = {name: index for index, name in enumerate(dict.fromkeys([*net.external_input, *free_blobs(net)]))}
    net = unfuse(single_assignment(net))
    free = sorted(free_blobs(net), key=order.__getitem__)
    if not filled:
        return free
    known_weights = weights(net)
    candidates = [name for name in free if name not in known_weights]
    operands = {name for op in net.op for name in op.input[: 1 if _broadcasts(op) else None]}
    found = {
        name
        for name in candidates
        if name not in filled or (name in operands and _is_stub(filled[name], name in given))
    }
    found = found or _examples(net, {name: filled[name] for name in candidates})
    return [name for name in free if name in found]


def weights(net: NetDef) -> set[str]:
    """The blobs that serve only as weights, or only to compute some."""
    as_weight: set[str] = set()
    otherwise: set[str] = set()
    for op in reversed(unfuse(net).op):
        prepares = bool(op.output) and op.output[0] in as_weight and otherwise.isdisjoint(op.output)
        for name, is_weight in zip(op.input, _weight_slots(op), strict=True):
            (as_weight if is_weight or prepares else otherwise).add(name)
    return as_weight - otherwise


def _weight_slots(op: OperatorDef) -> list[bool]:
    try:
        return ["weight" in p.marks for p in OPERATORS[op.type].signature.parameters(len(op.input))]
    except (KeyError, OperatorError):  # the run reports these
        return [False] * len(op.input)


def _broadcasts(op: OperatorDef) -> bool:
    return any(argument.name == "broadcast" and argument.i for argument in op.arg)


def _is_stub(value: Value, spelt_out: bool) -> bool:
    shapes = [(1, 1)] if spelt_out else [(1, 1), (1,)]
    return is_float(value) and value.shape in shapes and not np.asarray(value).any()


def _examples(net: NetDef, candidates: Mapping[str, Value]) -> set[str]:
    """When all is filled: each layer with weights is there to process some input, and so is the net."""
    found: set[str] = set()
    live: set[str] = set()
    subjects = {op.input[op.type == "Gather"] for op in net.op if len(op.input) > (op.type == "Gather")}

    def choose(outputs: list[str]) -> None:
        upstream = set(free_blobs(prune(with_ops(net, net.op, outputs)))) | set(outputs)
        names = [name for name in candidates if name in upstream]
        if names:
            found.add(min(names, key=lambda name: (name not in subjects, np.size(candidates[name]) > 1)))
            live.update(found)
            for op in net.op:
                live.update(() if live.isdisjoint(op.input) else op.output)

    for op in net.op:
        if any(_weight_slots(op)) and live.isdisjoint(op.input):
            choose(list(op.input))
    if not found:
        choose([name for op in net.op for name in op.output])
    return found
