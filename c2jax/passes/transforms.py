"""The rewrites that Caffe2 knows by name and that need no weights. Each takes a net as its user wrote it."""

from collections.abc import Callable

from c2jax.passes.dataflow import rewired, traits_of
from c2jax.passes.flow import END, Flow
from c2jax.passes.fusion import fuse_nnpack_relu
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


def eliminate_dead_code(net: NetDef) -> NetDef:
    """Drop the operators that no `external_output` needs. In a net that declares none, any blob may be wanted."""
    flow = Flow(net)
    for index in reversed(flow.of_type() if net.external_output else []):
        op = flow.ops[index]
        if op.output and not traits_of(op).host and not any(flow.readers(index, name) for name in op.output):
            del flow.ops[index]
    return flow.net()


def eliminate_common_subexpressions(net: NetDef) -> NetDef:
    """Drop each operator that repeats an earlier one, whose outputs then serve its readers."""
    flow = Flow(net)
    latest: dict[bytes, int] = {}
    for index in flow.of_type():
        op = flow.ops[index]
        traits, work = traits_of(op), rewired(op, outputs=[""] * len(op.output))
        if traits.random or traits.host or not op.output:
            continue
        work.ClearField("name")
        key = work.SerializeToString(deterministic=True)
        if key not in latest or not _reuse(flow, latest[key], index):
            latest[key] = index
    return flow.net()


def _reuse(flow: Flow, earlier: int, repeat: int) -> bool:
    op, kept = flow.ops[repeat], flow.ops[earlier].output
    readers = [flow.readers(repeat, name) for name in op.output]
    everyone = {index for each in readers for index in each}
    if not all(readers) or not everyone.isdisjoint({END, *flow.opaque}):
        return False
    if flow.is_written(op.input, earlier - 1, repeat) or flow.is_written(kept, earlier, max(everyone) + 1):
        return False
    for each, old, new in zip(readers, op.output, kept, strict=True):
        flow.redirect(each, old, new)
    del flow.ops[repeat]
    return True


TRANSFORMS: dict[str, Callable[[NetDef], NetDef]] = {
    "AddNNPACK": add_nnpack,
    "CommonSubexpressionElimination": eliminate_common_subexpressions,
    "ConvToNNPack": conv_to_nnpack,
    "DeadCodeElim": eliminate_dead_code,
    "FuseNNPACKConvRelu": fuse_nnpack_relu,
}
