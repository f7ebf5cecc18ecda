"""What tracing one node tells, short of compiling it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import jax
from jax.extend.core import JaxprEqn

from c2jax.backends import xla
from c2jax.backends.cpu.barriers import PRODUCTS
from c2jax.backends.cpu.primitive import native_p
from c2jax.errors import Error
from c2jax.ir.graph import Node, Var
from c2jax.ir.interpret import apply
from c2jax.ir.shapes import abstract
from c2jax.kernels.names import equations, kernels_of
from c2jax.kernels.target import on_cpu
from c2jax.values import Value, is_traced, outermost


def kernel_of(node: Node, types: Mapping[Var, Value]) -> str:
    """The kernels that it is traced through, and then the library that runs them. "?" if it cannot be traced."""
    if (found := _trace(node, types)) is None:
        return "?"
    multiplies = any(equation.primitive.name in PRODUCTS for equation in found)
    library = "oneDNN" if multiplies and on_cpu() and xla.has_onednn() else "XLA"
    if not multiplies and any(equation.primitive is native_p for equation in found):
        library = "C++"
    return ", ".join([*dict.fromkeys(name for equation in found for name in kernels_of(equation)), library])


def inner_types(node: Node, types: Mapping[Var, Value]) -> dict[str, dict[Var, Value]]:
    """The types in each of its subgraphs. Only the operator knows what it feeds those, so their nodes are watched."""
    seen: dict[str, dict[Var, Value]] = {name: {} for name in node.subgraphs}

    def watch(into: dict[Var, Value], inner: Node, _: Node, *inputs: Value, count: Any = None) -> Sequence[Value]:
        outputs = inner.op.call(inner, *inputs, count=count)
        values = dict(zip((*inner.inputs, *inner.outputs), (*inputs, *outputs), strict=True))
        into.update(abstract(values, keep=[var for var, x in values.items() if not is_traced(x)]))
        return outputs

    def watched(name: str, inner: Node) -> Node:
        operator: Any = copy(inner.op)
        operator.call = partial(watch, seen[name], inner)
        return replace(inner, op=operator)

    graphs = {name: replace(g, nodes=tuple(watched(name, n) for n in g.nodes)) for name, g in node.subgraphs.items()}
    _trace(replace(node, subgraphs=graphs), types)
    return seen


def _trace(node: Node, types: Mapping[Var, Value]) -> list[JaxprEqn] | None:
    inputs = [types.get(var) for var in node.inputs]
    if any(x is None and (var.version or not node.may_lack(var)) for var, x in zip(node.inputs, inputs, strict=True)):
        return None

    def call(traced: dict[int, Value]) -> None:
        apply(node, [traced.get(i, x) for i, x in enumerate(inputs)])

    with suppress(Error, TypeError), outermost():  # inference reports why
        traced = {i: x for i, x in enumerate(inputs) if i not in node.traits.static}
        return list(equations(jax.make_jaxpr(call)(traced).jaxpr))
    return None
