"""Operators that are one JAX function each, and the decorator that enters them in the table."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from types import NoneType
from typing import Any, TypeAlias, TypeVar, cast, get_args, get_origin, get_type_hints

import jax
import jax.numpy as jnp
import numpy as np

from c2jax.errors import OperatorError, near
from c2jax.ir.absent import require_stated_scale
from c2jax.ir.graph import STREAM, Node, Site, Var
from c2jax.ir.link import Linker
from c2jax.ir.signature import REQUIRED, Parameter, Signature
from c2jax.ir.table import OPERATORS, Operator, register
from c2jax.ir.traits import Slots, Traits
from c2jax.kernels.prng import key_of
from c2jax.ops.checks import narrowed
from c2jax.ops.opaque import without_derivative
from c2jax.ops.sizes import require_room_for
from c2jax.proto import NetDef, OperatorDef
from c2jax.values import Value, as_broadcast, describe, is_float, is_strings, is_wide, on_host, release
from c2jax.workspace import DEFAULT_STREAM

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
Trait: TypeAlias = T | Callable[[Mapping[str, Any]], T]
"""A fact about an operator, or a function that derives it from the operator's arguments and "num_inputs"."""

_KINDS: dict[str, Any] = {"float": jnp.floating, "integer": jnp.integer, "bool": jnp.bool_}
_BLANK = np.array([b""], object)  # it sorts first, so padding with zeros pads strings with it


class Function(Operator):
    """An operator that is a function of its inputs and arguments. A declared trait may be a `Trait`."""

    def __init__(self, name: str, function: Callable[..., Any], declared: Traits) -> None:
        self.name, self.function, self.declared = name, function, declared
        self._derived = {trait: fact for trait, fact in vars(declared).items() if callable(fact)}

    @functools.cached_property
    def signature(self) -> Signature:  # type: ignore[override]
        """Reading those of all operators would take a fifth of c2jax's import."""
        return Signature.of(self.function)

    @functools.cached_property
    def keywords(self) -> tuple[dict[str, Any], set[str], set[str]]:
        """The defaults of its arguments, all that a call may name, and what it must."""
        defaults = {parameter.name: parameter.default for parameter in self.signature.arguments.values()}
        names = {*defaults, *self.signature.supplied, *(parameter.name for parameter in self.signature.inputs)}
        return defaults, names, {each for each, default in defaults.items() if default is REQUIRED}

    @functools.cached_property
    def num_outputs(self) -> int | None:
        """How many outputs a net may name, or None if its annotation leaves that open."""
        returned = get_type_hints(self.function).get("return", Any)
        if get_origin(returned) is tuple and ... not in get_args(returned):
            count = len(get_args(returned))
        elif isinstance(returned, type) and returned is not Any:
            count = int(returned is not NoneType)
        else:
            return None
        return count - len(self.declared.updates) - (self.declared.resumes not in ("", "{}"))

    def declared_for(self, arguments: Mapping[str, Any], num_inputs: int) -> Traits:
        """The traits of one use, with its inputs still by name."""
        if not self._derived:
            return self.declared
        given = {**arguments, "num_inputs": num_inputs}
        return replace(self.declared, **{trait: fact(given) for trait, fact in self._derived.items()})

    def __call__(self, site: Site, inputs: Sequence[Var], outputs: Sequence[Var], **arguments: Any) -> Node:
        """A node for a pass to insert."""
        return Node(self, site, tuple(inputs), tuple(outputs), self.keywords[0] | arguments)

    def link(self, linker: Linker, site: Site, op: OperatorDef) -> Node:
        arguments = self.signature.bind(op.arg)
        require_stated_scale(op, arguments)
        parameters, traits = self.signature.parameters(len(op.input)), self.declared_for(arguments, len(op.input))
        resumes = traits.resumes and len(op.input) < len(self.signature.inputs)
        resumed = [traits.resumes.format(op.output[-1] if op.output else "")] if resumes else []
        updated = [op.input[i] for i in positions(traits.updates, parameters)]
        updated += [name for name in resumed if name not in op.output]
        stream, salt = _stream(linker.net, site, op) if traits.random else ((), 0)
        inputs = (*linker.read([*op.input, *resumed]), *stream)
        return Node(self, site, inputs, linker.write([*updated, *op.output]), arguments, salt=salt)

    def traits(self, node: Node) -> Traits:
        count = len(node.site.inputs) if self.declared.resumes else sum(v.version != STREAM for v in node.inputs)
        parameters, traits = self.signature.parameters(count), self.declared_for(node.arguments, count)
        resumed = (count,) if traits.resumes and count < len(self.signature.inputs) else ()
        weights = tuple(i for i, parameter in enumerate(parameters) if "weight" in parameter.marks)
        by_row = (traits.rowwise or traits.elementwise) and not traits.random
        return replace(
            traits,
            static=positions(traits.static, parameters),
            literal=traits.literal and not count,
            constant=(*positions(traits.constant, parameters), *(i for i, p in enumerate(parameters) if p.discrete)),
            lookup=positions(traits.lookup, parameters),
            ragged=positions(traits.ragged, parameters),
            ragged_outputs=tuple(i for i in traits.ragged_outputs if i < len(node.outputs)),
            updates=(*positions(traits.updates, parameters), *resumed),
            optional=(*positions(traits.optional, parameters), *resumed),
            weights=weights,
            rows=tuple(i for i in range(count) if by_row and i not in weights),
            counted="count" in self.signature.supplied,
        )

    def call(self, node: Node, *inputs: Value, count: Any = None) -> Sequence[Value]:
        require_room_for(node, inputs, count)
        supplied = {"count": count, "num_outputs": len(node.site.outputs)}
        if node.traits.random:
            inputs, supplied["key"] = inputs[:-1], key_of(inputs[-1], node.salt)
        keywords = {name: value for name, value in supplied.items() if name in self.signature.supplied}
        result = self.function(*inputs, **node.arguments, **keywords)
        results = result if isinstance(result, tuple | list) else () if result is None else (result,)
        if len(results) < len(node.outputs):
            raise OperatorError(f"it has {len(results)} outputs, but the net names {len(node.outputs)}")
        return results[: len(node.outputs)]


