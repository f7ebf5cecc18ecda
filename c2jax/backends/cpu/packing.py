"""The pass that lays constant weights out for their kernels, once."""

from dataclasses import replace

import jax

from c2jax.backends.cpu.kernel import KERNELS, native
from c2jax.backends.cpu.library import Library
from c2jax.errors import OperatorError
from c2jax.ir.graph import Graph, Node, Var
from c2jax.passes.constants import drop_unused_constants
from c2jax.values import Value, adopt


def pack_weights(graph: Graph, library: Library) -> Graph:
    """A node that reads a packed weight gets its native operator here already, since only that can unpack it."""
    if not graph.constants:
        return graph
    constants = dict(graph.constants)

    def packed(node: Node) -> Node:
        if node.op not in KERNELS or node.host or not node.outputs:
            return node
        inputs = list(node.inputs)
        try:
            weights = KERNELS[node.op](library, node).pack(*map(graph.constants.get, inputs))
        except OperatorError:  # the run reports it, with the operator's place in the net
            return node
        for slot, weight in weights.items():
            inputs[slot] = _enter(constants, inputs[slot], weight)
        return replace(node, op=native(node.op, library), inputs=tuple(inputs)) if weights else node

    nodes = tuple(map(packed, graph.nodes))
    return drop_unused_constants(replace(graph, nodes=nodes, constants=constants))


def _enter(constants: dict[Var, Value], var: Var, weight: Value) -> Var:
    """Nodes that pack one weight alike share it."""
    while (var := var.derive("panels")) in constants and constants[var].layout != weight.layout:
        pass
    if var not in constants:
        constants[var] = jax.tree.map(adopt, weight)
    return var
