"""Merge a convolution with the operators after it, in a net as its user wrote it (see `flow`)."""

from collections.abc import Collection, Iterator

import numpy as np

from c2jax.ops.nn.convolution import FUSE_RELU, FUSE_SUM
from c2jax.passes.dataflow import Constants, arguments_of, free_blobs, rewired
from c2jax.passes.flow import END, Flow
from c2jax.passes.folding import CONVOLUTIONS, affine_of, has_constant_weights, scaled_filter
from c2jax.proto import NetDef, OperatorDef


def fold_normalization(
    net: NetDef, blobs: Constants, also_taken: Collection[str] = ()
) -> tuple[NetDef, dict[str, np.ndarray]]:
    """Fold SpatialBN and AffineChannel into Conv, given the values of `blobs`. Returns the new weights too.

    Those have new names, since other operators and other nets may need the old weights.
    """
    flow = Flow(net, [*blobs, *also_taken])
    constants = {name: blobs[name] for name in free_blobs(net) if name in blobs and not flow.is_written([name])}
    for first, last in _pairs(flow, CONVOLUTIONS, ("SpatialBN", "AffineChannel")):
        conv = flow.ops[first]
        if not has_constant_weights(conv, constants):
            continue
        w, *bias = (constants[name] for name in conv.input[1:])
        if affine := affine_of(flow.ops[last], constants, w, arguments_of(conv)["order"]):
            scale, shift = affine
            names = [flow.fresh(conv.input[1]), flow.fresh(f"{conv.input[1]}_bias")]
            constants[names[0]] = scaled_filter(w, scale)
            constants[names[1]] = (shift + scale * bias[0] if bias else shift).astype(w.dtype)
            _merge(flow, first, last, rewired(conv, [conv.input[0], *names]))
    folded = flow.net()
    before, after = free_blobs(net), free_blobs(folded)
    made = {name: constants[name] for name in after if name not in before}
    if net.external_input:
        unread = set(before).difference(after, net.external_output)
        folded.external_input[:] = [*(name for name in net.external_input if name not in unread), *made]
    return folded, made


def fuse_convolutions(net: NetDef) -> NetDef:
    """Conv+Relu, Conv+Sum and Conv+Sum+Relu become ConvFusion. Add counts as Sum."""
    flow = Flow(net)
    for first, last in _pairs(flow, CONVOLUTIONS, ("Sum", "Add")):
        conv, total = flow.ops[first], flow.ops[last]
        others = [name for name in total.input if name != conv.output[0]]
        if len(others) != 1 or arguments_of(total).get("broadcast"):
            continue
        # Caffe2's ConvFusion adds into its summand, so Caffe2 fuses only where that is not needed again.
        if others[0] in total.output or not flow.readers(last, others[0]):
            broadcast = 1 if total.type == "Add" else None
            _merge(flow, first, last, _fusion(conv, [*conv.input, *others], fusion_type=FUSE_SUM, broadcast=broadcast))
    for first, last in _pairs(flow, (*CONVOLUTIONS, "ConvFusion"), ("Relu",)):
        conv = flow.ops[first]
        kind = arguments_of(conv).get("fusion_type", 0) | FUSE_RELU
        _merge(flow, first, last, _fusion(conv, list(conv.input), fusion_type=kind))
    return flow.net()


def fuse_nnpack_relu(net: NetDef) -> NetDef:
    """A Relu after a Conv of the NNPACK engine becomes its `activation`."""
    flow = Flow(net)
    for first, last in _pairs(flow, CONVOLUTIONS, ("Relu",)):
        if flow.ops[first].engine == "NNPACK":
            _merge(flow, first, last, rewired(flow.ops[first], activation="Relu"), may_move_result=True)
    return flow.net()


def _pairs(flow: Flow, firsts: Collection[str], lasts: Collection[str]) -> Iterator[tuple[int, int]]:
    """Each convolution, with no activation yet, whose sole reader is among `lasts`. Merged ones are met again."""
    for first in flow.of_type():
        if flow.ops[first].type in firsts and arguments_of(flow.ops[first]).get("activation") != "Relu":
            last = flow.sole_reader(first)
            if last is not None and flow.ops[last].type in lasts:
                yield first, last


def _fusion(conv: OperatorDef, inputs: list[str], **arguments: int | None) -> OperatorDef:
    fused = rewired(conv, inputs, conv.output, **arguments)
    fused.type = "ConvFusion"
    return fused


def _merge(flow: Flow, first: int, last: int, merged: OperatorDef, may_move_result: bool = False) -> None:
    """Put `merged` where `last` stands, unless the convolution's inputs have changed by then.

    Caffe2 cannot convolve in place, so a result that would overwrite an input takes another name. For a
    value that the net leaves behind, that needs `may_move_result`, and never happens to an `external_output`.
    """
    conv, result = flow.ops[first], flow.ops[last].output[0]
    if flow.is_written(conv.input, first, last):
        return
    if result in conv.input[: 2 if conv.type == "ConvFusion" else None]:
        readers, final = flow.readers(last, result), not flow.is_written([result], last)
        if flow.opaque.intersection(readers) or (
            final and (not may_move_result or result in flow.source.external_output)
        ):
            return
        reusable = conv.output[0] != result and not flow.is_written(conv.output, first)
        moved = conv.output[0] if reusable else flow.fresh(result)
        flow.redirect(set(readers) - {END}, result, moved)
        result = moved
    flow.ops[last] = rewired(merged, outputs=[result])
    del flow.ops[first]
