"""Plausible input shapes. Model files state none, so candidates are tried on the net until one fits."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from jax import ShapeDtypeStruct

from c2jax.ir.netdefs import with_ops
from c2jax.ir.roles import weights
from c2jax.ir.shapes import infer_shapes
from c2jax.proto import NetDef
from c2jax.values import Value

_USUAL_SIDES = (224, 28, 32, 227, 299, 256, 128, 112, 96, 64, 48, 16, 8)


def assume_shapes(
    net: NetDef, names: Sequence[str], known: Mapping[str, Value], examples: Mapping[str, Value]
) -> dict[str, ShapeDtypeStruct]:
    """Shapes for those of `names` that have an example in the init net, or that reach a layer with weights."""
    assumed: dict[str, ShapeDtypeStruct] = {}
    for name in names:
        blobs = {**known, **assumed}
        head = _up_to_first_layer(net, name)
        fitting = (shape for shape in _candidates(head, blobs) if _fits(head, blobs | {name: shape}))
        example: Value = examples.get(name)
        if hasattr(example, "shape") and example.shape not in [(1,), (1, 1)]:  # those are stubs
            shape = ShapeDtypeStruct(example.shape, example.dtype)
            if not _fails(net, blobs | {name: shape}):
                assumed[name] = shape
                continue
        for shape in fitting:
            assumed.setdefault(name, shape)
            if not _fails(net, blobs | {name: shape}):
                assumed[name] = shape
                break
    return assumed


def image_layout(
    net: NetDef, name: str, known: Mapping[str, Value], height: int, width: int
) -> tuple[int, bool, type[np.generic]]:
    """How the net takes an image: its number of channels, whether they come last, and its dtype."""
    head = _up_to_first_layer(net, name)
    layouts = [(n, last, dtype) for dtype in (np.float32, np.uint8) for last in (False, True) for n in (3, 1, 4)]
    for channels, last, dtype in layouts:
        shape = (1, height, width, channels) if last else (1, channels, height, width)
        if _fits(head, {**known, name: ShapeDtypeStruct(shape, dtype)}):
            return channels, last, dtype
    return layouts[0]


def _up_to_first_layer(net: NetDef, name: str) -> NetDef:
    """The operators that the blob reaches, up to the first one with weights; none if it reaches no such layer."""
    reached, ops = {name}, []
    for op in net.op:
        if not reached.isdisjoint(op.input):
            ops.append(op)
            if weights(with_ops(net, [op])) - reached:
                return with_ops(net, ops)
            reached.update(op.output)
    return NetDef()


def _candidates(head: NetDef, known: Mapping[str, Value]) -> Iterator[ShapeDtypeStruct]:
    for layer in head.op[-1:]:
        group = next((argument.i for argument in layer.arg if argument.name == "group"), 1)
        for name in layer.input[1:2]:
            dims = getattr(known.get(name), "shape", ())
            spatial = len(dims) - 2 if len(dims) > 1 else 2  # a vector of weights scales an image's channels
            for channels in dict.fromkeys([*(n * group for n in dims[1:2] + dims[-1:]), *dims[:1]]):
                for sides in dict.fromkeys((side,) * spatial for side in _USUAL_SIDES):
                    for shape in dict.fromkeys([(1, channels, *sides), (1, *sides, channels)]):
                        yield ShapeDtypeStruct(shape, np.float32)


def _fits(head: NetDef, known: Mapping[str, Value]) -> bool:
    last = list(infer_shapes(head, known))[-1:]
    return any(output is not None for step in last for output in step.outputs)


def _fails(net: NetDef, known: Mapping[str, Value]) -> bool:
    return any(step.error for step in infer_shapes(net, known))
