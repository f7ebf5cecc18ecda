"""The table of operators, and the decorator that fills it."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, TypeAlias, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np

from c2jax.errors import OperatorError, near
from c2jax.ops.checks import narrowed
from c2jax.ops.opaque import without_derivative
from c2jax.ops.signature import REQUIRED, Parameter, Signature
from c2jax.values import Value, as_broadcast, describe, is_strings, is_wide, on_host, release

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
Trait: TypeAlias = T | Callable[[Mapping[str, Any]], T]
"""A fact about an operator, or a function that derives it from the operator's arguments and "num_inputs"."""

_KINDS: dict[str, Any] = {"float": jnp.floating, "integer": jnp.integer, "bool": jnp.bool_}
_BLANK = np.array([b""], object)  # it sorts first, so padding with zeros pads strings with it


@dataclass(frozen=True)
class Traits:
    """All that the tracer and the passes know about an operator. Inputs go by name, outputs by position.

    Some of a variadic input's members go by their position or slice among all inputs.
    """

    static: tuple[str, ...] = ()
    """Inputs whose values decide a shape. They arrive as NumPy, and each new value compiles anew."""
    shape_outputs: tuple[int, ...] = ()
    """Outputs that depend on nothing but the shapes of the inputs and the values of the static ones."""
    host: bool = False
    """Runs between compiled segments, on NumPy inputs: strings, files, or a shape that depends on data."""
    literal: bool = False
    """Returns its arguments as NumPy data, so it needs no compiling."""
    random: bool = False
    """Takes a fresh PRNG `key`."""
    strings: bool = False
    """Only moves or matches elements, so it also serves string tensors, which it sees as uint32 codes."""
    elementwise: bool = False
    """Each output element comes from the input elements at its own position, whatever the layout."""
    wide: bool = False
    """Reads every bit of 64-bit integers, so it takes them whole even in JAX's 32-bit mode."""
    differentiable: bool = True
    constant: tuple[str | int | slice, ...] = ()
    """Inputs that may be floats but for which a net gets no gradient operator: labels, statistics, a shape."""
    unsafe: bool = False
    """Runs code or touches files that the net names, so a `Model` refuses it."""
    redefined: bool = False
    """A user's function under a built-in name, so no pass may assume what the name means."""
    lookup: tuple[str, ...] = ()
    """A table and the ids that pick its rows, such that `op(table, ids) == op(table[ids], arange(n))`."""
    ragged: tuple[str | int | slice, ...] = ()
    """Inputs that share a first axis to which the runtime may add rows of padding. An operator in which
    those rows could leak into a real result takes `count`, the number of real rows, or None if all are."""
    ragged_outputs: tuple[int, ...] = ()
    """Outputs that have that axis too."""
    per_box: bool = False
    """That axis counts boxes, which differ in number from image to image, and each of which costs much work."""
    rowwise: bool = False
    """Each row of the first output comes from that row of the inputs, so padding that reaches it may pass.
    Weights are whole, as are operands that broadcast. `elementwise` implies this."""
    updates: tuple[str, ...] = ()
    """Inputs that Caffe2 changes without listing them as outputs. Their new values are returned first."""
    optional: tuple[str, ...] = ()
    """Inputs that arrive as None where their blob holds nothing yet."""
    resumes: str = ""
    """The blob that stands in where a net leaves out its last input, with "{}" for the name of its last output.
    It gives None if it does not exist yet. Unless it is an output, its new value is returned first."""


@dataclass(frozen=True)
class Operator:
    name: str
    function: Callable[..., Any]
    signature: Signature
    declared: Traits  # a field may still be a function of the arguments

    def traits(self, arguments: Mapping[str, Any], num_inputs: int) -> Traits:
        given = {**arguments, "num_inputs": num_inputs}
        facts = {field.name: getattr(self.declared, field.name) for field in fields(Traits)}
        return replace(self.declared, **{k: fact(given) for k, fact in facts.items() if callable(fact)})


OPERATORS: dict[str, Operator] = {}


def operator(name: str, *aliases: str, **traits: Trait[Any]) -> Callable[[F], F]:
    """Register a function as the Caffe2 operator `name`. `Traits` lists the keywords.

    Tensors are positional and arguments keyword-only, with Caffe2's defaults. Several outputs come as a
    tuple, of which a net may take only the first few. A function with a `num_outputs` keyword is told
    how many the net takes.
    """

    def register(function: F) -> F:
        signature = Signature.of(function)
        defaults = {parameter.name: parameter.default for parameter in signature.arguments.values()}
        names = {*defaults, *signature.supplied, *(parameter.name for parameter in signature.inputs)}
        required = {each for each, default in defaults.items() if default is REQUIRED}
        raw = Operator(name, function, signature, Traits(**cast(Any, traits)))

        @functools.wraps(function)
        def checked(*inputs: Any, **keywords: Any) -> Any:
            if not signature.open_ended and (stray := keywords.keys() - names):
                raise TypeError(f"{function.__name__}() has no argument {min(stray)!r}{near(min(stray), names)}")
            if missing := required - keywords.keys():
                raise TypeError(f"{function.__name__}() needs the argument {min(missing)!r}")
            keywords = signature.conform(keywords)
            return _call(
                raw, raw.traits(defaults | keywords, _num_inputs(signature, inputs, keywords)), inputs, keywords
            )

        for each in (name, *aliases):
            OPERATORS[each] = replace(raw, name=each, function=checked)
        return cast(F, checked)

    return register


