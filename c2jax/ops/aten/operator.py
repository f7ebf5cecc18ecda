"""How a function with PyTorch's parameter names becomes the operator `ATen::name`.

A net's arguments go by name, and its inputs fill the remaining parameters in order. So one function serves
every overload: `add` takes `other` as a second input or as an argument. A parameter that is annotated
with anything but `Array` gets Python numbers and lists, also when it comes as an input.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from c2jax.errors import OperatorError, listing
from c2jax.ir.graph import Node, Site
from c2jax.ir.link import Linker
from c2jax.ir.signature import argument_value
from c2jax.ir.table import OPERATORS, Operator, register
from c2jax.ir.traits import Traits
from c2jax.ops.checks import require
from c2jax.ops.registry import F
from c2jax.ops.sizes import require_room_for
from c2jax.proto import OperatorDef
from c2jax.values import Value

TYPE = "ATen"

# Arguments that choose the operator, an engine, or how PyTorch would have stored a gradient.
_INERT = {"operator", "overload_name", "type"}
_INERT |= {"cudnn_enable", "cudnn_enabled", "scale_grad_by_freq", "sparse", "sparse_grad"}
_STATISTICS = ("running_mean", "running_var")


class _Family(Operator):
    def variant(self, op: OperatorDef) -> str | None:
        return next((argument.s.decode(errors="replace") for argument in op.arg if argument.name == "operator"), None)

    def link(self, linker: Linker, site: Site, op: OperatorDef) -> Node:
        raise OperatorError("it needs the argument 'operator'")


class ATen(Operator):
    def __init__(self, name: str, function: Callable[..., Any], host: bool, training: str) -> None:
        self.name, self.short_name, self.function = f"{TYPE}::{name}", name, function
        self.declared, self.training = Traits(host=host), training

    def link(self, linker: Linker, site: Site, op: OperatorDef) -> Node:
        name, known = self.short_name, inspect.signature(self.function).parameters
        arguments = {argument.name: argument_value(argument) for argument in op.arg if argument.name not in _INERT}
        if stray := arguments.keys() - known.keys():  # unlike Caffe2's own, they choose the overload
            raise OperatorError(f"{name} does not take {listing(sorted(stray))}, only {listing(known)}")
        open_ = self._open_parameters(arguments)
        unfilled = [p.name for p in open_[len(op.input) :] if p.default is p.empty]
        require(not unfilled, "{} needs {}, as inputs or as arguments", name, listing(unfilled))
        require(_is_variadic(open_) or len(op.input) <= len(open_), "{} takes at most {} inputs here", name, len(open_))
        trains = self.training and arguments.get(self.training, True)  # a flag that is an input may be set
        updated = [blob for p, blob in zip(open_, op.input, strict=False) if trains and p.name in _STATISTICS]
        return Node(self, site, linker.read(op.input), linker.write([*op.output, *updated]), arguments)

    def traits(self, node: Node) -> Traits:
        filled = self._open_parameters(node.arguments)[: len(node.inputs)]
        static = tuple(i for i, p in enumerate(filled) if p.annotation not in (Array, Array | None))
        return Traits(static=static, host=self.declared.host)

    def call(self, node: Node, *inputs: Value, count: Any = None) -> Sequence[Value]:
        require_room_for(node, inputs)
        open_, named = self._open_parameters(node.arguments), len(node.site.outputs)
        values = [np.asarray(x).tolist() if i in node.traits.static else jnp.asarray(x) for i, x in enumerate(inputs)]
        by_name = {} if _is_variadic(open_) else {p.name: x for p, x in zip(open_, values, strict=False)}
        result = self.function(*values if _is_variadic(open_) else (), **by_name, **node.arguments)
        results = result if isinstance(result, tuple) else (result,)
        results, statistics = (results[:1], results[1:]) if self.training else (results, ())
        require(len(results) >= named, "it has {} outputs, but the net names more", len(results))
        # Where JAX makes float64 of integers, PyTorch makes float32.
        doubles = self.short_name == "_cast_Double" or any(x.dtype == np.float64 for x in inputs)
        written = [*results[:named], *statistics][: len(node.outputs)]
        return [y if doubles or y.dtype != np.float64 else y.astype(np.float32) for y in written]

    def _open_parameters(self, arguments: Mapping[str, Any]) -> list[inspect.Parameter]:
        """Those that the inputs fill."""
        parameters = inspect.signature(self.function).parameters.values()
        return [p for p in parameters if p.name not in arguments and p.kind is not p.KEYWORD_ONLY]


def _is_variadic(parameters: Sequence[inspect.Parameter]) -> bool:
    return bool(parameters) and parameters[-1].kind is inspect.Parameter.VAR_POSITIONAL


def aten(*names: str, host: bool = False, training: str = "") -> Callable[[F], F]:
    """Enter a function under these names, or else under its own.

    With `host`, the shape of its result depends on data. Under the flag that `training` names, it updates its
    running statistics, and returns their new values last.
    """

    def decorate(function: F) -> F:
        for name in names or [function.__name__]:
            register(ATen(name, function, host, training))
        return function

    return decorate


def aten_operators() -> dict[str, ATen]:
    """By PyTorch's names."""
    return {operator.short_name: operator for operator in OPERATORS.values() if isinstance(operator, ATen)}


register(_Family(TYPE))
