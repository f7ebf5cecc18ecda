"""A net as a Flax call needs it. The answers stay the same, but `jit` and `grad` can follow it in 32-bit mode."""

from collections.abc import Iterator, Mapping, Sequence

import jax.numpy as jnp
import numpy as np

from c2jax.build.schema import Field
from c2jax.ir.table import Primitive, register
from c2jax.layers.parameters import LayerParameter, resets
from c2jax.layers.records import lists_in
from c2jax.proto import Argument, NetDef, OperatorDef
from c2jax.values import Value

_POSITIONS = "c2jax::ListPositions"
_LENGTHS_SLOT = {"LengthsToSegmentIds": 0, "LengthsRangeFill": 0, "LengthsTile": 1}


def for_flax(net: NetDef, records: Sequence[Field], params: Sequence[LayerParameter]) -> NetDef:
    """`records` are the schemas of the net's blobs."""
    items: dict[str, str] = {}
    for lengths, column in (pair for record in records for pair in lists_in(record)):
        items.setdefault(str(lengths()), str(column()))  # the first is made earliest
    dtypes = {str(column()): column.dtype.base for record in records for column in record.all_scalars()}
    result = NetDef(name=net.name)
    for op in net.op:
        if op.type in _LENGTHS_SLOT and op.input[_LENGTHS_SLOT[op.type]] in items:
            result.op.extend(_sized(op, items))
        elif resets(op, params):
            result.op.extend(_passing_gradient(op))
        else:
            result.op.append(op)
            # The schema tells what the ids were before JAX narrowed them.
            if op.type == "IndexHash" and dtypes.get(op.input[0]) in (np.int32, np.int64):
                result.op[-1].arg.append(Argument(name="as_int64", i=int(dtypes[op.input[0]] == np.int64)))
    return result


def _sized(op: OperatorDef, items: Mapping[str, str]) -> Iterator[OperatorDef]:
    """Replaces an operator that writes a row for each item of a list.

    Its number of rows is the sum of the lengths, which `jit` cannot know. The replacement takes that number from
    the shape of the list's items.
    """
    lengths, owners, places = op.input[_LENGTHS_SLOT[op.type]], f"{op.output[0]}_owners", f"{op.output[0]}_places"
    yield OperatorDef(type="ConstantFill", input=[items[lengths]], output=[places])  # 64-bit ids would be narrowed
    yield OperatorDef(type=_POSITIONS, input=[lengths, places], output=[owners, places])
    if op.type == "LengthsTile":
        yield OperatorDef(type="Gather", input=[op.input[0], owners], output=op.output)
    else:
        yield OperatorDef(type="Copy", input=[places if op.type == "LengthsRangeFill" else owners], output=op.output)


def _positions(lengths: Value, items: Value) -> Sequence[Value]:
    """For each item, the list that it is in and its place there."""
    ends, rows = jnp.cumsum(lengths), jnp.arange(len(items), dtype=jnp.int32)
    owners = jnp.searchsorted(ends, rows, side="right").astype(jnp.int32)
    return owners, rows - (ends - lengths)[owners].astype(jnp.int32)


register(Primitive(_POSITIONS, _positions, differentiable=False))


def _passing_gradient(op: OperatorDef) -> Iterator[OperatorDef]:
    """Hands the gradient of a parameter's new value to its old one, which is what Flax differentiates by."""
    name, zero = op.output[0], f"{op.output[0]}_zero"
    yield OperatorDef(type="StopGradient", input=[name], output=[zero])
    yield OperatorDef(type="Sub", input=[name, zero], output=[zero])
    yield op
    yield OperatorDef(type="StopGradient", input=[name], output=[name])
    yield OperatorDef(type="Add", input=[name, zero], output=[name])