def _stream(net: NetDef, site: Site, op: OperatorDef) -> tuple[tuple[Var], int]:
    """The random stream that an operator draws from, and its salt."""
    if op.device_option.HasField("random_seed"):
        return (Var(str(op.device_option.random_seed), STREAM),), 0  # as in Caffe2, equal seeds draw alike
    seeded = net.device_option.HasField("random_seed")
    return (Var(str(net.device_option.random_seed if seeded else DEFAULT_STREAM), STREAM),), site.index


def function_for(op_type: str) -> Function | None:
    """The table's entry for this type, if that is a plain function."""
    return found if isinstance(found := OPERATORS.get(op_type), Function) else None


def built_in(op_type: str) -> Function:
    """For a pass to look up when it is imported, before a user can replace the operator."""
    return cast(Function, OPERATORS[op_type])


def functions() -> dict[str, Function]:
    return {name: operator for name, operator in OPERATORS.items() if isinstance(operator, Function)}


def operator(name: str, *aliases: str, **traits: Trait[Any]) -> Callable[[F], F]:
    """Register a function as the Caffe2 operator `name`. `Traits` lists the keywords.

    Tensors are positional and arguments keyword-only, with Caffe2's defaults. Several outputs come as a
    tuple, of which a net may take only the first few. A function with a `num_outputs` keyword is told
    how many the net takes.
    """

    def decorate(function: F) -> F:
        raw = Function(name, function, Traits(**cast(Any, traits)))

        @functools.wraps(function)
        def checked(*inputs: Any, **keywords: Any) -> Any:
            signature, (defaults, names, required) = raw.signature, raw.keywords
            if not signature.open_ended and (stray := keywords.keys() - names):
                raise TypeError(f"{function.__name__}() has no argument {min(stray)!r}{near(min(stray), names)}")
            if missing := required - keywords.keys():
                raise TypeError(f"{function.__name__}() needs the argument {min(missing)!r}")
            keywords = signature.conform(keywords)
            declared = raw.declared_for(defaults | keywords, _num_inputs(signature, inputs, keywords))
            return _call(raw, declared, inputs, keywords)

        for each in (name, *aliases):
            register(Function(each, checked, raw.declared))
        return cast(F, checked)

    return decorate


def past_first_axis(arguments: Mapping[str, Any]) -> bool:
    """For the trait `rowwise` of an operator that mixes only the dimensions from its `axis` on."""
    return bool(arguments["axis"] > 0)


def positions(inputs: Slots, parameters: Sequence[Parameter]) -> tuple[int, ...]:
    """Where the inputs that a trait names stand among an operator's actual inputs."""
    found: list[int] = []
    for each in inputs:
        if isinstance(each, str):
            found += [i for i, parameter in enumerate(parameters) if parameter.name == each]
        else:
            found += range(len(parameters))[each if isinstance(each, slice) else slice(each, each + 1)]
    return tuple(found)


def _call(op: Function, traits: Traits, inputs: Sequence[Value], keywords: dict[str, Any]) -> Any:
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
    inputs = [_prepare(p, x, traits) for p, x in zip(parameters, _adopt_moments(parameters, inputs), strict=False)]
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


def _adopt_moments(parameters: Sequence[Parameter], inputs: Sequence[Value]) -> Sequence[Value]:
    """Moments of integers or float64 in the dtype of the parameter: the first other weight, or else the first input."""
    given = list(zip(parameters, inputs, strict=False))

    def adopted(moment: Value) -> Value:
        param = next((x for p, x in given if "weight" in p.marks and "moment" not in p.marks), inputs[0])
        is_foreign = hasattr(moment, "dtype") and (moment.dtype.kind in "iu" or moment.dtype == np.float64)
        return moment.astype(param.dtype) if is_foreign and is_float(param) else moment

    return [adopted(x) if "moment" in p.marks else x for p, x in given]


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
    return value.ravel() if "flat" in parameter.marks else value
