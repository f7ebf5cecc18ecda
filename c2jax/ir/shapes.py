"""Shapes and dtypes without running a net: each operator is traced by `jax.eval_shape`.

A variable's entry is its value, or else a `ShapeDtypeStruct`, or else None. Inference goes on past an operator that
fails, that c2jax lacks, or whose shapes depend on data. The outputs of that one are unknown, as is all that follows
from them. Host operators are never called, so no file is touched, and nothing large is computed.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from jax import ShapeDtypeStruct

from c2jax.errors import Error, OperatorError
from c2jax.ir.graph import STREAM, Node, Site, Var
from c2jax.ir.interpret import apply
from c2jax.ir.link import MALFORMED, UNKNOWN, Linker
from c2jax.proto import NetDef
from c2jax.values import Value, is_traced, on_host, outermost

_MOST_COMPUTED = 16  # elements: enough to follow the arithmetic between a Shape and a Reshape
_ANY_STREAM = ShapeDtypeStruct((2,), np.uint32)

# What the shape of its first input tells of a host operator's outputs.
_HOST_OUTPUTS: dict[str, Callable[[ShapeDtypeStruct], list[ShapeDtypeStruct | None]]] = {
    "Unique": lambda x: [x if x.size <= 1 else None, ShapeDtypeStruct(x.shape, np.int32)],
}


class Types(NamedTuple):
    of: dict[Var, Value]
    errors: dict[Node, Error]  # of the nodes that refuse their arguments or their inputs


def infer(nodes: Iterable[Node], known: Mapping[Var, Value]) -> Types:
    """What can be told of every variable. Those that are known already stay as they are."""
    types = Types(dict(known), {})
    for node in nodes:
        _infer_node(node, types)
    return types


def abstract(values: Mapping[Var, Value], keep: Iterable[Var] = ()) -> dict[Var, Value]:
    """The shapes and dtypes of arrays. Those in `keep`, which decide shapes, keep their values."""

    def erase(x: Value) -> Value:
        return ShapeDtypeStruct(x.shape, x.dtype) if hasattr(x, "dtype") and not on_host(x) else x

    return {var: jax.tree.map(erase, x) for var, x in values.items()} | {v: values[v] for v in keep if v in values}


@dataclass(frozen=True)
class Inferred:
    """What one operator writes."""

    site: Site
    outputs: tuple[Value | ShapeDtypeStruct | None, ...]
    error: str | None = None


def infer_shapes(net: NetDef, known: Mapping[str, Value | ShapeDtypeStruct | None]) -> Iterator[Inferred]:
    """The outputs of each operator in turn, from the values or the shapes of the blobs that the net reads."""
    linker, types = Linker(net, (), strict=False), Types({Var(name): value for name, value in known.items()}, {})
    for node in map(linker.add, range(len(net.op))):
        _infer_node(node, types)
        error = str(types.errors[node]) if node in types.errors else None
        yield Inferred(node.site, tuple(map(types.of.get, linker.read(node.site.outputs))), error)


def _infer_node(node: Node, types: Types) -> None:
    inputs = [types.of.get(var, _ANY_STREAM if var.version == STREAM else None) for var in node.inputs]
    try:
        with outermost():
            for var, value in zip(node.outputs, _evaluate(node, inputs), strict=True):
                types.of.setdefault(var, value)
    except Error as error:
        types.errors[node] = error


def _evaluate(node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
    if node.op is MALFORMED:
        raise OperatorError(node.arguments["error"])
    if node.traits.literal:
        return apply(node, inputs)
    strings = any(map(on_host, inputs))
    valued = range(len(inputs)) if strings else node.traits.static
    unknown = [var for var, x in zip(node.inputs, inputs, strict=True) if x is None]
    blocked = node.op is UNKNOWN or any(var.version or not node.may_lack(var) for var in unknown)
    if node.op.name in _HOST_OUTPUTS and not (blocked or strings):
        return _HOST_OUTPUTS[node.op.name](ShapeDtypeStruct(inputs[0].shape, inputs[0].dtype))[: len(node.outputs)]
    if node.traits.host or blocked or not all(_has_value(inputs[i]) for i in valued):
        return [None] * len(node.outputs)
    if strings:
        with jax.ensure_compile_time_eval():
            return apply(node, inputs)
    outputs = _trace(node, inputs)
    small = _has_value(inputs) and all(np.size(x) <= _MOST_COMPUTED for x in jax.tree.leaves([inputs, outputs]))
    return apply(node, inputs) if small and not node.subgraphs else outputs  # a loop may take long


def _trace(node: Node, inputs: Sequence[Value]) -> list[Value]:
    """Outputs that tracing alone decides, such as Shape's, keep their values."""
    constants: dict[int, Value] = {}

    def call(traced: dict[int, Value]) -> dict[int, Value]:
        outputs = dict(enumerate(apply(node, [traced.get(i, x) for i, x in enumerate(inputs)])))
        constants.update({i: y for i, y in outputs.items() if not is_traced(y)})
        return {i: y for i, y in outputs.items() if i not in constants}

    try:
        found = jax.eval_shape(call, {i: x for i, x in enumerate(inputs) if i not in node.traits.static}) | constants
    except TypeError as error:  # a dtype that JAX lacks
        raise OperatorError(f"{node.site.describe()}: {error}") from error
    return [found[i] for i in range(len(node.outputs))]


def _has_value(tree: Value) -> bool:
    return not any(isinstance(leaf, ShapeDtypeStruct) for leaf in jax.tree.leaves(tree))
