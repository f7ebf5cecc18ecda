"""A net as a plain function, for the caller's own JAX transformations."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import numpy as np

from c2jax.errors import BlobError, MissingBlobError
from c2jax.ir.analysis import computing, streams
from c2jax.ir.link import link, require_known
from c2jax.ir.netdefs import as_names, net_of
from c2jax.kernels.target import TARGET
from c2jax.proto import NetDef
from c2jax.runtime.nets import gather
from c2jax.runtime.prepare import prepare
from c2jax.values import Value, admit, release
from c2jax.workspace import State, Workspace, new_stream, read, unwrap


def as_function(net: NetDef, outputs: Iterable[str] | None = None) -> Callable[..., dict[str, Any]]:
    """A net as a pure function from a mapping of blobs to a dict of `outputs`, for `jit`, `grad` and `vmap`.

    `outputs` defaults to the net's external outputs. A net that draws random numbers needs the keyword `key`, a JAX
    PRNG key. In JAX's 32-bit mode, 64-bit values stay whole until they meet a traced 32-bit value or a float32.
    """
    net = net_of(net)
    graph = link(net)
    names = as_names(net.external_output if outputs is None else outputs)
    if not names:
        raise MissingBlobError(f"Net {net.name!r} declares no external_output. Name some with outputs=[...].")
    wanted = [graph.var(name) for name in names]
    graph = computing(graph, dict.fromkeys(var for var in wanted if var.version))
    require_known(graph.nodes)
    read_names, random_nodes = {var.name for var in [*graph.inputs, *wanted]}, streams(graph)

    def function(blobs: Mapping[str, Any], *, key: jax.Array | None = None) -> dict[str, Any]:
        keys = {}
        for seed, node in random_nodes.items():
            if key is None:
                raise BlobError(f"{node.site.describe()} draws random numbers. Pass a fresh PRNG key as `key`.")
            keys[seed] = jax.random.bits(key, (2,), np.uint32) ^ new_stream(seed)
        held = unwrap(blobs).blobs if isinstance(blobs, Workspace) else blobs
        fed = {name: _as_blob(name, read(held, name)) for name in read_names if name in held}
        given = gather(graph.inputs, State(fed, keys, {}))
        target = TARGET.get()._replace(rounds_float64=not jax.config.jax_enable_x64)
        results = prepare(graph, given, target=target)(given)
        values = [results[var] if var.version else read(fed, var.name) for var in wanted]
        return dict(zip(names, map(release, values), strict=True))

    return function


def _as_blob(name: str, value: Any) -> Value:
    """JAX arrays are immutable and nothing is kept, so they need no copy."""
    return value if isinstance(value, jax.Array) else admit(name, value)
