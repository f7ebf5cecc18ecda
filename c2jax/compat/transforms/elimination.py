"""Drop the operators that are not needed, or that repeat another."""

from copy import deepcopy

from c2jax.compat.transforms.editor import Editor
from c2jax.ir.graph import Node, Var
from c2jax.proto import NetDef


def eliminate_dead_code(net: NetDef) -> NetDef:
    """Drop the operators that no `external_output` needs. In a net that declares none, any blob may be wanted."""
    editor = Editor(net)
    for index in reversed(list(editor.nodes) if net.external_output else []):
        node = editor.nodes[index]
        if node.outputs and not node.host and not any(editor.is_needed(var, index) for var in node.outputs):
            editor.remove(index)
    return editor.net()


def eliminate_common_subexpressions(net: NetDef) -> NetDef:
    """Drop each operator that repeats an earlier one, whose outputs then serve its readers."""
    editor = Editor(net)
    latest: dict[tuple[bytes, tuple[Var, ...], int], Node] = {}
    for index in list(editor.nodes):
        node, work = editor.nodes[index], deepcopy(editor.ops[index])
        if node.traits.random or node.host or not node.outputs:
            continue
        work.ClearField("name")
        work.ClearField("output")
        key = work.SerializeToString(deterministic=True), node.inputs, len(node.outputs)
        if key not in latest or not _reuse(editor, latest[key], node):
            latest[key] = node
    return editor.net()


def _reuse(editor: Editor, earlier: Node, repeat: Node) -> bool:
    readers = [editor.readers(var) for var in repeat.outputs]
    if not all(readers) or any(editor.escapes(var, repeat.site.index) for var in repeat.outputs):
        return False
    if editor.is_written(earlier.outputs, earlier.site.index, max(map(max, readers)) + 1):
        return False
    for old, new in zip(repeat.outputs, earlier.outputs, strict=True):
        editor.redirect(old, new)
    editor.remove(repeat.site.index)
    return True
