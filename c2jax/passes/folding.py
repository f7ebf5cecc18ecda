"""Fold a scale and shift of each channel into the convolution before it."""

import numpy as np

from c2jax.errors import OperatorError
from c2jax.ops.broadcasting import aligned_shape
from c2jax.ops.tensors import Order, channel_axis
from c2jax.passes.dataflow import Constants, Namer, arguments_of, readers, rewired, with_ops
from c2jax.proto import NetDef, OperatorDef

CONVOLUTIONS = ("Conv", "Conv1D", "Conv2D", "Conv3D")
_AFFINE = ("SpatialBN", "AffineChannel", "Mul", "Add")

Affine = tuple[np.ndarray, np.ndarray]  # a scale and a shift for each channel, in float64


def fold_affine(net: NetDef, constants: Constants) -> tuple[NetDef, Constants]:
    """Folded weights get new names, since the old ones may serve another convolution too."""
    read = readers(net)
    sole_reader = {op.input[0]: i for i, op in enumerate(net.op) if op.input and read[op.input[0]] == 1}
    fresh, made, absorbed, ops = Namer(net, constants), {}, set(), []
    for index, op in enumerate(net.op):
        if op.type in CONVOLUTIONS and arguments_of(op)["activation"] != "Relu" and has_constant_weights(op, constants):
            w, order, output = constants[op.input[1]], arguments_of(op)["order"], op.output[0]
            scale, shift = np.ones(len(w)), constants[op.input[2]] if len(op.input) > 2 else np.zeros(len(w))
            while output in sole_reader and (after := net.op[sole_reader[output]]).type in _AFFINE:
                if not (affine := affine_of(after, constants, w, order)):
                    break
                scale, shift = scale * affine[0], shift * affine[0] + affine[1]
                absorbed.add(sole_reader[output])
                output = after.output[0]
            if output != op.output[0]:
                names = [fresh(op.input[1]), fresh(f"{op.input[1]}_bias")]
                made[names[0]] = scaled_filter(w, scale)
                made[names[1]] = shift.astype(w.dtype)
                op = rewired(op, [op.input[0], *names], [output])
        if index not in absorbed:
            ops.append(op)
    return with_ops(net, ops), {**constants, **made}


def scaled_filter(w: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return w * scale.astype(w.dtype).reshape(-1, *[1] * (w.ndim - 1))


def has_constant_weights(conv: OperatorDef, constants: Constants) -> bool:
    if not all(name in constants for name in conv.input[1:]):
        return False
    w, *bias = (constants[name] for name in conv.input[1:])
    # Half precision would round the folded weights too coarsely.
    return w.ndim >= 3 and w.dtype in (np.float32, np.float64) and all(b.shape == w.shape[:1] for b in bias)


def affine_of(op: OperatorDef, constants: Constants, w: np.ndarray, order: Order) -> Affine | None:
    """What `op` does to each output channel of a convolution with filter `w`, if that is all that it does."""
    if len(op.output) != 1 or not all(name in constants and constants[name].dtype == w.dtype for name in op.input[1:]):
        return None
    values, arguments = [constants[name].astype(np.float64) for name in op.input[1:]], arguments_of(op)
    if op.type in ("Mul", "Add"):
        shape = against_image(values[0].shape, w.ndim, arguments)
        if shape is None or values[0].size not in (1, len(w)) or shape[channel_axis(order, w.ndim)] != values[0].size:
            return None
        each = np.broadcast_to(values[0].ravel(), len(w))
        scale, shift = (each, np.zeros(len(w))) if op.type == "Mul" else (np.ones(len(w)), each)
    elif arguments["order"] != order or any(value.shape != w.shape[:1] for value in values):
        return None
    elif op.type == "AffineChannel":
        scale, shift = values
    elif arguments["is_test"] and len(values) == 4 and (values[3] + arguments["epsilon"] > 0).all():
        scale = values[0] / np.sqrt(values[3] + arguments["epsilon"])
        shift = values[1] - values[2] * scale
    else:
        return None
    return (scale, shift) if np.isfinite(scale).all() else None


def against_image(shape: tuple[int, ...], rank: int, arguments: dict) -> tuple[int, ...] | None:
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
