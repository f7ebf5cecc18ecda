"""An operator's signature, read as its schema: tensors are positional, arguments keyword-only."""

import inspect
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, Unpack, get_args, get_origin

import numpy as np
from jax import Array

from c2jax.errors import OperatorError
from c2jax.proto import Argument

REQUIRED = inspect.Parameter.empty
SUPPLIED = ("key", "count", "num_outputs")  # keywords that come from the runtime, not from the net
_SINGLE = ("i", "f", "s", "n", "t")
_REPEATED = ("ints", "floats", "strings", "nets", "tensors", "qtensors")


@dataclass(frozen=True)
class Parameter:
    name: str
    types: tuple[Any, ...]  # the members of its annotation, None left out
    default: Any

    @property
    def marks(self) -> tuple[str, ...]:
        """What `Float`, `Int`, `Bool` and `Weight` say about an input."""
        return self.types[0].__metadata__ if get_origin(self.types[0]) is Annotated else ()

    @property
    def discrete(self) -> bool:
        return "integer" in self.marks or "bool" in self.marks


@dataclass(frozen=True)
class Signature:
    inputs: tuple[Parameter, ...]
    variadic: bool  # the last input repeats
    arguments: dict[str, Parameter]  # by Caffe2's name: `lambda_` is "lambda"
    open_ended: bool  # takes arguments of any name
    supplied: frozenset[str]

    @classmethod
    def of(cls, function: Callable[..., Any]) -> "Signature":
        hints = typing.get_type_hints(function, include_extras=True)
        inputs, kinds = [], set()
        arguments: dict[str, Parameter] = {}
        for name, found in inspect.signature(function).parameters.items():
            hint = hints.get(name, Any)
            members = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
            default = None if found.kind is found.VAR_POSITIONAL else found.default
            parameter = Parameter(name, tuple(t for t in members if t is not NoneType), default)
            if get_origin(hint) is Unpack:  # arguments that several operators share, all of them optional
                shared = typing.get_type_hints(get_args(hint)[0])
                arguments |= {each: Parameter(each, (wanted,), None) for each, wanted in shared.items()}
                continue
            kinds.add(found.kind)
            if found.kind is found.KEYWORD_ONLY:
                arguments[name.removesuffix("_")] = parameter
            elif found.kind is not found.VAR_KEYWORD:
                inputs.append(parameter)
        supplied = frozenset(name for name in SUPPLIED if name in arguments and arguments[name].name == name)
        return cls(
            tuple(inputs),
            inspect.Parameter.VAR_POSITIONAL in kinds,
            {name: parameter for name, parameter in arguments.items() if name not in supplied},
            inspect.Parameter.VAR_KEYWORD in kinds,
            supplied,
        )

    def parameters(self, count: int) -> tuple[Parameter, ...]:
        """The parameter that takes each of `count` inputs."""
        least = sum(parameter.default is REQUIRED for parameter in self.inputs)
        if count < least or (count > len(self.inputs) and not self.variadic):
            names = ", ".join(p.name if p.default is REQUIRED else f"[{p.name}]" for p in self.inputs)
            raise OperatorError(f"it takes the inputs ({names}), but has {count}")
        return self.inputs[:count] + self.inputs[-1:] * (count - len(self.inputs))

    def bind(self, arguments: Iterable[Argument]) -> dict[str, Any]:
        """Keywords for the function, defaults included. Real files carry stray arguments: those are ignored."""
        bound = {parameter.name: parameter.default for parameter in self.arguments.values()}
        for argument in arguments:
            if parameter := self.arguments.get(argument.name):
                bound[parameter.name] = _convert(argument, parameter.types)
            elif self.open_ended:
                bound[argument.name] = argument_value(argument)
        if missing := [name for name, value in bound.items() if value is REQUIRED]:
            raise OperatorError(f"it needs the argument {missing[0].removesuffix('_')!r}")
        return bound

    def conform(self, keywords: Mapping[str, Any]) -> dict[str, Any]:
        """A Python caller's keywords in the forms that `bind` gives: text as bytes, and an array as a tuple."""
        parameters = {name: self.arguments.get(name.removesuffix("_")) for name in keywords}
        return {name: _conform(keywords[name], each) if each else keywords[name] for name, each in parameters.items()}


def argument_value(argument: Argument) -> Any:
    """Whichever field of an argument is set. A list comes as a tuple, text as bytes."""
    field = _field(argument)
    return tuple(getattr(argument, field)) if field in _REPEATED else getattr(argument, field)


def _field(argument: Argument) -> str:
    return next((f.name for f, _ in argument.ListFields() if f.name != "name"), "ints")


def _convert(argument: Argument, types: tuple[Any, ...]) -> Any:
    field = _field(argument)
    value = getattr(argument, field)
    if Any in types:
        return argument_value(argument)
    try:
        if field in _SINGLE and (scalars := [t for t in types if not _is_list(t)]):
            return _scalar(value, scalars)
        for wanted in filter(_is_list, types):
            items = value if field in _REPEATED else ()  # as in Caffe2, a single value is no list of one
            if wanted is np.ndarray:
                return np.array(list(items), object) if field == "strings" else np.asarray(items)
            return tuple(_scalar(item, get_args(wanted)[:1]) for item in items)
    except TypeError:
        pass
    raise _wrong_type(argument.name, types, argument_value(argument))


def _conform(value: Any, parameter: Parameter) -> Any:
    types = parameter.types
    if value is None or Any in types:
        return value
    if isinstance(value, np.ndarray | Array) and np.ndarray not in types and any(map(_is_list, types)):
        value = tuple(value.tolist()) if value.ndim else value.item()
    if all(get_origin(wanted) is Literal for wanted in types):
        fits = any(value in get_args(wanted) for wanted in types)
    else:
        fits = not (all(map(_is_list, types)) and np.isscalar(value))
    if not fits:
        raise _wrong_type(parameter.name, types, value)
    if isinstance(value, str) and bytes in types:
        return value.encode()
    if isinstance(value, list | tuple) and value and isinstance(value[0], str) and Sequence[str] not in types:
        return tuple(item.encode() for item in value)
    return value


def _wrong_type(name: str, types: tuple[Any, ...], value: Any) -> OperatorError:
    wanted = " or ".join(dict.fromkeys(map(_type_name, types)))
    return OperatorError(f"its argument {name!r} must be {wanted}, not {value!r:.60}")


def _is_list(wanted: Any) -> bool:
    return wanted is np.ndarray or get_origin(wanted) is Sequence


def _scalar(value: Any, types: Sequence[Any]) -> Any:
    if type(value) in types:
        return value
    for wanted in types:
        if isinstance(value, int | float) and (wanted is float or (wanted in (int, bool) and value % 1 == 0)):
            return wanted(value)
        if isinstance(value, bytes) and wanted is str:
            return value.decode(errors="surrogateescape")
        if isinstance(value, bytes) and get_origin(wanted) is Literal:
            for choice in get_args(wanted):
                if choice.lower().encode() == value.lower():
                    return choice
    raise TypeError


def _type_name(wanted: Any) -> str:
    if get_origin(wanted) is Literal:
        return " or ".join(map(repr, get_args(wanted)))
    return "a list" if _is_list(wanted) else wanted.__name__
