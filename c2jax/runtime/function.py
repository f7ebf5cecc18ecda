"""A net as a plain function, for the caller's own JAX transformations."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import numpy as np

from c2jax.errors import BlobError, MissingBlobError
from c2jax.proto import NetDef
from c2jax.runtime.api import as_names, gather
from c2jax.runtime.graph import link, net_of
from c2jax.runtime.node import STREAM, needed
from c2jax.runtime.program import Program
from c2jax.values import Value, admit, release
from c2jax.workspace import State, Workspace, new_stream, read, unwrap


def as_function(net: NetDef, outputs: Iterable[str] | None = None) -> Callable[..., dict[str, Any]]:
    """A net as a pure function from a mapping of blobs to a dict of `outputs`, for `jit`, `grad` and `vmap`.

    `outputs` defaults to the net's external outputs. The function follows JAX's 32-bit or 64-bit mode.
    A net that draws random numbers takes them from the keyword `key`, a JAX PRNG key, or else from the
    random state of the blobs if they are a `Workspace`.
    """
    net = net_of(net)
    graph = link(net)
    names = as_names(net.external_output if outputs is None else outputs)
    if not names:
        raise MissingBlobError(f"Net {net.name!r} declares no external_output. Name some with outputs=[...].")
    wanted = [graph.var(name) for name in names]
    program = Program(needed(graph.nodes, wanted), [var for var in wanted if var.version])
    read_names = {var.name for var in [*program.inputs, *wanted]}

    def function(blobs: Mapping[str, Any], *, key: jax.Array | None = None) -> dict[str, Any]:
        state = unwrap(blobs) if isinstance(blobs, Workspace) else State({}, {}, {})
        state = state._replace(blobs={n: _as_jax(n, blobs[n]) for n in read_names if n in blobs})
        if key is not None:
            seeds = [int(var.name) for var in program.inputs if var.version == STREAM]
            bits = jax.random.bits(key, (2,), np.uint32)
            state = state._replace(streams={seed: bits ^ new_stream(seed) for seed in seeds})
        results = program(gather(program.inputs, state))
        values = [results[var] if var.version else read(state.blobs, var.name) for var in wanted]
        return {name: _narrow(name, release(value)) for name, value in zip(names, values, strict=True)}

    return function


def _as_jax(name: str, value: Any) -> Value:
    """JAX arrays are immutable and nothing is kept, so they need no copy."""
    return value if isinstance(value, jax.Array) else admit(name, _narrow(name, value))


def _narrow(name: str, value: Value) -> Value:
    """A 64-bit value in 32-bit mode, as JAX would take it, except that a large id must not wrap around."""
    if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind not in "fi":
        return value
    narrow = value.astype(jax.dtypes.canonicalize_dtype(value.dtype.newbyteorder("=")), copy=False)
    if value.dtype.kind == "i" and (narrow != value).any():
        raise BlobError(f"Blob {name!r} has values beyond int32. Turn on jax_enable_x64, or use c2jax.run.")
    return narrow
