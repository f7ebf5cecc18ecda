"""ATen's operators. Their converters take every parameter of the operator's function, in its order."""

import inspect
from collections.abc import Sequence
from functools import partial
from typing import Any

from jax import Array

from c2jax.export.onnx.builder import Builder, Converter, Tensor, call
from c2jax.export.onnx.converters.aten import layers, mathematics, shapes
from c2jax.ops.aten.operator import TYPE, aten_operators
from c2jax.ops.checks import require

_SIZES = "k", "output_size", "repeats", "size"  # a net computes these from its inputs' shapes


def _form(g: Builder, parameter: inspect.Parameter, x: Any) -> Any:
    """An array or a size as a tensor, and all else as Python's, whether it came as an input or as an argument."""
    given = x if isinstance(x, Tensor) else None
    if parameter.name in _SIZES:
        return g.integers(given, x)
    if parameter.annotation in (Array, Array | None):
        return x if given or x is None else g.constant(x)
    if not given:
        return x
    require(given.value is not None, "its {} must be an argument or a weight", parameter.name)
    return x.value.tolist()


def _convert(name: str, convert: Converter, g: Builder, *inputs: Tensor, **given: Any) -> Sequence[Tensor]:
    rest, values = list(inputs), list[Any]()
    for p in inspect.signature(aten_operators()[name].function).parameters.values():
        if p.kind is p.VAR_POSITIONAL:
            values, rest = [*values, rest], []
        else:
            values.append(_form(g, p, given[p.name] if p.name in given else rest.pop(0) if rest else p.default))
    return call(convert, g, values, {"dtype": given["outputs"][0].dtype})


CONVERTERS: dict[str, Converter] = {
    f"{TYPE}::{name}": partial(_convert, name, convert)
    for family in (layers, mathematics, shapes)
    for names, convert in family.CONVERTERS.items()
    for name in names.split()
}
