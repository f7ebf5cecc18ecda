"""A net as a Flax call needs it. The answers stay the same, but `grad` reaches a parameter that the net resets."""

from collections.abc import Iterator, Sequence

from c2jax.layers.parameters import LayerParameter, resets
from c2jax.proto import NetDef, OperatorDef


def for_flax(net: NetDef, params: Sequence[LayerParameter]) -> NetDef:
    ops = [each for op in net.op for each in (_passing_gradient(op) if resets(op, params) else [op])]
    return NetDef(name=net.name, op=ops)


def _passing_gradient(op: OperatorDef) -> Iterator[OperatorDef]:
    """Hands the gradient of a parameter's new value to its old one, which is what Flax differentiates by."""
    name, zero = op.output[0], f"{op.output[0]}_zero"
    yield OperatorDef(type="StopGradient", input=[name], output=[zero])
    yield OperatorDef(type="Sub", input=[name, zero], output=[zero])
    yield op
    yield OperatorDef(type="StopGradient", input=[name], output=[name])
    yield OperatorDef(type="Add", input=[name, zero], output=[name])
