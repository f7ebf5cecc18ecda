"""The shapes that a picture shows: what inference tells from the weights, and from the inputs or a guess at them.

An unknown size is traced as a large prime, which is then recognized in every size that it is a factor of.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count

import numpy as np
from jax import ShapeDtypeStruct

from c2jax import limits
from c2jax.ir.analysis import reached
from c2jax.ir.graph import Node, Var
from c2jax.ir.input_shapes import assume_shapes
from c2jax.ir.link import link
from c2jax.ir.netdefs import free_blobs
from c2jax.ir.roles import weights
from c2jax.ir.shapes import Types, infer
from c2jax.proto import NetDef
from c2jax.values import Int8Tensor, Value, describe, is_float

_BATCH, _IDS = 1000, 2000  # where their primes start: beyond an image's side, and within the limit on bytes


@dataclass(frozen=True)
class Shapes:
    """As text, such as "[N,16,8,8]". What cannot be told is left out."""

    read: Mapping[str, str] = field(default_factory=dict)  # of the inputs and parameters
    written: Mapping[int, str] = field(default_factory=dict)  # of each operator's first output
    assumed: tuple[str, ...] = ()  # the inputs whose shapes are guesses


def initialized(init_net: NetDef) -> dict[str, Value]:
    """The types of the blobs that an init net fills."""
    graph = link(init_net, strict=False)
    types = infer(graph.nodes, {}).of
    return {name: types[var] for name, var in graph.final.items() if types.get(var) is not None}


@limits.enforced()
def shapes_of(net: NetDef, known: Mapping[str, Value]) -> Shapes:
    """`known` has the values or types of the weights, and of any inputs."""
    no_inputs = weights(net).union(known)
    assumed = assume_shapes(net, [name for name in free_blobs(net) if name not in no_inputs], known, {})
    nodes, taken = link(net, strict=False).nodes, {n for x in known.values() for n in getattr(x, "shape", ())}
    batch, ids = (_unused_prime(start, taken) for start in (_BATCH, _IDS))
    batched = {name: x.update(shape=(batch, *x.shape[1:])) for name, x in assumed.items()}
    types = _infer(nodes, {**known, **batched}, batch, ids)
    if types.errors and batched and not (alone := _infer(nodes, {**known, **assumed}, batch, ids)).errors:
        types = alone  # the net has its batch size written in

    def text(var: Var) -> str:
        return _text(types.of.get(var), {batch: "N", ids: "?"})

    read = {name: text(Var(name)) for name in [*known, *assumed]}
    written = {index: text(_first_output(node)) for index, node in enumerate(nodes) if node.site.outputs}
    return Shapes(read, written, tuple(assumed))


def _infer(nodes: tuple[Node, ...], known: Mapping[str, Value], batch: int, ids: int) -> Types:
    types = Types({Var(name): value for name, value in known.items()}, {})
    # A host operator may change the number of rows, as from images to boxes.
    recounted = reached(nodes, [var for node in nodes if node.host for var in node.outputs])
    for node in nodes:
        rows = batch if recounted.isdisjoint(node.inputs) else ids
        given = {var: x for var in node.inputs if (x := types.of.get(var)) is not None}
        found = infer([node], _implied(node, given, rows, ids) | given)
        types.of.update({var: found.of.get(var) for var in node.outputs})
        types.errors.update(found.errors)
    return types


def _implied(node: Node, given: Mapping[Var, Value], batch: int, ids: int) -> dict[Var, Value]:
    """Inputs that stand for any others in a layer whose weights decide its output, as an FC's or a lookup's do."""
    if node.op.name == "FC" and len(node.inputs) > 1 and node.arguments["axis"] == node.arguments["axis_w"] == 1:
        w: Value = given.get(node.inputs[1])
        return {node.inputs[0]: ShapeDtypeStruct((batch, math.prod(w.shape[1:])), w.dtype)} if is_float(w) else {}
    if node.op.name.startswith("SparseLengths") and node.op.signature:
        per_row = {"lengths": (batch, np.int32), "indices": (ids, np.int32), "weights": (ids, np.float32)}
        named = zip(node.inputs, (each.name for each in node.op.signature.parameters(len(node.inputs))), strict=True)
        return {var: ShapeDtypeStruct(per_row[name][:1], per_row[name][1]) for var, name in named if name in per_row}
    return {}


def _first_output(node: Node) -> Var:
    """An operator may also write blobs that it does not list, and those come first."""
    return next(var for var in reversed(node.outputs) if var.name == node.site.outputs[0])


def _unused_prime(start: int, sizes: set[int]) -> int:
    primes = (n for n in count(start) if all(n % factor for factor in range(2, n)))
    return next(prime for prime in primes if all(size % prime for size in sizes if size))


def _text(value: Value, unknown: Mapping[int, str]) -> str:
    value = value.data if isinstance(value, Int8Tensor) else value
    if not hasattr(value, "shape"):
        return ""
    dtype = describe(value).partition("[")[0].removeprefix("float32")
    return f"{dtype}[{','.join(_size(n, unknown) for n in value.shape)}]"


def _size(size: int, unknown: Mapping[int, str]) -> str:
    for prime, letter in unknown.items():
        if size and size % prime == 0:
            return letter if size == prime or letter == "?" else f"{size // prime}{letter}"
    return str(size)
