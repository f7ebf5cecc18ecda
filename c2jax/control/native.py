"""What a scan gains from native kernels, beyond those that its nodes have by themselves."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import jax.numpy as jnp
import numpy as np

from c2jax.backends.cpu.kernel import Native, are_float32, is_local_array, native
from c2jax.backends.cpu.kernels.affine import FC_WITH_PANELS, panels_for_loop
from c2jax.backends.cpu.kernels.recurrent import LEAST_STEPS, LSTM_LAYER
from c2jax.control.scan import Values
from c2jax.ir.graph import Node, Var
from c2jax.ir.interpret import apply
from c2jax.kernels.symbolic import is_symbolic
from c2jax.values import Value


def with_panels(nodes: Sequence[Node], constants: Values, steps: int) -> tuple[list[Node], Values]:
    """The nodes, with each FC's weights packed before the first step and not in every one, and the packed weights."""
    packed: Values = {}

    def rewritten(node: Node) -> Node:
        if not _is_native(node, "FC") or len(node.inputs) != 3 or node.inputs[1] not in constants:
            return node
        w = constants[node.inputs[1]]
        if not _are_float32(w) or w.ndim != 2 or node.arguments["axis_w"] != 1 or not node.traits.rows:
            return node
        assert isinstance(node.op, Native)
        panels = node.inputs[1].derive("panels"), node.inputs[1].derive("transposed panels")
        packed.update(zip(panels, panels_for_loop(node.op.library, w), strict=True))
        return replace(node, op=native(FC_WITH_PANELS, node.op.library), inputs=(*node.inputs, *panels))

    return list(map(rewritten, nodes) if _is_long(steps) else nodes), packed


def as_lstm_layer(
    nodes: Sequence[Node], feedback: Mapping[Var, Var], kept: Sequence[Var], steps: int, *given: Values
) -> Values | None:
    """The sequences of `kept` and of the states from one kernel, if the nodes are an FC, a Sum and an LSTMUnit."""
    initial, sequences, constants = given
    links = [node for node in nodes if (node.op.name, len(node.inputs)) in (("JoinRows", 1), ("SplitRows", 2))]
    origins = {node.outputs[0]: node.inputs[0] for node in links if len(node.outputs) == 1}
    others = [node for node in nodes if node not in links]
    if [node.op.name for node in others] != ["FC", "Sum", "LSTMUnit"] or not _is_long(steps):
        return None
    fc, add, unit = others
    states = [origins.get(var, var) for var in unit.inputs[:2]]
    # Without lengths a net still passes the timestep, which the unit ignores.
    clock = unit.inputs[3:] if unit.arguments.get("sequence_lengths") or len(unit.inputs) > 4 else ()
    wired = (
        len(fc.outputs) == len(add.outputs) == 1
        and len(unit.outputs) == len(feedback) == len(add.inputs) == 2
        and {var: origins.get(end) for var, end in feedback.items()} == dict(zip(states, unit.outputs, strict=True))
        and origins.get(fc.inputs[0]) == states[0]
        and fc.outputs[0] in add.inputs
        and unit.inputs[2] == add.outputs[0]
        and all(origins.get(var, var) in (*states, *unit.outputs) for var in kept)
        and (not clock or (len(clock) == 2 and clock[0] in constants and clock[1] in sequences))
    )
    if not wired or not _is_native(fc, "FC") or not _is_native(unit, "LSTMUnit"):
        return None
    inputs: list[Value] = [*map(initial.get, states), sequences.get(add.inputs[add.inputs[0] == fc.outputs[0]])]
    inputs += map(constants.get, fc.inputs[1:])
    if (
        not _are_float32(*inputs)
        or inputs[0].ndim != 3
        or fc.arguments["axis"] not in (2, -1)
        or fc.arguments["axis_w"] != 1
    ):
        return None
    batch, size = np.shape(inputs[0])[-2:]
    shapes = [(1, batch, size), (1, batch, size), (steps, 1, batch, 4 * size), (4 * size, size), (4 * size,)]
    if list(map(np.shape, inputs)) != shapes:
        return None
    assert isinstance(unit.op, Native)
    variables = (*unit.inputs[:3], *fc.inputs[1:], *clock)
    layer = replace(unit, op=native(LSTM_LAYER, unit.op.library), inputs=variables)
    after = apply(layer, [*inputs, *((constants | sequences)[var] for var in clock)])
    made = dict(zip(unit.outputs, after, strict=True))
    made |= {var: jnp.concatenate([initial[var][None], x[:-1]]) for var, x in zip(states, after, strict=True)}
    return {var: made[origins.get(var, var)] for var in (*kept, *feedback)}


def _is_long(steps: int) -> bool:
    """An export, whose steps may be symbolic, takes no native kernel anyway."""
    return not is_symbolic(steps) and steps >= LEAST_STEPS


def _is_native(node: Node, op_type: str) -> bool:
    return isinstance(node.op, Native) and node.op.name == op_type


def _are_float32(*values: object) -> bool:
    return all(map(is_local_array, values)) and are_float32(*values)