def past_first_axis(arguments: Mapping[str, Any]) -> bool:
    """For the trait `rowwise` of an operator that mixes only the dimensions from its `axis` on."""
    return bool(arguments["axis"] > 0)


def positions(inputs: Sequence[str | int | slice], parameters: Sequence[Parameter]) -> tuple[int, ...]:
    """Where the inputs that a trait names stand among an operator's actual inputs."""
    found: list[int] = []
    for each in inputs:
        if isinstance(each, str):
            found += [i for i, parameter in enumerate(parameters) if parameter.name == each]
        else:
            found += range(len(parameters))[each if isinstance(each, slice) else slice(each, each + 1)]
    return tuple(found)


def _call(op: Operator, traits: Traits, inputs: Sequence[Value], keywords: dict[str, Any]) -> Any:
    """Check and convert the inputs, and call the function. Under the trait `strings`, it gets codes for them."""
    if traits.wide and not jax.config.jax_enable_x64 and any(map(is_wide, [*inputs, *keywords.values()])):
        with jax.enable_x64(True):
            result = _call(op, traits, inputs, keywords)
        return jax.tree.map(release, result)
    parameters = op.signature.parameters(_num_inputs(op.signature, inputs, keywords))
    given, vocabulary = [*inputs, *keywords.values()], None
    if traits.strings and any(map(is_strings, inputs)):
        vocabulary = np.unique(np.concatenate([_BLANK, *(x.ravel() for x in inputs if is_strings(x))]))
        inputs = [np.searchsorted(vocabulary, x).astype(np.uint32) if is_strings(x) else x for x in inputs]
    inputs = [_prepare(p, x, traits) for p, x in zip(parameters, inputs, strict=False)]
    named = {p.name: _prepare(p, keywords[p.name], traits) for p in op.signature.inputs if p.name in keywords}
    floats = {x.dtype for p, x in zip(parameters, inputs, strict=False) if "float" in p.marks and x is not None}
    if np.dtype("float64") in floats and len(floats) > 1:
        raise OperatorError("its inputs mix float64 with narrower floats; cast them to one dtype")
    result = op.function(*inputs, **keywords | named)
    if traits.host and not traits.differentiable:
        result = without_derivative(op.name, result, given)
    if vocabulary is None:
        return result
    return jax.tree.map(lambda y: _decode(vocabulary, y) if y.dtype == np.uint32 else y, result)


def _num_inputs(signature: Signature, inputs: Sequence[Value], keywords: Mapping[str, Any]) -> int:
    """Counted up to the last that is given, by position or by name."""
    return max([len(inputs), *(i + 1 for i, p in enumerate(signature.inputs) if p.name in keywords)])


def _decode(vocabulary: np.ndarray, codes: Any) -> np.ndarray:
    return vocabulary[np.ravel(codes)].reshape(codes.shape)


def _prepare(parameter: Parameter, value: Value, traits: Traits) -> Value:
    """One input as the function expects it: NumPy if static or on the host, otherwise JAX."""
    if value is None:
        return value
    if traits.host and not traits.differentiable and isinstance(value, jax.core.Tracer):
        value = jax.lax.stop_gradient(value)  # outside jit, that leaves an actual value
    traced = isinstance(value, jax.core.Tracer)
    tensor = isinstance(value, jax.Array | np.ndarray | np.generic | int | float | list | tuple)
    if parameter.name in traits.static and traced:
        raise OperatorError(
            f"its input {parameter.name!r} decides a shape, so it cannot be traced; "
            "close over it as a NumPy array instead of passing it through jit"
        )
    if on_host(value) and not traits.host:
        raise OperatorError(f"its input {parameter.name!r} must be numbers, not {describe(value)}")
    if tensor and not traced and (traits.host or parameter.name in traits.static):
        value = np.asarray(value)
    elif tensor:
        value = narrowed(value, parameter.name)
        value = value if traced else jnp.asarray(as_broadcast(value))
    kind = parameter.marks[0] if parameter.marks else None
    if kind and not (tensor and jnp.issubdtype(value.dtype, _KINDS[kind])):
        raise OperatorError(f"its input {parameter.name!r} must be {kind}, not {describe(value)}; cast it")
    return value
