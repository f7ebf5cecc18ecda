"""A converter for each operator, by family. `indexing` and `suppression` hold what several families build on."""

from c2jax.export.onnx.builder import Converter
from c2jax.export.onnx.converters import (
    aten,
    detection,
    elementwise,
    features,
    images,
    int8,
    layers,
    lengths,
    reductions,
    regions,
    segments,
    sequences,
    shapes,
)
from c2jax.ops.registry import function_for, functions

CONVERTERS: dict[str, Converter] = {
    name: convert
    for family in (
        aten,
        detection,
        elementwise,
        features,
        images,
        int8,
        layers,
        lengths,
        reductions,
        regions,
        segments,
        sequences,
        shapes,
    )
    for name, convert in family.CONVERTERS.items()
}


def converter_for(op_type: str) -> Converter | None:
    """The converter for an operator or for one of its aliases, if there is one."""
    if not (operator := function_for(op_type)):
        return CONVERTERS.get(op_type)
    aliases = (name for name, other in functions().items() if other.function is operator.function)
    return CONVERTERS.get(op_type) or next(filter(None, map(CONVERTERS.get, aliases)), None)
