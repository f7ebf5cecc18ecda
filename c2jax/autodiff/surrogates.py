"""Caffe2's gradients in place of the true ones, for checks that compare with Caffe2's gradient operators."""

from c2jax.ir.netdefs import nets_in
from c2jax.ops.pullback import CAFFE2_GRADIENT
from c2jax.ops.registry import function_for
from c2jax.proto import Argument, NetDef, OperatorDef


def with_caffe2_gradients(net: NetDef) -> NetDef:
    """A copy of the net, whose autodiff gives what its gradient operators would."""
    marked = NetDef()
    marked.CopyFrom(net)
    for op in marked.op:
        _mark(op)
    return marked


def _mark(op: OperatorDef) -> None:
    for argument in op.arg:
        for net in nets_in(argument):
            for inner in net.op:
                _mark(inner)
            if argument.HasField("s"):  # the net was parsed from text, so it is a copy
                argument.CopyFrom(Argument(name=argument.name, n=net))
    if (function := function_for(op.type)) and CAFFE2_GRADIENT in function.signature.arguments:
        op.arg.add(name=CAFFE2_GRADIENT, i=1)
