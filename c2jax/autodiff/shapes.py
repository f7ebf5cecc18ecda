"""The shapes and types of all blobs of several nets, backward nets among them, without running any."""

from collections.abc import Iterable, Iterator, Mapping

import jax
from jax import ShapeDtypeStruct

from c2jax.autodiff.generic import forward_of
from c2jax.ir.shapes import infer_shapes
from c2jax.proto import NetDef
from c2jax.values import DTYPES, Value

_CODES = {dtype: code for code, dtype in DTYPES.items()}


def shapes_and_types(nets: Iterable[NetDef], given: Mapping[str, Value]) -> tuple[dict[str, list[int]], dict[str, int]]:
    """Of the given tensors, and of each one that the nets would write, as far as that can be told."""
    nets = [_with_forwards(net) for net in nets]
    # Following small values compiles each operator, so first see whether the shapes alone tell everything.
    formal = {name: ShapeDtypeStruct(x.shape, x.dtype) for name, x in given.items() if isinstance(x, jax.Array)}
    known = dict(given)
    for name, value in _writes(nets, known | formal):
        if value is None and formal:
            known = {**given, **dict(_writes(nets, given))}
            break
        known[name] = value
    tensors = {name: value for name, value in known.items() if getattr(value, "dtype", None) is not None}
    types = {name: _CODES[tensor.dtype] for name, tensor in tensors.items() if tensor.dtype in _CODES}
    return {name: list(tensors[name].shape) for name in types}, types


def _writes(nets: Iterable[NetDef], given: Mapping[str, Value]) -> Iterator[tuple[str, Value]]:
    known = dict(given)
    for net in nets:
        for step in infer_shapes(net, dict(known)):
            written = dict(zip(step.site.outputs, step.outputs, strict=True))
            known |= written
            yield from written.items()


def _with_forwards(net: NetDef) -> NetDef:
    """A backward net cannot be traced alone, so each gradient operator gets the forward one that the net lacks.

    One that works in place is left out, because its input may no longer have the shape that it had.
    """
    whole, seen = NetDef(), set[tuple[str, str]]()
    whole.CopyFrom(net)
    del whole.op[:]
    for op in net.op:
        if (forward := forward_of(op)) is not None and set(forward.input).isdisjoint(forward.output):
            results = {(forward.type, name) for name in op.input[len(op.output) :]}
            if seen.isdisjoint(results):
                whole.op.append(forward)
        whole.op.append(op)
        seen.update((op.type, name) for name in op.output)
    return whole
