"""The interpreter for symbolic sizes, under `jax.export`.

A shape that a net computes from those, as in Shape, Gather, Concat, Reshape, is traced, so no operator could read it.
Beside each such tensor this keeps its elements as expressions, and hands those to the inputs that decide a shape.
"""

import operator
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any

import jax
import numpy as np
from jax.core import max_dim

from c2jax.errors import OperatorError
from c2jax.ir.analysis import known_while_tracing
from c2jax.ir.graph import Node, Var
from c2jax.ir.interpret import Call, apply
from c2jax.kernels.symbolic import is_symbolic
from c2jax.ops.checks import require_at_least
from c2jax.values import Value, is_traced

_FIRST_CODE = 2**30  # beyond any size, and within int32
_ARITHMETIC = {"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "Div": operator.floordiv}


@dataclass(frozen=True)
class Sizes:
    """As much of an integer tensor as a `static` input is asked for."""

    elements: np.ndarray  # of integers and expressions
    dtype: np.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.elements.shape

    @property
    def ndim(self) -> int:
        return self.elements.ndim

    def ravel(self) -> "Sizes":
        return replace(self, elements=self.elements.ravel())

    def tolist(self) -> Any:
        return self.elements.tolist()


def has_symbolic_shape(values: Any) -> bool:
    return any(is_symbolic(*x.shape) for x in jax.tree.leaves(values) if isinstance(x, jax.core.Tracer))


def interpret_with_sizes(nodes: Sequence[Node], given: Mapping[Var, Value], call: Call) -> dict[Var, Value]:
    """`interpret`, for values with symbolic shapes."""
    env, early, sizes = dict(given), known_while_tracing(nodes)[0], dict[Var, Sizes]()
    for node in nodes:
        static = () if node.subgraphs else node.traits.static
        inputs = [sizes[var] if i in static and var in sizes else env[var] for i, var in enumerate(node.inputs)]
        is_open = has_symbolic_shape(inputs) or any(isinstance(x, Sizes) for x in inputs)
        with jax.ensure_compile_time_eval() if node in early and not is_open else nullcontext():
            env.update(zip(node.outputs, _apply(node, inputs, call), strict=True))
        if node in early and is_traced([env[var] for var in node.inputs]):
            found = _expressions(node, [sizes.get(var, env[var]) for var in node.inputs])
            for var, elements in zip(node.outputs, found, strict=False):
                if elements is not None and is_traced(env[var]) and env[var].dtype.kind == "i":
                    sizes[var] = Sizes(np.array(elements, object), env[var].dtype)
    return env


def _apply(node: Node, inputs: Sequence[Value], call: Call) -> Sequence[Value]:
    """A convolution leaves `max(h - 2, 0)` rows, of which JAX will take no maximum until it knows that there is one.

    It is told so only then, since its reasoning takes time that grows exponentially with the nesting of `max`.
    """
    try:
        return apply(node, inputs, call)
    except OperatorError as error:
        if not isinstance(error.__cause__, jax.errors.InconclusiveDimensionOperation):
            raise
    return apply(node, jax.tree.map(partial(_not_empty, node), inputs), call)


def _not_empty(node: Node, x: Value) -> Value:
    if not has_symbolic_shape(x):
        return x
    missing = [max_dim(n, 1) - n if is_symbolic(n) else 0 for n in x.shape]
    for n in compress(x.shape, missing):
        require_at_least(n, 1, "{}: its input is empty at this size", node.site.describe())
    return jax.lax.pad(x, np.zeros((), x.dtype), [(0, n, 0) for n in missing]) if any(missing) else x


def _expressions(node: Node, inputs: Sequence[Value]) -> Sequence[Any]:
    """The elements of a node's outputs, as far as they can be told."""
    name, x = node.op.name, inputs[0]
    if name == "Shape":
        return [[x.shape[axis] for axis in node.arguments["axes"]] or list(x.shape)]
    if name == "Size":
        return [np.prod(np.array(x.shape, object))]
    if is_traced(inputs):
        return [None, list(x.shape)] if name == "Reshape" else []
    elements = [np.array(each.tolist(), object) for each in inputs]
    if name in _ARITHMETIC:
        return [_ARITHMETIC[name](*elements)]
    if name == "Cast":
        return elements
    with suppress(OperatorError):  # such as a symbolic index
        return _moved(node, inputs) if node.traits.strings else []
    return []


def _moved(node: Node, inputs: Sequence[Value]) -> list[Any]:
    """An operator that only moves elements gets a code for each expression."""
    expressions: list[Any] = []

    def encode(size: Any) -> Any:
        if not is_symbolic(size):
            return size
        expressions.append(size)
        return _FIRST_CODE + len(expressions) - 1

    def decode(code: Any) -> Any:
        return expressions[code - _FIRST_CODE] if code >= _FIRST_CODE else code

    encoded = [np.vectorize(encode, [x.dtype])(x.elements) if isinstance(x, Sizes) else x for x in inputs]
    with jax.ensure_compile_time_eval(), jax.enable_x64(True):
        return [np.vectorize(decode, [object])(np.asarray(y)) for y in apply(node, encoded)]
