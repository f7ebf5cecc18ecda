"""Spell fused convolutions out, so that the other passes know Conv alone. XLA fuses the parts again."""

from c2jax.errors import OperatorError
from c2jax.ops.nn.convolution import FUSE_RELU, FUSE_SUM
from c2jax.passes.dataflow import Namer, arguments_of, rewired, with_ops
from c2jax.passes.folding import CONVOLUTIONS
from c2jax.proto import NetDef, OperatorDef


def unfuse(net: NetDef) -> NetDef:
    fresh = Namer(net)
    return with_ops(net, [part for op in net.op for part in _parts(op, fresh)])


def _parts(op: OperatorDef, fresh: Namer) -> list[OperatorDef]:
    if op.type not in (*CONVOLUTIONS, "ConvRelu", "ConvFusion") or len(op.output) != 1:
        return [op]
    try:
        arguments = arguments_of(op)
    except OperatorError:  # the run reports it
        return [op]
    relu = op.type == "ConvRelu" or arguments.get("activation") == "Relu"
    kind = arguments.get("fusion_type", FUSE_RELU if relu else 0)
    inputs = op.input[: -1 if kind & FUSE_SUM else None]
    if not 0 < kind <= FUSE_RELU | FUSE_SUM or len(inputs) not in (2, 3):
        return [op]
    parts = [rewired(op, inputs, [fresh(op.output[0])], fusion_type=None, broadcast=None, activation=None)]
    parts[0].type = "Conv"
    if kind & FUSE_SUM:
        adder = "Add" if arguments["broadcast"] else "Sum"
        parts.append(OperatorDef(type=adder, input=[*parts[-1].output, op.input[-1]], output=[fresh(op.output[0])]))
    if kind & FUSE_RELU:
        parts.append(OperatorDef(type="Relu", input=parts[-1].output, output=op.output))
    parts[-1].output[:] = op.output
    return parts
