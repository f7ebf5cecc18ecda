"""Digests of what a run was asked to do, which tell whether a finished checkpoint answers a new call.

They are a stored format. They must come out the same when a script builds its model again, though nets then get
new names, and so do the blobs that are named after nets and optimizers.
"""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from c2jax.backends.sharded import hosts
from c2jax.ir.netdefs import all_operators, free_blobs
from c2jax.proto import NetDef
from c2jax.training.batches import Data
from c2jax.values import as_numpy

_MOST_READ = 2**26  # bytes of one array, beyond which only some rows are read, since it may lie on disk
_MOST_BATCHES = 64


def of_net(net: NetDef) -> str:
    """Blobs that the net makes are known by their order, and those that it is given by their names."""
    given = set(free_blobs(net))
    blobs = dict.fromkeys(name for op in all_operators(net) for name in [*op.input, *op.output])
    names = {name: _unnumbered(name) if name in given else f"%{i}" for i, name in enumerate(blobs)}
    return _digest(repr(list(_operators(net, names))).encode())


def of_blobs(blobs: Mapping[str, Any]) -> str:
    return _digest(repr(sorted((_unnumbered(str(name)), _checksum(name, x)) for name, x in blobs.items())).encode())


def of_data(data: Data) -> str | None:
    """None for a function, which is known by the first batch of its latest epoch."""
    if isinstance(data, Mapping):
        return of_blobs(data)
    if not isinstance(data, list | tuple):
        return None
    sample: Sequence[Any] = data[:: 1 + len(data) // _MOST_BATCHES]
    return _digest(repr([len(data), *map(of_data, sample)]).encode())


def _operators(net: NetDef, names: Mapping[str, str]) -> Iterator[Any]:
    def text(value: bytes) -> str:
        decoded = value.decode(errors="backslashreplace")
        return names.get(decoded) or _unnumbered(decoded)

    yield net.device_option.random_seed
    for op in net.op:
        yield op.type, [names.get(n) for n in op.input], [names.get(n) for n in op.output], op.device_option.random_seed
        for arg in sorted(op.arg, key=lambda arg: arg.name):
            single = arg.s.partition(b":")[0] if arg.name == "token" else arg.s  # the rest differs in each process
            yield arg.name, arg.i, arg.f, list(arg.ints), list(arg.floats), list(map(text, [single, *arg.strings]))
            if arg.name != "backward_step_net":
                yield [list(_operators(subnet, names)) for subnet in [arg.n, *arg.nets]]


def _unnumbered(name: str) -> str:
    """A name without the numbers that set apart the nets and optimizers of a process."""
    return re.sub(r"_\d+(?=.*(/|_blob_))|(?<=Optimizer)_\d+", "", name)


def _checksum(name: str, value: Any) -> tuple[Any, ...]:
    x = as_numpy(name, value)
    rows = x[:: max(len(x) // 1024, 1)] if x.nbytes > _MOST_READ else x
    return x.shape, hosts.digest(np.ascontiguousarray(rows))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
