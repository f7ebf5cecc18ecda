"""Sizes that stay open while a function is traced, so that one trace serves many shapes.

A `Size` has an actual value, and records what is done with it. Arithmetic is repeated later for other values. Each
comparison becomes a guard, and the trace holds wherever all guards come out as they did. Nothing else can see the
value: `len`, `range` and `int` raise a TypeError, and then the function is traced for each shape.

JAX takes it for a symbolic dimension. Those of `jax.export` have no value, so they cannot say whether a window fits.
"""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import jax
import numpy as np
from jax._src import core, dtypes
from jax.extend.core import Primitive

_tracing: ContextVar[Scope | None] = ContextVar("scope", default=None)

# The functions of JAX that look shapes up in jaxlib's tables. In jaxlib 0.10, those compare keys of unequal hashes.
_LOOKUPS = {
    "ShapedArray.__new__",
    "ShapedArray.to_tangent_aval",
    "ShapedArray.to_ct_aval",
    "DynamicJaxprTrace.default_process_primitive",
}


class Scope:
    """The open sizes of one trace, and all that was computed from them."""

    def __init__(self, values: Sequence[int]) -> None:
        self.sizes = [Size(self, slot, value) for slot, value in enumerate(values)]
        self._steps: list[tuple[Callable[..., Any], tuple[Any, ...], bool | None]] = []
        self._known: dict[Hashable, Any] = {}

    @contextmanager
    def tracing(self) -> Iterator[None]:
        token = _tracing.set(self)
        try:
            yield
        finally:
            _tracing.reset(token)

    def apply(self, function: Callable[..., Any], *operands: Any) -> Any:
        """A number that follows from others, or the outcome of a comparison."""
        key = function, *((type(x), x.slot if isinstance(x, Number) else x) for x in operands)
        if key not in self._known:
            value = function(*(x.value if isinstance(x, Number) else x for x in operands))
            slot, is_guard = len(self.sizes) + len(self._steps), isinstance(value, bool)
            self._steps.append((function, operands, value if is_guard else None))
            self._known[key] = value if is_guard else (Size if isinstance(value, int) else Real)(self, slot, value)
        return self._known[key]

    def evaluate(self, sizes: Sequence[int]) -> list[Any] | None:
        """The value in each slot for other sizes, or None if a guard fails."""
        values = list(sizes)
        try:
            for function, operands, outcome in self._steps:
                values.append(function(*[values[x.slot] if isinstance(x, Number) else x for x in operands]))
                if outcome is not None and values[-1] is not outcome:
                    return None
        except ArithmeticError:
            return None
        return values


def _binary(function: Callable[[Any, Any], Any], neutral: int | None = None, reflected: bool = False) -> Any:
    def method(self: Number, other: Any) -> Any:
        other = other.item() if isinstance(other, np.integer) else other
        if not (other.scope is self.scope if isinstance(other, Number) else isinstance(other, int | float)):
            return NotImplemented
        if type(other) is int and other == neutral:
            return self
        return self.scope.apply(function, *((other, self) if reflected else (self, other)))

    return method


def _unary(function: Callable[[Any], Any]) -> Any:
    return lambda self: self.scope.apply(function, self)


class Number:
    """An open size, or something computed from such."""

    __slots__ = ("scope", "slot", "value")
    __array_ufunc__ = None

    def __init__(self, scope: Scope, slot: int, value: Any) -> None:
        self.scope, self.slot, self.value = scope, slot, value

    __add__ = __radd__ = _binary(operator.add, 0)
    __mul__ = __rmul__ = _binary(operator.mul, 1)
    __sub__, __rsub__ = _binary(operator.sub, 0), _binary(operator.sub, reflected=True)
    __truediv__, __rtruediv__ = _binary(operator.truediv), _binary(operator.truediv, reflected=True)
    __lt__, __le__, __gt__, __ge__ = map(_binary, (operator.lt, operator.le, operator.gt, operator.ge))
    __neg__, __abs__, __ceil__, __floor__ = _unary(operator.neg), _unary(abs), _unary(math.ceil), _unary(math.floor)
    __bool__, _equals = _unary(bool), _binary(operator.eq)

    def __eq__(self, other: object) -> Any:
        """Outside its trace, it equals only itself. JAX's caches keep it, and may compare keys of unequal hashes.

        Within the trace, such a comparison would become a guard by chance, or find an open size for a plain one.
        """
        if self is other or self.scope is not _tracing.get():
            return self is other
        if sys._getframe(1).f_code.co_qualname in _LOOKUPS and hash(self) != hash(other):
            return False
        return self._equals(other)

    def __hash__(self) -> int:
        """Unlike that of the plain number, so that JAX's caches keep traces apart.

        A set or a dict thus misses without a guard. Code that must follow a size compares it with `==`.
        """
        return hash((id(self.scope), self.value))

    def __jax_array__(self) -> jax.Array:
        return number_p.bind(number=self)

    def __repr__(self) -> str:
        return f"~{self.value}"


class Real(Number):
    __slots__ = ()


class Size(Number):
    __slots__ = ()

    __floordiv__, __rfloordiv__ = _binary(operator.floordiv, 1), _binary(operator.floordiv, reflected=True)
    __mod__, __rmod__ = _binary(operator.mod), _binary(operator.mod, reflected=True)
    # What JAX asks of a symbolic dimension.
    max = rmax = _binary(core.max_dim)
    min = rmin = _binary(core.min_dim)
    dimension_as_value = Number.__jax_array__

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self


def has_numbers(value: Any) -> bool:
    """Whether a primitive's parameter has open ones."""
    if isinstance(value, tuple | list | partial):
        return any(map(has_numbers, value.args if isinstance(value, partial) else value))
    return isinstance(value, Number)


def filled_in(value: Any, values: Sequence[Any]) -> Any:
    """A parameter, with each open number replaced by the value in its slot."""
    if isinstance(value, Number):
        return values[value.slot]
    if type(value) in (tuple, list):
        return tuple([part if type(part) is int else filled_in(part, values) for part in value])
    if isinstance(value, partial):
        return partial(value.func, *filled_in(value.args, values), **value.keywords)
    return value


def _type_of(number: Number) -> jax.core.ShapedArray:
    return jax.typeof(number.value)


number_p = Primitive("c2jax_number")
number_p.def_abstract_eval(lambda *, number: _type_of(number))

# JAX is to take these for Python's own numbers. It has no public way to be told so.
for _kind, _like in (Size, int), (Real, float):
    core.pytype_aval_mappings[_kind] = _type_of
    dtypes.register_weak_scalar_type(_kind)
    dtypes.register_canonicalize_value_handler(_kind, None)
    dtypes.python_scalar_types.add(_kind)
    dtypes.python_scalar_types_to_dtypes[_kind] = dtypes.python_scalar_types_to_dtypes[_like]
