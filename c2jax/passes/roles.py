"""Tell a model's real inputs from its weights. Nothing in the files says which is which.

Exporters fill the inputs too, with a zero stub or with an example, so that Caffe2 will accept the net.
"""

from collections.abc import Callable, Collection, Mapping

import jax
import numpy as np

from c2jax.errors import OperatorError
from c2jax.ir.table import OPERATORS
from c2jax.passes.dataflow import free_blobs, prune, single_assignment, with_ops
from c2jax.passes.unfusing import unfuse
from c2jax.proto import NetDef, OperatorDef
from c2jax.values import Value


def real_inputs(net: NetDef, filled: Mapping[str, Value], given: Collection[str] = ()) -> list[str]:
    """The blobs that a caller must feed. `given` names those of `filled` whose values the init net spells out."""
    order = {name: index for index, name in enumerate(dict.fromkeys([*net.external_input, *free_blobs(net)]))}
    counters = {name for op in net.op if op.type in ("Iter", "AtomicIter") for name in op.input}
    net = unfuse(single_assignment(net))
    free = sorted(free_blobs(net), key=order.__getitem__)
    if not filled:
        return free
    fed = _fed(net)
    settled = weights(net) | fed
    candidates = [name for name in free if name not in settled and not (name in counters and name in filled)]
    operands = {name for op in net.op for name in op.input[: 1 if _broadcasts(op) else None]}
    ids = {name for op in net.op for name in _ids(op)}
    found = {
        name
        for name in candidates
        if name not in filled or (name in operands and _is_stub(filled[name], name in given, name in ids))
    }
    if not found:
        found = _examples(net, {name: filled[name] for name in candidates})
        # An exporter stubs all inputs alike.
        stubs = [filled[name] for name in found if np.size(filled[name]) <= 1]
        found |= {n for n in operands.intersection(candidates) if any(np.array_equal(filled[n], x) for x in stubs)}
    return [name for name in free if name in found or name in fed]


def _fed(net: NetDef) -> set[str]:
    """The blobs that describe the data, as a detector's `im_info` does, and those that they are copies of."""
    found: set[str] = set()
    for op in reversed(net.op):
        found.update(name for name, is_fed in zip(op.input, _marked(op, "fed"), strict=True) if is_fed)
        if len(op.input) == 1 and not found.isdisjoint(op.output):
            found.update(op.input)
    return found


def weights(net: NetDef) -> set[str]:
    """The blobs that serve only as weights, or only to compute some."""
    return _serving(net, _weight_slots)


def _serving(net: NetDef, slots: Callable[[OperatorDef], list[bool]]) -> set[str]:
    as_weight: set[str] = set()
    otherwise: set[str] = set()
    for op in reversed(unfuse(net).op):
        prepares = bool(op.output) and op.output[0] in as_weight and otherwise.isdisjoint(op.output)
        for name, is_weight in zip(op.input, slots(op), strict=True):
            (as_weight if is_weight or prepares else otherwise).add(name)
    return as_weight - otherwise


def _weight_slots(op: OperatorDef) -> list[bool]:
    return _marked(op, "weight")


def _right_factors(op: OperatorDef) -> list[bool]:
    """Exporters write a linear layer as `x @ w`, though either factor may be data."""
    return [slot == 1 and op.type.endswith("MatMul") for slot in range(len(op.input))]


def _ids(op: OperatorDef) -> list[str]:
    """The integers with which a layer picks and groups the rows of its table."""
    picks = zip(op.input, _marked(op, "integer"), strict=True)
    return [name for name, is_integer in picks if is_integer] if any(_weight_slots(op)) else []


def _marked(op: OperatorDef, mark: str) -> list[bool]:
    try:
        return [mark in p.marks for p in OPERATORS[op.type].signature.parameters(len(op.input))]
    except (KeyError, AttributeError, OperatorError):  # the run reports these
        return [False] * len(op.input)


def _broadcasts(op: OperatorDef) -> bool:
    return any(argument.name == "broadcast" and argument.i for argument in op.arg)


def _is_stub(value: Value, spelt_out: bool, serves_as_ids: bool) -> bool:
    """A [1] whose zero is spelt out is usually a constant, such as the index of the batch size in a shape."""
    if not isinstance(value, jax.Array | np.ndarray):
        return False
    shapes = [(1, 1)] if spelt_out and not serves_as_ids else [(1, 1), (1,)]
    return (value.shape in shapes or (serves_as_ids and not value.size)) and not np.asarray(value).any()


def _examples(net: NetDef, candidates: Mapping[str, Value]) -> set[str]:
    """When all is filled: each layer with weights is there to process some input, and so is the net."""
    found: set[str] = set()
    live: set[str] = set()
    subjects = {op.input[op.type == "Gather"] for op in net.op if len(op.input) > (op.type == "Gather")}
    factors = _serving(net, _right_factors)

    def rank(name: str) -> tuple[bool, ...]:
        return name not in subjects, name in factors, np.size(candidates[name]) > 1

    def choose(outputs: list[str]) -> None:
        upstream = set(free_blobs(prune(with_ops(net, net.op, outputs)))) | set(outputs)
        names = [name for name in candidates if name in upstream]
        if names:
            found.add(min(names, key=rank))
            live.update(found)
            for op in net.op:
                live.update(() if live.isdisjoint(op.input) else op.output)

    for op in net.op:
        if any(_weight_slots(op)) and live.isdisjoint(op.input):
            choose(list(op.input))
        if not found.isdisjoint(_ids(op)):
            found.update(name for name in _ids(op) if name in candidates)
    if not found:
        choose([name for op in net.op for name in op.output])
    return found
