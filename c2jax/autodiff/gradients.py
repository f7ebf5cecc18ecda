"""The gradient of a whole net."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from c2jax.autodiff.pullback import cotangent_for
from c2jax.errors import BlobError, MissingBlobError, near
from c2jax.proto import NetDef
from c2jax.runtime.api import as_names, gather, plan_for
from c2jax.runtime.graph import Graph, require_known
from c2jax.runtime.interpret import interpret, known_while_tracing
from c2jax.runtime.node import Node, Site, Var, free_variables, needed
from c2jax.runtime.program import Program
from c2jax.values import Value, describe, is_float, on_host, release
from c2jax.workspace import State, Workspace, read, unwrap


def gradients(
    net: NetDef,
    workspace: Mapping[str, Any],
    cotangents: Mapping[str, Any] | Iterable[str],
    wrt: Iterable[str],
) -> dict[str, Any]:
    """The dense gradient, for each blob in `wrt`, of the sum of the outputs weighted by their `cotangents`.

    `cotangents` maps output names to arrays of their shapes, or to scalars; plain names are weighted by 1.
    A blob that the net reads from the workspace is taken as it was fed, even if the net overwrites it.
    Any other is taken as the net leaves it.
    """
    state = unwrap(Workspace(workspace))
    plan, graph = plan_for(net, {})
    weights = cotangents if isinstance(cotangents, Mapping) else dict.fromkeys(as_names(cotangents), 1.0)
    seeds = {graph.var(name): value for name, value in unwrap(Workspace(weights)).blobs.items()}
    sources = source_variables(graph, state, as_names(wrt))
    strings = any(on_host(state.blobs.get(var.name)) for var in graph.inputs)

    def make() -> Program:
        node = gradient_node(graph.name, graph.nodes, list(seeds), sources, strings)
        return Program([node], node.outputs)

    program = plan.program(("gradients", tuple(seeds), tuple(sources), strings), make)
    readers = {var: graph.inputs.get(var, node) for var, node in program.inputs.items() if not var.run}
    results = program(gather(readers, state) | {seed_of(var): value for var, value in seeds.items()})
    return {var.name: release(value) for var, value in results.items()}


def source_variables(graph: Graph, state: State, names: Sequence[str]) -> list[Var]:
    """The value that each name in `wrt` stands for."""
    sources = []
    for name in dict.fromkeys(names):
        if name not in graph.final and name not in state.blobs:
            hint = near(name, [*graph.final, *state.blobs])
            raise MissingBlobError(f"Neither net {graph.name!r} nor the workspace has a blob {name!r}{hint}.")
        fed = name not in graph.final or Var(name) in graph.inputs
        if fed:
            _require_float(name, read(state.blobs, name))
        sources.append(Var(name) if fed else graph.final[name])
    return sources


def gradient_node(
    net: str, nodes: Sequence[Node], outputs: Sequence[Var], sources: Sequence[Var], host: bool = False
) -> Node:
    """One node that pulls the cotangents of `outputs` back through `nodes`, so it compiles like any other."""
    nodes = needed(nodes, [*outputs, *sources])
    require_known(nodes)
    fed = [var for var in [*sources, *outputs] if not var.version]
    inputs = list(dict.fromkeys([*free_variables(nodes), *fed]))
    known = known_while_tracing(nodes)[1]

    def call(*values: Value, count: Any = None) -> list[Value]:
        given = dict(zip(inputs, values, strict=False))
        inner = [var for var in sources if var.version]
        plain = interpret(needed(nodes, inner), given)
        for var in inner:
            _require_float(var.name, plain[var])

        def function(varied: dict[Var, Value]) -> list[Value]:
            nudged = [_nudged(node, varied) for node in nodes]
            env = interpret(nudged, given | {var: x for var, x in varied.items() if not var.version})
            return [_require_float(var.name, env[var]) for var in outputs]

        results, pull = jax.vjp(function, {v: jnp.zeros_like(plain[v]) if v.version else given[v] for v in sources})
        seeds = [
            cotangent_for(var.name, y, seed if np.ndim(seed) else jnp.broadcast_to(seed, y.shape))
            for var, y, seed in zip(outputs, results, values[len(inputs) :], strict=True)
        ]
        found = pull(seeds)[0]
        return [found[var] for var in sources]

    site = Site(net, -1, "gradients", (), ())
    # A shape that is computed from real data cannot be known while tracing, so then all is evaluated eagerly.
    host = host or any(node.host for node in nodes) or not known.isdisjoint(sources)
    static = () if host else tuple(i for i, var in enumerate(inputs) if var in known)
    results = tuple(var._replace(run=b"gradient") for var in sources)
    return Node(site, call, (*inputs, *map(seed_of, outputs)), results, static=static, host=host, composite=True)


def seed_of(output: Var) -> Var:
    return output._replace(run=b"cotangent")


def _nudged(node: Node, nudges: Mapping[Var, Value]) -> Node:
    """The node with zeros added to some outputs: the gradient of the zeros is the gradient of those blobs."""
    if nudges.keys().isdisjoint(node.outputs):
        return node

    def call(*inputs: Value, count: Any = None) -> list[Value]:
        values = zip(node.outputs, node.call(*inputs, count=count), strict=True)
        return [value + nudges[var] if var in nudges else value for var, value in values]

    return replace(node, call=call)


def _require_float(name: str, value: Value) -> Value:
    if not is_float(value):
        raise BlobError(
            f"Blob {name!r} is {describe(value)}, and only float blobs have gradients. "
            "Leave it out, or cast it to a float."
        )
    return value
