"""Shapes and dtypes without running a net: each operator is traced by `jax.eval_shape`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import jax
import numpy as np
from jax import ShapeDtypeStruct

from c2jax.errors import Error, OperatorError
from c2jax.proto import NetDef
from c2jax.runtime.graph import Linker, rule_for
from c2jax.runtime.interpret import apply
from c2jax.runtime.node import STREAM, Node, Site, Var
from c2jax.values import Value, is_traced, on_host, outermost

_MOST_COMPUTED = 16  # elements: enough to follow the arithmetic between a Shape and a Reshape
_ANY_STREAM = ShapeDtypeStruct((2,), np.uint32)

# What the shape of its first input tells of a host operator's outputs.
_HOST_OUTPUTS: dict[str, Callable[[ShapeDtypeStruct], list[ShapeDtypeStruct | None]]] = {
    "Unique": lambda x: [x if x.size <= 1 else None, ShapeDtypeStruct(x.shape, np.int32)],
}


@dataclass(frozen=True)
class Inferred:
    """What one operator writes: for each output its value, or else a `ShapeDtypeStruct`, or else None."""

    site: Site
    outputs: tuple[Value | ShapeDtypeStruct | None, ...]
    error: str | None = None  # set if the operator refuses its arguments or its inputs


def infer_shapes(net: NetDef, known: Mapping[str, Value | ShapeDtypeStruct | None]) -> Iterator[Inferred]:
    """The outputs of each operator in turn, from the values or the shapes of the blobs that the net reads.

    It goes on past an operator that fails, that c2jax lacks, or whose shapes depend on data. The outputs
    of that one are unknown, as is all that follows from them. Host operators are never called, so no
    file is touched, and nothing large is computed.
    """
    linker, env = Linker(net), {Var(name): value for name, value in known.items()}
    for index, op in enumerate(net.op):
        site, error = Site(net.name, index, op.type, tuple(op.input), tuple(op.output)), None
        try:
            if rule := rule_for(op.type):
                linker.nodes.append(node := rule(linker, site, op))
                inputs = [_ANY_STREAM if var.version == STREAM else env.get(var) for var in node.inputs]
                with outermost():
                    env.update(zip(node.outputs, _evaluate(node, inputs), strict=True))
        except Error as failure:
            error = str(failure)
        if error or not rule:
            for name in op.output:
                linker.write(name)
        yield Inferred(site, tuple(env.get(linker.read(name)) for name in op.output), error)


def _evaluate(node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
    if node.literal:
        return apply(node, inputs)
    strings = any(map(on_host, inputs))
    valued = range(len(inputs)) if strings else node.static
    unknown = [var for var, x in zip(node.inputs, inputs, strict=True) if x is None]
    blocked = any(var.version or not node.may_lack(var) for var in unknown)
    if node.site.type in _HOST_OUTPUTS and not (blocked or strings):
        return _HOST_OUTPUTS[node.site.type](ShapeDtypeStruct(inputs[0].shape, inputs[0].dtype))[: len(node.outputs)]
    if node.host or blocked or not all(_has_value(inputs[i]) for i in valued):
        return [None] * len(node.outputs)
    if strings:
        with jax.ensure_compile_time_eval():
            return apply(node, inputs)
    outputs = _trace(node, inputs)
    small = all(np.size(x) <= _MOST_COMPUTED for x in jax.tree.leaves([inputs, outputs]))
    return apply(node, inputs) if small and _has_value(inputs) else outputs


def _trace(node: Node, inputs: Sequence[Value]) -> list[Value]:
    """Outputs that tracing alone decides, such as Shape's, keep their values."""
    constants: dict[int, Value] = {}

    def call(traced: dict[int, Value]) -> dict[int, Value]:
        outputs = dict(enumerate(apply(node, [traced.get(i, x) for i, x in enumerate(inputs)])))
        constants.update({i: y for i, y in outputs.items() if not is_traced(y)})
        return {i: y for i, y in outputs.items() if i not in constants}

    try:
        found = jax.eval_shape(call, {i: x for i, x in enumerate(inputs) if i not in node.static}) | constants
    except TypeError as error:  # a dtype that JAX lacks
        raise OperatorError(f"{node.site.describe()}: {error}") from error
    return [found[i] for i in range(len(node.outputs))]


def _has_value(tree: Value) -> bool:
    return not any(isinstance(leaf, ShapeDtypeStruct) for leaf in jax.tree.leaves(tree))
