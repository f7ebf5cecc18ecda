"""A net as a plain function, for the caller's own JAX transformations."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax

from c2jax.errors import BlobError, MissingBlobError, brief, near
from c2jax.ir.analysis import computing, streams
from c2jax.ir.graph import Graph, Var
from c2jax.ir.link import link, require_known
from c2jax.ir.netdefs import as_names, net_of
from c2jax.kernels.target import TARGET
from c2jax.proto import NetDef
from c2jax.runtime.callers import WithWeights, limits_for, rounding
from c2jax.runtime.nets import gather
from c2jax.runtime.prepare import prepare
from c2jax.values import Value, admit, release
from c2jax.workspace import (
    DEFAULT_STREAM,
    State,
    Workspace,
    advanced,
    keyed_streams,
    new_stream,
    read,
    unwrap,
    wrap,
)


@brief
def as_function(net: NetDef | WithWeights, outputs: Iterable[str] | None = None) -> Callable[..., dict[str, Any]]:
    """A net as a pure function from a mapping of blobs to a dict of `outputs`, for `jit`, `grad` and `vmap`.

    `outputs` defaults to the net's external outputs. A `Model` supplies the weights that the mapping lacks. A net that
    draws random numbers needs the keyword `key`, a JAX PRNG key. In JAX's 32-bit mode, 64-bit values stay whole until
    they meet a traced 32-bit value or a float32.
    """
    graph, wanted = _part(net, _named(net, outputs))
    weights = net.params if isinstance(net, WithWeights) else {}

    @brief
    def function(blobs: Mapping[str, Any], *, key: jax.Array | None = None) -> dict[str, Any]:
        if isinstance(blobs, Workspace):
            blobs = unwrap(blobs).blobs
        elif isinstance(net, WithWeights):
            blobs = net.to_blobs(blobs)
        blobs = {**weights, **blobs} if weights else blobs
        with limits_for(net):
            results = evaluate(graph, blobs, streams_for(graph, key))
        return {var.name: release(results[var] if var.version else _as_blob(var.name, blobs)) for var in wanted}

    return function


@brief
def as_step(
    net: NetDef | WithWeights, outputs: Iterable[str] = ()
) -> Callable[[Workspace, Mapping[str, Any] | None], tuple[Workspace, dict[str, Any]]]:
    """One run of a net as the body of `jax.lax.scan`: from a workspace and a batch to the next workspace and `outputs`.

    The next workspace has the same blobs, updated, and neither the batch nor any that the net adds.
    """
    names, whole = as_names(outputs), link(net_of(net))
    weights = net.params if isinstance(net, WithWeights) else {}
    parts: dict[tuple[str, ...], tuple[Graph, list[Var]]] = {}

    @brief
    def step(workspace: Mapping[str, Any], batch: Mapping[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        state = unwrap(workspace if isinstance(workspace, Workspace) else Workspace(workspace))
        updated = tuple(name for name, var in whole.final.items() if var.version and name in state.blobs)
        graph, wanted = parts.get(updated) or parts.setdefault(updated, _part(net, [*names, *updated]))
        drawn = {seed: _carried(state, seed, node.site.describe()) for seed, node in streams(graph).items()}
        fed = {} if batch is None else net.to_blobs(batch) if isinstance(net, WithWeights) else batch
        for name in set(map(str, fed)) - whole.final.keys():
            if hint := near(name, {var.name for var in graph.inputs}.difference(map(str, fed))):
                raise MissingBlobError(f"Net {whole.name!r} reads no {name!r}{hint}. Rename it, or leave it out.")
        blobs = {**weights, **state.blobs, **{str(name): x for name, x in fed.items()}}
        with limits_for(net):
            results = evaluate(graph, blobs, drawn)
        made = {var.name: results[var] if var.version else _as_blob(var.name, blobs) for var in wanted}
        used = {seed if seed in state.streams else DEFAULT_STREAM for seed in drawn}
        moved = state.streams | {seed: advanced(state.streams[seed], 1) for seed in used}
        after = wrap(State(state.blobs | {name: made[name] for name in updated}, moved, {}))
        return after if isinstance(workspace, Workspace) else dict(after), {name: release(made[name]) for name in names}

    return step


def _carried(state: State, seed: int, reader: str) -> Value:
    """A carry cannot gain a stream, so one that it lacks follows the default stream."""
    if seed in state.streams:
        return state.streams[seed]
    if DEFAULT_STREAM not in state.streams:
        raise BlobError(f"{reader} draws random numbers. Start from Workspace(blobs, seed=key), which carries them.")
    return state.streams[DEFAULT_STREAM] ^ new_stream(~seed)


def _named(net: Any, outputs: Iterable[str] | None) -> list[str]:
    if not (names := as_names(net_of(net).external_output if outputs is None else outputs)):
        raise MissingBlobError(f"Net {net_of(net).name!r} declares no external_output. Name some with outputs=[...].")
    return names


def _part(net: Any, names: Iterable[str]) -> tuple[Graph, list[Var]]:
    with limits_for(net):
        graph = link(net_of(net))
    wanted = [graph.var(name) for name in names]
    graph = computing(graph, dict.fromkeys(var for var in wanted if var.version))
    require_known(graph.nodes)
    return graph, wanted


def streams_for(graph: Graph, key: jax.Array | None) -> dict[int, Value]:
    if (random_nodes := streams(graph)) and key is None:
        first = next(iter(random_nodes.values()))
        raise BlobError(f"{first.site.describe()} draws random numbers. Pass a fresh PRNG key as `key`.")
    return keyed_streams(key, random_nodes) if key is not None and random_nodes else {}


def evaluate(graph: Graph, blobs: Mapping[str, Any], drawn: dict[int, Value]) -> dict[Var, Value]:
    """The graph's outputs, whether the blobs are traced or not."""
    fed = {var.name: _as_blob(var.name, blobs) for var in graph.inputs if var.name in blobs}
    given = gather(graph.inputs, State(fed, drawn, {}))
    # JAX's 32-bit mode may have narrowed the very blobs that float64 weights are to meet.
    target = rounding(graph, given) if jax.config.jax_enable_x64 else TARGET.get()._replace(rounds_float64=True)
    given |= {var: _as_blob(var.name, blobs) for var in graph.outputs if not var.version}
    return prepare(graph, given, target=target)(given)


def _as_blob(name: str, blobs: Mapping[str, Any]) -> Value:
    """JAX arrays are immutable and nothing is kept, so they need no copy."""
    return value if isinstance(value := read(blobs, name), jax.Array) else admit(name, value)
