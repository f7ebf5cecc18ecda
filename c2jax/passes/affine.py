"""Fold a scale and shift of each channel into the convolution before it, or else into one another."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from c2jax.devices import is_split
from c2jax.errors import OperatorError
from c2jax.ir.analysis import readers
from c2jax.ir.graph import Graph, Node, Var
from c2jax.ops.broadcasting import aligned_shape
from c2jax.ops.nn.convolution import CONVOLUTIONS
from c2jax.ops.nn.normalization import AFFINE_CHANNELS
from c2jax.ops.registry import built_in
from c2jax.ops.tensors import channel_axis
from c2jax.values import Value

_NORMALIZATIONS = ("SpatialBN", *AFFINE_CHANNELS)
_AFFINE = (*_NORMALIZATIONS, "Mul", "Add")
_AFFINE_CHANNEL = built_in("AffineChannel")

Affine = tuple[np.ndarray, np.ndarray]  # a scale and a shift for each channel, in float64


def fold_affine(graph: Graph) -> Graph:
    """Folded weights are new constants, since the old ones may serve another convolution too."""
    read, first_reader = readers(graph), {node.inputs[0]: node for node in reversed(graph.nodes) if node.inputs}
    constants, notes, absorbed, nodes = dict(graph.constants), list(graph.notes), set[Node](), []
    for node in graph.nodes:
        chain: list[tuple[Node, Affine]] = []
        y = node.outputs[0] if node.op.name in CONVOLUTIONS and len(node.outputs) == 1 else None
        while y and (after := first_reader.get(y)) and after.op.name in _AFFINE:
            found = "other operators or the caller read its input" if read[y] > 1 else affine_of(after, node, constants)
            if isinstance(found, str):
                if after.op.name in _NORMALIZATIONS:  # most sums and products are not meant to fold
                    notes.append(f"{after.op.name} is not folded into a convolution: {found}")
                break
            chain.append((after, found))
            y = after.outputs[0]
        if y and chain:
            weights = y.derive("filter"), y.derive("bias")
            constants.update(zip(weights, folded(node, [affine for _, affine in chain], constants), strict=True))
            absorbed.update(after for after, _ in chain)
            nodes.append(replace(node, inputs=(node.inputs[0], *weights), outputs=(y,)))
        elif node not in absorbed:
            nodes.append(node)
    return replace(graph, nodes=tuple(nodes), constants=constants, notes=tuple(notes))


def merge_affine(graph: Graph) -> Graph:
    """A channels-last normalization, and the products and sums by channel that follow it, become one AffineChannel."""
    read, first_reader = readers(graph), {node.inputs[0]: node for node in reversed(graph.nodes) if node.inputs}
    constants, absorbed, nodes = dict(graph.constants), set[Node](), []
    for node in graph.nodes:
        if node in absorbed:
            continue
        if not (found := _normalization(node, constants)):
            nodes.append(node)
            continue
        (scale, shift), (y,) = found, node.outputs
        # Only the layout pass gives an operand that role, once it has aligned it with an image of the same rank.
        while read[y] == 1 and (after := first_reader.get(y)) and after.inputs[-1].role.endswith("operand:NHWC"):
            operand = constants[after.inputs[-1]]
            by_channel = operand.size == operand.shape[-1] == len(scale) and operand.dtype == np.float32
            if after.site.type not in ("Mul", "Add") or not by_channel or not np.isfinite(operand).all():
                break
            operand = operand.ravel()
            scale, shift = (scale * operand, shift * operand) if after.site.type == "Mul" else (scale, shift + operand)
            absorbed.add(after)
            y = after.outputs[0]
        weights = y.derive("scale"), y.derive("shift")
        constants.update(zip(weights, (scale.astype(np.float32), shift.astype(np.float32)), strict=True))
        nodes.append(_AFFINE_CHANNEL(node.site, [node.inputs[0], *weights], [y], order="NHWC"))
    return replace(graph, nodes=tuple(nodes), constants=constants)


def _normalization(node: Node, constants: Mapping[Var, Value]) -> Affine | None:
    if node.op.name not in _NORMALIZATIONS or node.arguments["order"] != "NHWC" or len(node.outputs) != 1:
        return None
    values: list[Value] = [constants.get(var) for var in node.inputs[1:]]
    if not all(is_whole_array(x) and x.dtype == np.float32 and x.shape == (values[0].size,) for x in values):
        return None
    found = _normalized(node, [np.asarray(x, np.float64) for x in values])
    return None if isinstance(found, str) else found


def _normalized(node: Node, values: Sequence[np.ndarray]) -> Affine | str:
    if node.op.name != "SpatialBN":
        scale, shift = values
    elif node.arguments["is_test"] and len(values) == 4 and (values[3] + node.arguments["epsilon"] > 0).all():
        scale = values[0] / np.sqrt(values[3] + node.arguments["epsilon"])
        shift = values[1] - values[2] * scale
    else:
        return "it is in training mode, or a variance is not positive"
    return _if_finite(scale, shift)


def _if_finite(scale: np.ndarray, shift: np.ndarray) -> Affine | str:
    return (scale, shift) if np.isfinite(scale).all() else "its scale is not finite"


def folded(conv: Node, chain: Sequence[Affine], constants: Mapping[Var, Value]) -> tuple[np.ndarray, np.ndarray]:
    """The filter and the bias of a convolution that does the work of `chain` too."""
    w, *bias = (np.asarray(constants[var]) for var in conv.inputs[1:])
    scale, shift = np.ones(len(w)), bias[0] if bias else np.zeros(len(w))
    for factor, term in chain:
        scale, shift = scale * factor, shift * factor + term
    return w * scale.astype(w.dtype).reshape(-1, *[1] * (w.ndim - 1)), shift.astype(w.dtype)


def affine_of(node: Node, conv: Node, constants: Mapping[Var, Value]) -> Affine | str:
    """What a node does to each output channel of a convolution, or else why that is not all that it does."""
    if not all(is_whole_array(constants.get(var)) for var in (*conv.inputs[1:], *node.inputs[1:])):
        return "the weights are not constants"
    (w, *bias), order = (constants[var] for var in conv.inputs[1:]), conv.arguments["order"]
    if w.dtype not in (np.float32, np.float64):
        return "half precision would round the folded weights too coarsely"
    fits = w.ndim >= 3 and all(b.shape == w.shape[:1] for b in bias) and conv.arguments["activation"] != "Relu"
    if not fits or len(node.outputs) != 1 or any(constants[var].dtype != w.dtype for var in node.inputs[1:]):
        return "it is not a plain scale and shift"
    values, arguments = [np.asarray(constants[var], np.float64) for var in node.inputs[1:]], node.arguments
    if node.op.name in ("Mul", "Add"):
        shape = against_image(values[0].shape, w.ndim, arguments)
        if shape is None or values[0].size not in (1, len(w)) or shape[channel_axis(order, w.ndim)] != values[0].size:
            return "it does not go by channel"
        each = np.broadcast_to(values[0].ravel(), len(w))
        return _if_finite(each, np.zeros(len(w))) if node.op.name == "Mul" else (np.ones(len(w)), each)
    if arguments["order"] != order or any(value.shape != w.shape[:1] for value in values):
        return "it does not go by channel"
    return _normalized(node, values)


def is_whole_array(value: Value) -> bool:
    """Whether NumPy may work on a constant. A table that is split over a mesh must stay where it is."""
    return isinstance(value, np.ndarray) or (isinstance(value, jax.Array) and not is_split(value))


def against_image(shape: tuple[int, ...], rank: int, arguments: Mapping[str, Any]) -> tuple[int, ...] | None:
    """How a binary operator's second operand lines up with a first of which only the rank is known."""
    if len(shape) > rank:
        return None
    legacy = {name: arguments[name] for name in ("broadcast", "axis", "axis_str", "order")}
    for start in range(rank - len(shape) + 1):
        placed = (1,) * start + shape + (1,) * (rank - len(shape) - start)
        try:
            if aligned_shape(placed, shape, **legacy) == placed:
                return placed
        except OperatorError:
            continue
    return None
