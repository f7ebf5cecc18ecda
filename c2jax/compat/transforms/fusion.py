"""Merge a convolution with the operators after it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import deepcopy

import numpy as np

from c2jax.compat.transforms.editor import Editor
from c2jax.ir.graph import Node, Var
from c2jax.ir.netdefs import free_blobs
from c2jax.ops.nn.convolution import CONVOLUTIONS, FUSE_RELU, FUSE_SUM
from c2jax.ops.nn.normalization import AFFINE_CHANNELS
from c2jax.passes.affine import affine_of, folded
from c2jax.proto import NetDef, OperatorDef


def fold_normalization(
    net: NetDef, blobs: Mapping[str, np.ndarray], also_taken: Collection[str] = ()
) -> tuple[NetDef, dict[str, np.ndarray]]:
    """Fold SpatialBN and AffineChannel into Conv, given the values of `blobs`. Returns the new weights too.

    Those have new names, since other operators and other nets may need the old weights.
    """
    editor = Editor(net, [*blobs, *also_taken])
    constants = {Var(name): value for name, value in blobs.items() if not editor.is_written([Var(name)])}
    for conv, after in _pairs(editor, CONVOLUTIONS, ("SpatialBN", *AFFINE_CHANNELS)):
        if not isinstance(affine := affine_of(after, conv, constants), str):
            weights = editor.fresh(conv.inputs[1].name), editor.fresh(f"{conv.inputs[1].name}_bias")
            constants.update(zip(weights, folded(conv, [affine], constants), strict=True))
            _merge(editor, conv, after, editor.ops[conv.site.index], [conv.inputs[0], *weights])
    result = editor.net()
    read_before, read_now = set(free_blobs(net)), free_blobs(result)
    made = {name: constants[Var(name)] for name in read_now if name not in read_before}
    if net.external_input:
        unread = read_before.difference(read_now, net.external_output)
        result.external_input[:] = [*(name for name in net.external_input if name not in unread), *made]
    return result, made


def fuse_convolutions(net: NetDef) -> NetDef:
    """Conv+Relu, Conv+Sum and Conv+Sum+Relu become ConvFusion. Add counts as Sum."""
    editor = Editor(net)
    for conv, total in _pairs(editor, CONVOLUTIONS, ("Sum", "Add")):
        others = [var for var in total.inputs if var not in conv.outputs]
        if len(others) != 1 or total.arguments.get("broadcast"):
            continue
        # Caffe2's ConvFusion adds into its summand, so Caffe2 fuses only where that is not needed again.
        if others[0].name == total.outputs[0].name or not editor.is_needed(others[0], total.site.index):
            broadcast = 1 if total.op.name == "Add" else None
            fused = _changed(editor.ops[conv.site.index], "ConvFusion", fusion_type=FUSE_SUM, broadcast=broadcast)
            _merge(editor, conv, total, fused, [*conv.inputs, *others])
    for conv, relu in _pairs(editor, (*CONVOLUTIONS, "ConvFusion"), ("Relu",)):
        kind = conv.arguments.get("fusion_type", 0) | FUSE_RELU
        _merge(editor, conv, relu, _changed(editor.ops[conv.site.index], "ConvFusion", fusion_type=kind), conv.inputs)
    return editor.net()


def fuse_nnpack_relu(net: NetDef) -> NetDef:
    """A Relu after a Conv of the NNPACK engine becomes its `activation`."""
    editor = Editor(net)
    for conv, relu in _pairs(editor, CONVOLUTIONS, ("Relu",)):
        if (op := editor.ops[conv.site.index]).engine == "NNPACK":
            _merge(editor, conv, relu, _changed(op, op.type, activation="Relu"), conv.inputs, may_move_result=True)
    return editor.net()


def _pairs(editor: Editor, firsts: Collection[str], lasts: Collection[str]) -> Iterator[tuple[Node, Node]]:
    """Each convolution, with no activation yet, whose sole reader is among `lasts`. Merged ones are met again."""
    for index in list(editor.nodes):
        conv = editor.nodes[index]
        if conv.op.name not in firsts or conv.arguments.get("activation") == "Relu" or len(conv.outputs) != 1:
            continue
        readers = [editor.nodes[reader] for reader in editor.readers(conv.outputs[0])]
        sole = len(readers) == 1 and not editor.escapes(conv.outputs[0], index)
        if sole and readers[0].op.name in lasts and len(readers[0].outputs) == 1:
            yield conv, readers[0]


def _changed(op: OperatorDef, op_type: str, **arguments: int | str | None) -> OperatorDef:
    """A copy with another type and arguments. None removes one."""
    copy = deepcopy(op)
    copy.type = op_type
    del copy.arg[:]
    copy.arg.extend(argument for argument in op.arg if argument.name not in arguments)
    for name, value in arguments.items():
        if isinstance(value, str):
            copy.arg.add(name=name, s=value.encode())
        elif value is not None:
            copy.arg.add(name=name, i=value)
    return copy


def _merge(
    editor: Editor, conv: Node, after: Node, merged: OperatorDef, inputs: Sequence[Var], may_move_result: bool = False
) -> None:
    """Put `merged` where `after` stands, unless the convolution's inputs have changed by then.

    Caffe2 cannot convolve in place, so a result that would overwrite an input takes another name. For a
    value that the net leaves behind, that needs `may_move_result`, and never happens to an `external_output`.
    """
    first, last, (y,), (result,) = conv.site.index, after.site.index, conv.outputs, after.outputs
    if editor.is_written(conv.inputs, first, last):
        return
    if result.name in conv.site.inputs[: 2 if conv.op.name == "ConvFusion" else None]:
        movable = may_move_result and result.name not in editor.source.external_output
        if editor.is_exposed(result, last) or not (movable or editor.is_written([result], last)):
            return
        moved = editor.fresh(result.name) if editor.is_written([y], first) else y
        editor.redirect(result, moved)
        result = moved
    editor.put(last, merged, inputs, [result])
    editor.remove(first)
