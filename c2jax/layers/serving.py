"""A layer model's nets with the names of its schemas, for `to_model` and `train`."""

from collections.abc import Mapping

from c2jax.build.schema import Field
from c2jax.ir.netdefs import with_ops
from c2jax.proto import NetDef


def names_in(record: Field) -> dict[str, str]:
    """Each column's blob by its path. A lone scalar has no path, and is called "output"."""
    return {path or "output": str(scalar()) for path, scalar in record._columns()}


def with_names(net: NetDef, blobs: Mapping[str, str]) -> NetDef:
    """The net, which then copies each blob to its new name."""
    named = with_ops(net, net.op, list(blobs))
    moves = {name: blob for name, blob in blobs.items() if name != blob}
    spared = {blob: f"{blob}/before" for blob in moves.values() if blob in moves}  # another move overwrites these
    for source, target in [*spared.items(), *((spared.get(blob, blob), name) for name, blob in moves.items())]:
        named.op.add(type="Copy", input=[source], output=[target])
    return named
