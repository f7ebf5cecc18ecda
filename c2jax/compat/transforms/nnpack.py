"""Mark convolutions for the NNPACK engine."""

from collections.abc import Callable

from c2jax.proto import NetDef, OperatorDef


def conv_to_nnpack(net: NetDef) -> NetDef:
    """Mark every Conv for the NNPACK engine. In c2jax an engine is only a hint."""
    return _with_nnpack(net, lambda conv: True)


def add_nnpack(net: NetDef) -> NetDef:
    """Mark the convolutions that NNPACK has kernels for: NCHW, with a bias, and without stride or dilation."""

    def suits(conv: OperatorDef) -> bool:
        steps = [n for a in conv.arg if a.name.startswith(("stride", "dilation")) for n in a.ints or [a.i]]
        channels_last = any(a.name == "order" and a.s.upper() == b"NHWC" for a in conv.arg)
        return len(conv.input) == 3 and not channels_last and all(step == 1 for step in steps)

    return _with_nnpack(net, suits)


def _with_nnpack(net: NetDef, chosen: Callable[[OperatorDef], bool]) -> NetDef:
    marked = NetDef()
    marked.CopyFrom(net)
    for op in marked.op:
        if op.type == "Conv" and chosen(op):
            op.engine = "NNPACK"
    return marked
