"""From a model's nodes to ONNX nodes, one converter after another."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from jax import ShapeDtypeStruct

from c2jax.errors import BlobError, OperatorError
from c2jax.export.onnx.builder import Builder, Step, Tensor, call
from c2jax.export.onnx.converters import converter_for
from c2jax.export.subgraphs import Subgraph, as_array, is_random
from c2jax.ir.graph import STREAM, Node, Var
from c2jax.ir.shapes import infer_shapes
from c2jax.ir.table import find
from c2jax.values import Int8Tensor, Value, describe


@dataclass(frozen=True)
class Translation:
    name: str
    inputs: Sequence[Tensor]
    outputs: Mapping[str, Tensor]  # by blob
    steps: Sequence[Step]
    constants: Mapping[str, np.ndarray]


def require_converters(subgraph: Subgraph, fed: Collection[str]) -> None:
    """Refuse the operators that have no converter. This needs no example input."""
    subgraph.refuse("ONNX", _lacking(_varying(subgraph, fed)))


def translate(subgraph: Subgraph, fed: Mapping[str, np.ndarray], *, made_up: bool = False) -> Translation:
    """The subgraph as ONNX nodes. What depends on weights alone is folded here, so it needs no converter.

    Examples that are `made_up` may not suit the net, so it runs on them only where inference finds no shape.
    """
    names, nodes = subgraph.names(fed), _varying(subgraph, fed)
    read = {*(var for node in nodes for var in node.inputs if var.version != STREAM), *subgraph.outputs.values()}
    made = [*map(Var, fed), *(var for node in nodes for var in node.outputs)]
    fixed = [var for var in names if var in read.difference(made)]
    values = _shapes(subgraph, fed)
    refusals = _lacking(nodes)
    if refusals and set(subgraph.inputs) <= fed.keys():
        lost = subgraph.reached(refusals)  # these may not run, so only inferred shapes serve to find more refusals
        made = [var for var in made if var not in lost or hasattr(values[var], "shape")]
    else:
        subgraph.refuse("ONNX", refusals)
        if not made_up:
            subgraph.answers(fed)  # raises if the examples do not suit the net
    values |= subgraph.evaluate(fed, [*fixed, *(var for var in made if values[var] is None)])
    g = Builder(set(names.values()))
    tensors = {var: _tensor(g, names[var], values[var]) for var in [*made, *fixed]}
    for var in fixed:
        g.constants[names[var]] = as_array(values[var])
        tensors[var] = replace(tensors[var], value=g.constants[names[var]])
    for node in nodes:
        if node in refusals or any(v not in tensors for v in (*node.inputs, *node.outputs) if v.version != STREAM):
            continue
        try:
            _convert(g, node, tensors, read)
        except OperatorError as error:
            refusals[node] = str(error)
    subgraph.refuse("ONNX", {node: refusals[node] for node in nodes if node in refusals})
    outputs = {name: tensors[var] for name, var in subgraph.outputs.items()}
    live, steps = {y.name for y in outputs.values()}, []
    for step in reversed(g.steps):
        if not live.isdisjoint(step.outputs):
            steps.append(step)
            live.update(step.inputs)
    constants = {name: value for name, value in g.constants.items() if name in live}
    return Translation(subgraph.graph.name, [tensors[Var(name)] for name in fed], outputs, steps[::-1], constants)


def _lacking(nodes: Sequence[Node]) -> dict[Node, str]:
    lacking = [node for node in nodes if not converter_for(node.site.type)]
    return {node: "it has no ONNX form" if find(node.site.type) else "c2jax lacks it" for node in lacking}


def _varying(subgraph: Subgraph, fed: Collection[str]) -> list[Node]:
    """The nodes that cannot be computed from the weights."""
    inputs = {Var(name) for name in subgraph.free if name in fed or name not in subgraph.params}
    starts = {n for n in subgraph.nodes if is_random(n) or not find(n.site.type) or not inputs.isdisjoint(n.inputs)}
    reached = subgraph.reached(starts)
    return [node for node in subgraph.nodes if not reached.isdisjoint(node.outputs)]


def _shapes(subgraph: Subgraph, fed: Mapping[str, np.ndarray]) -> dict[Var, Value]:
    """Each value's shape and dtype, or None where the shape depends on data."""
    known = {name: x if x.dtype == object else ShapeDtypeStruct(x.shape, x.dtype) for name, x in fed.items()}
    values: dict[Var, Value] = {Var(name): x for name, x in known.items()}
    for node, inferred in zip(subgraph.nodes, infer_shapes(subgraph.net, subgraph.params | known), strict=True):
        values |= dict.fromkeys(node.outputs) | dict(zip(node.outputs[::-1], inferred.outputs[::-1], strict=False))
    return values


def _tensor(g: Builder, name: str, value: Value) -> Tensor:
    if isinstance(value, Int8Tensor):
        return replace(_tensor(g, name, value.data), scale=value.scale, zero_point=value.zero_point)
    if not hasattr(value, "dtype"):
        raise BlobError(f"Blob {name!r} is a {describe(value)}, which ONNX cannot hold. Ask for other blobs.")
    return Tensor(g, name, np.dtype(value.dtype), tuple(value.shape))


def _convert(g: Builder, node: Node, tensors: Mapping[Var, Tensor], read: Collection[Var]) -> None:
    """Add a node's steps, and give their results the names and dtypes of its blobs."""
    inputs, outputs = ([tensors[v] for v in each if v.version != STREAM] for each in (node.inputs, node.outputs))
    g.stem, start = outputs[0].name, len(g.steps)
    convert = converter_for(node.site.type)
    assert convert
    results = call(convert, g, inputs, {**node.arguments, "outputs": outputs})
    if lost := [var.name for var in node.outputs[len(results) :] if var in read]:
        raise OperatorError(f"its output {lost[0]!r} has no ONNX form")
    renamed: dict[str, str] = {}
    for blob, result in zip(outputs, results, strict=False):
        result = g.cast(result, blob.dtype)
        if result.name in renamed or not any(result.name in step.outputs for step in g.steps[start:]):
            result = g("Identity", result)
        renamed[result.name] = blob.name
    for index, step in enumerate(g.steps[start:], start):
        reads, writes = (tuple(renamed.get(name, name) for name in each) for each in (step.inputs, step.outputs))
        g.steps[index] = replace(step, inputs=reads, outputs=writes)
