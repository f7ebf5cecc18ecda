"""The gradient of a whole net."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from c2jax.autodiff.pullback import cotangent_for
from c2jax.errors import BlobError, MissingBlobError, near
from c2jax.proto import NetDef
from c2jax.runtime.api import as_names, gather
from c2jax.runtime.graph import Graph, require_known
from c2jax.runtime.interpret import interpret, known_while_tracing
from c2jax.runtime.linked import link_once
from c2jax.runtime.node import Node, Site, Var, free_variables, needed
from c2jax.runtime.program import MOST_KEYED, Program
from c2jax.values import Value, describe, is_float, on_host, release
from c2jax.workspace import State, Workspace, read, unwrap


def gradients(
    net: NetDef, workspace: Mapping[str, Any], cotangents: Mapping[str, Any] | Iterable[str], wrt: Iterable[str]
) -> dict[str, Any]:
    """The dense gradient, for each blob in `wrt`, of the sum of the outputs weighted by their `cotangents`.

    `cotangents` maps output names to arrays of their shapes, or to scalars; plain names are weighted by 1.
    A blob that the net reads from the workspace is taken as it was fed, even if the net overwrites it.
    Any other is taken as the net leaves it.
    """
    state = unwrap(Workspace(workspace))
    linked = link_once(net, {})
    graph = linked.graph
    weights = cotangents if isinstance(cotangents, Mapping) else dict.fromkeys(as_names(cotangents), 1.0)
    seeds = {graph.var(name): value for name, value in unwrap(Workspace(weights)).blobs.items()}
    sources = source_variables(graph, state, as_names(wrt))
    nodes = needed(graph.nodes, [*seeds, *sources])
    given = values_for(nodes, [*seeds, *sources], state)
    eager = needs_values(nodes, given, sources)
    key = ("gradients", tuple(seeds), tuple(sources), eager)
    program = linked.program(key, lambda: gradient_program(nodes, list(seeds), sources, eager))
    results = program(given | {seed_of(var): value for var, value in seeds.items()})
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
            require_float(name, read(state.blobs, name))
        sources.append(Var(name) if fed else graph.final[name])
    return sources


def values_for(nodes: Sequence[Node], ends: Sequence[Var], state: State) -> dict[Var, Value]:
    """What the nodes read from the workspace, and those of `ends` that come straight from it."""
    require_known(nodes)
    return gather(free_variables(nodes), state) | {v: read(state.blobs, v.name) for v in ends if not v.version}


def needs_values(nodes: Sequence[Node], given: Mapping[Var, Value], sources: Collection[Var]) -> bool:
    """Whether the nodes cannot be one computation, so that they have to be differentiated step by step."""
    known = known_while_tracing(nodes)[1]
    return any(node.host for node in nodes) or any(
        on_host(value) or (var in known and (var in sources or var.version or np.size(value) > MOST_KEYED))
        for var, value in given.items()
    )


def gradient_program(nodes: Sequence[Node], outputs: Sequence[Var], sources: Sequence[Var], eager: bool) -> Program:
    """One node that pulls the `seed_of` each output back through `nodes`, so it compiles like any other."""
    inputs = list(dict.fromkeys([*free_variables(nodes), *(v for v in [*sources, *outputs] if not v.version)]))
    inner = [var for var in sources if var.version]

    def call(*values: Value, count: Any = None) -> list[Value]:
        given = dict(zip(inputs, values, strict=False))
        plain = interpret(needed(nodes, inner), given)
        at = {var: given[var] for var in sources if var not in inner}
        at |= {nudge_of(var): jnp.zeros_like(require_float(var.name, plain[var])) for var in inner}

        def function(varied: dict[Var, Value]) -> list[Value]:
            env = interpret(nudged(nodes, inner), given | varied)
            return [require_float(var.name, env[var]) for var in outputs]

        results, pull = jax.vjp(function, at)
        seeds = [
            cotangent_for(var.name, y, seed if np.ndim(seed) else jnp.broadcast_to(seed, y.shape))
            for var, y, seed in zip(outputs, results, values[len(inputs) :], strict=True)
        ]
        (found,) = pull(seeds)
        return [found[nudge_of(var)] for var in sources]

    known = known_while_tracing(nodes)[1]
    node = Node(
        Site("", 0, "gradients", (), ()),
        call,
        inputs=(*inputs, *map(seed_of, outputs)),
        outputs=tuple(var._replace(run=b"gradient") for var in sources),
        static=tuple(i for i, var in enumerate(inputs) if var in known),
        host=eager,
        nested=tuple(inner for node in nodes for inner in node.nested),  # the compiler's options depend on them
        composite=True,
    )
    return Program([node], node.outputs)


def seed_of(output: Var) -> Var:
    return output._replace(run=b"cotangent")


def nudge_of(source: Var) -> Var:
    """The input through which a value is varied: itself if it is fed, or else an amount that is added to it."""
    return source._replace(run=b"nudge") if source.version else source


def nudged(nodes: Sequence[Node], inner: Collection[Var]) -> list[Node]:
    """The nodes, with a further one after each that makes a value in `inner`, which adds its nudge."""
    result = []
    for node in nodes:
        before = {var: var._replace(run=b"before") for var in node.outputs if var in inner}
        result.append(replace(node, outputs=tuple(before.get(var, var) for var in node.outputs)) if before else node)
        result += [Node(node.site, _add, (old, nudge_of(var)), (var,), composite=True) for var, old in before.items()]
    return result


def _add(value: Value, nudge: Value, count: Any = None) -> list[Value]:
    return [value + nudge]


def require_float(name: str, value: Value) -> Value:
    if not is_float(value):
        raise BlobError(
            f"Blob {name!r} is {describe(value)}, and only float blobs have gradients. "
            "Leave it out, or cast it to a float."
        )
    return value
