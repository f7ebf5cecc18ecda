"""Single static assignment for a NetDef."""

from collections import Counter

from c2jax.errors import OperatorError
from c2jax.ir.netdefs import free_blobs, nets_in
from c2jax.proto import NetDef


def to_ssa(net: NetDef) -> None:
    """Rename in place, so that no blob is overwritten: `y` becomes `y_1`, then `y_2`. Inputs keep their names."""
    writes = Counter(name for op in net.op for name in op.output)
    inputs = set(free_blobs(net))
    overwritten = {name for name, count in writes.items() if count + (name in inputs) > 1}
    holders = [op.type for op in net.op if any(map(nets_in, op.arg))]
    if overwritten and holders:
        raise OperatorError(f"Net {net.name!r} cannot be renamed: its {holders[0]} has subnets, which name its blobs.")
    taken, versions, latest = {*net.external_input, *inputs, *writes}, Counter[str](), dict[str, str]()
    for op in net.op:
        op.input[:] = [latest.get(name, name) for name in op.input]
        for slot, name in enumerate(op.output):
            if name in overwritten:
                while latest.get(name, name) in taken:
                    versions[name] += 1
                    latest[name] = f"{name}_{versions[name]}"
                taken.add(latest[name])
                op.output[slot] = latest[name]
    net.external_output[:] = [latest.get(name, name) for name in net.external_output]
