"""Spell fused convolutions out, so that the other passes know Conv alone. XLA fuses the parts again."""

from dataclasses import replace

from c2jax.ir.graph import Graph, Node
from c2jax.ops.nn.convolution import CONVOLUTIONS, FUSE_RELU, FUSE_SUM
from c2jax.ops.registry import built_in

_CONV, _ADD, _SUM, _RELU = map(built_in, ["Conv", "Add", "Sum", "Relu"])
_FUSION_ARGUMENTS = ("fusion_type", "broadcast", "activation")


def unfuse(graph: Graph) -> Graph:
    return replace(graph, nodes=tuple(part for node in graph.nodes for part in _parts(node)))


def _parts(node: Node) -> list[Node]:
    if node.op.name not in (*CONVOLUTIONS, "ConvRelu", "ConvFusion") or len(node.outputs) != 1:
        return [node]
    relu = node.op.name == "ConvRelu" or node.arguments.get("activation") == "Relu"
    kind = node.arguments.get("fusion_type", FUSE_RELU if relu else 0)
    inputs, (y,) = node.inputs[: -1 if kind & FUSE_SUM else None], node.outputs
    if not 0 < kind <= FUSE_RELU | FUSE_SUM or len(inputs) not in (2, 3):  # the run reports what is wrong
        return [node]
    arguments = {name: value for name, value in node.arguments.items() if name not in _FUSION_ARGUMENTS}
    parts = [_CONV(node.site, inputs, [y.derive("conv")], **arguments)]
    if kind & FUSE_SUM:
        adder = _ADD if node.arguments["broadcast"] else _SUM
        parts.append(adder(node.site, [*parts[-1].outputs, node.inputs[-1]], [y.derive("sum")]))
    if kind & FUSE_RELU:
        parts.append(_RELU(node.site, parts[-1].outputs, [y]))
    return [*parts[:-1], replace(parts[-1], outputs=(y,))]
