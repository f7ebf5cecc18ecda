"""Keep images channels-last between operators, and lay filters out once as the kernels take them."""

from typing import Unpack

import numpy as np
from jax import Array

from c2jax.ops.nn.convolution import conv_channels_last
from c2jax.ops.nn.windows import WindowArguments
from c2jax.ops.registry import operator
from c2jax.ops.tensors import Float, Weight
from c2jax.passes.dataflow import Constants, Namer, arguments_of, prune, readers, rewired, traits_of, with_ops
from c2jax.passes.folding import against_image
from c2jax.passes.unfusing import unfuse
from c2jax.proto import NetDef, OperatorDef

PACKED_CONV = "c2jax::PackedConv"

# Their `order` says where the channels of the first input and output are, and affects nothing else.
ORDERED = {
    "AffineChannel",
    "AveragePool",
    "AveragePool2D",
    "ChannelShuffle",
    "GroupNorm",
    "InstanceNorm",
    "LRN",
    "MaxPool",
    "MaxPool2D",
    "PRelu",
    "PadImage",
    "ResizeNearest",
    "RoIAlign",
    "RoIAlignRotated",
    "SpatialBN",
}
_NO_LEGACY_BROADCAST = dict.fromkeys(["broadcast", "axis", "axis_str"])


@operator(PACKED_CONV, rowwise=True)
def packed_conv(
    x: Float,
    w: Weight,
    b: Weight | None = None,
    *,
    group: int = 1,
    **window: Unpack[WindowArguments],
) -> Array:
    """Conv on NHWC images, with a filter laid out as [height, width, inputs per group, outputs]."""
    return conv_channels_last(x, w, b, group, window)


def channels_last(net: NetDef, constants: Constants) -> tuple[NetDef, Constants]:
    """NHWC starts at each 2-D convolution and spreads through every operator that can follow it there."""
    net = unfuse(net)
    rewriter = _Rewriter(net, constants)
    for op in net.op:
        rewriter.add(op)
    return prune(with_ops(net, rewriter.ops)), rewriter.constants


class _Rewriter:
    """Each NHWC result is also turned back under its old name, and pruning drops the turns that nothing reads."""

    def __init__(self, net: NetDef, constants: Constants) -> None:
        self.fresh, self.read, self.constants = Namer(net, constants), readers(net), dict(constants)
        self.ops: list[OperatorDef] = []
        self.twins: dict[str, str] = {}  # an NCHW blob -> the same image as NHWC

    def add(self, op: OperatorDef) -> None:
        moved = self._moved(op) if op.input and not any(self.read[name] for name in op.output[1:]) else None
        if moved is None or (arguments_of(op).get("order") == "NHWC" and moved.type == PACKED_CONV):
            self.ops.append(moved or op)
            return
        moved.output[0] = self.twins[op.output[0]] = self.fresh(op.output[0])
        self.ops += [moved, OperatorDef(type="NHWC2NCHW", input=moved.output[:1], output=op.output[:1])]

    def _moved(self, op: OperatorDef) -> OperatorDef | None:
        """The operator on NHWC inputs, if it has such a form."""
        arguments, twins = arguments_of(op), [self.twins.get(name, "") for name in op.input]
        if op.type in ("Conv", "Conv2D") and np.ndim(self.constants.get(op.input[1], 0)) == 4:
            return self._packed(op, arguments["order"])
        if not twins[0]:
            return None
        if op.type in ORDERED and arguments["order"] == "NCHW":
            return rewired(op, [twins[0], *op.input[1:]], order="NHWC")
        if op.type == "Concat" and all(twins) and not arguments["add_axis"]:
            axis = arguments["axis"] if arguments["axis"] is not None else 3 if arguments["order"] == "NHWC" else 1
            return rewired(op, twins, axis=(0, 3, 1, 2)[axis], order=None) if -4 <= axis < 4 else None
        traits = traits_of(op)
        if not traits.elementwise or traits.random:
            return None
        if all(twins):
            return rewired(op, twins, **_NO_LEGACY_BROADCAST)
        if "broadcast" in arguments and len(op.input) == 2 and op.input[1] in self.constants:
            value = self.constants[op.input[1]]
            if shape := against_image(value.shape, 4, arguments):
                turned = self._constant(op.input[1], value.reshape(shape).transpose(0, 2, 3, 1))
                return rewired(op, [twins[0], turned], **_NO_LEGACY_BROADCAST)
        return None

    def _packed(self, conv: OperatorDef, order: str) -> OperatorDef:
        x, w, *bias = conv.input
        if order == "NCHW":
            if x not in self.twins:
                self.twins[x] = self.fresh(x)
                self.ops.append(OperatorDef(type="NCHW2NHWC", input=[x], output=[self.twins[x]]))
            x = self.twins[x]
        packed = self.constants[w].transpose((2, 3, 1, 0) if order == "NCHW" else (1, 2, 3, 0))
        moved = rewired(conv, [x, self._constant(w, packed), *bias], order=None)
        moved.type = PACKED_CONV
        return moved

    def _constant(self, stem: str, value: np.ndarray) -> str:
        name = self.fresh(stem)
        self.constants[name] = value
        return name
