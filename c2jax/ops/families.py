"""Registering operators that one function makes, such as the comparisons or the segment reductions."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from keyword import iskeyword
from typing import Any

from jax import Array

from c2jax.ops.registry import F, Trait, operator

_WORD = re.compile(r"\d+Bits?|[A-Z]+[a-z]*(?:\d+(?!\d*Bit))?")  # digits end a word, as in Int8, except in 8Bit


def define(name: str, function: F, doc: str, **traits: Trait[Any]) -> F:
    """Register `function` as the operator `name`, with this docstring and the snake_case form of that name."""
    snake = "_".join(_WORD.findall(name)).lower()
    function.__name__ = function.__qualname__ = f"{snake}_" if iskeyword(snake) else snake
    function.__doc__ = doc
    return operator(name, **traits)(function)


def with_signature(
    call: partial[Array], inputs: Mapping[str, Any], others: Sequence[inspect.Parameter]
) -> Callable[..., Array]:
    """A function that takes `inputs`, given as names with annotations, then `others`, and passes all on by name."""
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [*(inspect.Parameter(name, kind, annotation=hint) for name, hint in inputs.items()), *others]
    signature = inspect.Signature(parameters, return_annotation=Array)

    def function(*tensors: Array, **keywords: Any) -> Array:
        return call(**signature.bind(*tensors, **keywords).arguments)

    function.__module__ = call.func.__module__
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters} | {"return": Array}
    vars(function)["__signature__"] = signature
    return function


def keyword(name: str, annotation: Any, default: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
