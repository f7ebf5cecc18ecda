"""A net as a Flax call needs it. The answers stay the same, but `jit` and `grad` can follow it in 32-bit mode."""

from collections.abc import Iterator, Sequence

import numpy as np

from c2jax.build.schema import Field
from c2jax.layers.parameters import LayerParameter, resets
from c2jax.proto import Argument, NetDef, OperatorDef


def for_flax(net: NetDef, records: Sequence[Field], params: Sequence[LayerParameter]) -> NetDef:
    """`records` are the schemas of the net's blobs."""
    dtypes = {str(column()): column.dtype.base for record in records for column in record.all_scalars()}
    result = NetDef(name=net.name)
    for op in net.op:
        if resets(op, params):
            result.op.extend(_passing_gradient(op))
        else:
            result.op.append(op)
            # The schema tells what the ids were before JAX narrowed them.
            if op.type == "IndexHash" and dtypes.get(op.input[0]) in (np.int32, np.int64):
                result.op[-1].arg.append(Argument(name="as_int64", i=int(dtypes[op.input[0]] == np.int64)))
    return result


def _passing_gradient(op: OperatorDef) -> Iterator[OperatorDef]:
    """Hands the gradient of a parameter's new value to its old one, which is what Flax differentiates by."""
    name, zero = op.output[0], f"{op.output[0]}_zero"
    yield OperatorDef(type="StopGradient", input=[name], output=[zero])
    yield OperatorDef(type="Sub", input=[name, zero], output=[zero])
    yield op
    yield OperatorDef(type="StopGradient", input=[name], output=[name])
    yield OperatorDef(type="Add", input=[name, zero], output=[name])
