"""Who writes and who reads each blob, and the passes that need to know no more than that."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from c2jax.ir.table import OPERATORS
from c2jax.ir.traits import Traits
from c2jax.proto import NetDef, OperatorDef

Constants: TypeAlias = Mapping[str, np.ndarray]


def arguments_of(op: OperatorDef) -> dict[str, Any]:
    return OPERATORS[op.type].signature.bind(op.arg)


def traits_of(op: OperatorDef) -> Traits:
    return OPERATORS[op.type].declared_for(arguments_of(op), len(op.input))


def rewired(
    op: OperatorDef, inputs: Iterable[str] | None = None, outputs: Iterable[str] | None = None, **arguments: Any
) -> OperatorDef:
    """A copy of an operator with other blobs. Arguments are set to an int or a str, or removed by None."""
    copy = OperatorDef()
    copy.CopyFrom(op)
    copy.input[:] = op.input if inputs is None else inputs
    copy.output[:] = op.output if outputs is None else outputs
    if arguments:
        del copy.arg[:]
        copy.arg.extend(argument for argument in op.arg if argument.name not in arguments)
    for name, value in arguments.items():
        if isinstance(value, str):
            copy.arg.add(name=name, s=value.encode())
        elif value is not None:
            copy.arg.add(name=name, i=value)
    return copy


def with_ops(net: NetDef, ops: Iterable[OperatorDef], outputs: Sequence[str] | None = None) -> NetDef:
    made = NetDef(name=net.name, op=ops, external_output=net.external_output if outputs is None else outputs)
    if net.HasField("device_option"):
        made.device_option.CopyFrom(net.device_option)
    return made


def is_backward(op: OperatorDef) -> bool:
    forward_all_the_same = ("StopGradient", "NegateGradient", "ZeroGradient")
    return op.is_gradient_op or (op.type.endswith("Gradient") and op.type not in forward_all_the_same)


def free_blobs(net: NetDef) -> list[str]:
    """The blobs that the net reads before it writes them, in that order."""
    written: set[str] = set()
    free: dict[str, None] = {}
    for op in net.op:
        free.update(dict.fromkeys(name for name in [*op.input, *_read_by_subnets(op)] if name not in written))
        written.update(op.output)
    return list(free)


def _read_by_subnets(op: OperatorDef) -> list[str]:
    """If and While run their nets among the outer blobs, and need not list those. A loop's test comes first."""
    if op.type not in ("If", "While"):
        return []
    nets = {argument.name: argument.n for argument in op.arg}
    test = nets.pop("cond_net", NetDef())
    written = {name for each in test.op for name in each.output}
    return [*free_blobs(test), *(name for net in nets.values() for name in free_blobs(net) if name not in written)]


def readers(net: NetDef) -> Counter[str]:
    """How often each blob is read. Being an output counts once."""
    return Counter([*(name for op in net.op for name in op.input), *net.external_output])


class Namer:
    """Hands out names that a net does not use yet."""

    def __init__(self, net: NetDef, also_taken: Iterable[str] = ()) -> None:
        self.taken = {*readers(net), *(name for op in net.op for name in op.output), *also_taken}
        self.serial = 0

    def __call__(self, stem: str) -> str:
        while True:
            self.serial += 1
            if (name := f"{stem}#{self.serial}") not in self.taken:
                return name


def original_name(name: str) -> str:
    """The blob for which a `Namer` made this name."""
    return re.sub(r"(#\d+)+$", "", name)


def single_assignment(net: NetDef) -> NetDef:
    """Rename every write of a name that was already in use. `external_output` follows, in the same order."""
    fresh, current = Namer(net), {name: name for name in free_blobs(net)}
    ops = []
    for op in net.op:
        inputs, outputs = [current[name] for name in op.input], []
        for name in op.output:
            current[name] = fresh(name) if name in current else name
            outputs.append(current[name])
        ops.append(rewired(op, inputs, outputs))
    return with_ops(net, ops, [current.get(name, name) for name in net.external_output])


def prune(net: NetDef) -> NetDef:
    """Drop the operators that no output needs."""
    live, kept = set(net.external_output), []
    for op in reversed(net.op):
        if not live.isdisjoint(op.output):
            live.update(op.input)
            kept.append(op)
    return with_ops(net, reversed(kept))


def split_constants(net: NetDef, constants: Collection[str]) -> tuple[NetDef, NetDef]:
    """A net of what depends on constants alone, to be run once, and a net of the rest."""
    known = set(constants)
    once: list[OperatorDef] = []
    rest: list[OperatorDef] = []
    for op in net.op:
        constant = known.issuperset(op.input) and not traits_of(op).random
        (once if constant else rest).append(op)
        known.update(op.output if constant else ())
    remainder = with_ops(net, rest)
    read = readers(remainder)
    return with_ops(net, once, [name for op in once for name in op.output if name in read]), remainder
