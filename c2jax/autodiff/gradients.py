"""The gradient of a whole net."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from c2jax.errors import BlobError, MissingBlobError, brief, near
from c2jax.ir.analysis import free_variables, known_while_tracing, needed
from c2jax.ir.graph import Graph, Node, Site, Var
from c2jax.ir.interpret import interpret
from c2jax.ir.link import require_known
from c2jax.ir.netdefs import as_names, net_of
from c2jax.ir.table import Operator, Primitive
from c2jax.ir.traits import Traits
from c2jax.kernels.target import targeting
from c2jax.ops.pullback import cotangent_for
from c2jax.passes.partition import MOST_STATIC
from c2jax.proto import NetDef
from c2jax.runtime.cache import cached, graph_bytes
from c2jax.runtime.callers import WithWeights, limits_for, rounding, workspace_for
from c2jax.runtime.nets import gather
from c2jax.runtime.prepare import execute
from c2jax.runtime.spans import link_once
from c2jax.values import Value, describe, is_float, on_host, release
from c2jax.workspace import State, Workspace, read, unwrap


@brief
def gradients(
    net: NetDef | WithWeights,
    workspace: Mapping[str, Any],
    cotangents: Mapping[str, Any] | Iterable[str],
    wrt: Iterable[str],
    *,
    key: jax.Array | None = None,
) -> dict[str, Any]:
    """The dense gradient, for each blob in `wrt`, of the sum of the outputs weighted by their `cotangents`.

    `cotangents` maps output names to arrays of their shapes, or to scalars; plain names are weighted by 1.
    A blob that the net reads from the workspace is taken as it was fed, even if the net overwrites it.
    Any other is taken as the net leaves it. A `Model` and `key` are as for `run`.
    """
    state = unwrap(workspace_for(net, workspace, key))
    graph = link_once(net_of(net))
    weights = cotangents if isinstance(cotangents, Mapping) else dict.fromkeys(as_names(cotangents), 1.0)
    seeds = {graph.var(name): value for name, value in unwrap(Workspace(weights)).blobs.items()}
    sources = source_variables(graph, state, as_names(wrt))
    nodes = needed(graph.nodes, [*seeds, *sources])
    given = values_for(nodes, [*seeds, *sources], state)
    eager = needs_values(nodes, given, sources)
    request = ("gradients", graph, tuple(seeds), tuple(sources), eager)
    backward = cached(request, lambda: (gradient_graph(nodes, list(seeds), sources, eager), graph_bytes(graph)))
    with targeting(rounding(graph, given)), limits_for(net):
        results = execute(backward, given | {seed_of(var): value for var, value in seeds.items()})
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
        on_host(value) or (var in known and (var in sources or var.version or np.size(value) > MOST_STATIC))
        for var, value in given.items()
    )


def gradient_graph(nodes: Sequence[Node], outputs: Sequence[Var], sources: Sequence[Var], eager: bool) -> Graph:
    """One node that pulls the `seed_of` each output back through `nodes`, so it compiles like any other."""
    inputs = dict.fromkeys([*free_variables(nodes), *(var for var in [*sources, *outputs] if not var.version)])
    node = Node(
        _VJP,
        Site("", 0, _VJP.name, (), ()),
        inputs=(*inputs, *map(seed_of, outputs)),
        outputs=tuple(var.derive("gradient") for var in sources),
        arguments={"inputs": tuple(inputs), "sources": tuple(sources), "eager": eager},
        subgraphs={"forward": Graph(tuple(nodes), tuple(outputs))},
    )
    return Graph((node,), node.outputs)


class _Vjp(Operator):
    def traits(self, node: Node) -> Traits:
        known = known_while_tracing(node.subgraphs["forward"].nodes)[1]
        static = tuple(i for i, var in enumerate(node.arguments["inputs"]) if var in known)
        return Traits(static=static, host=node.arguments["eager"], transparent=True)

    def call(self, node: Node, *values: Value, count: Any = None) -> Sequence[Value]:
        forward, inputs, sources = node.subgraphs["forward"], node.arguments["inputs"], node.arguments["sources"]
        given, inner = dict(zip(inputs, values, strict=False)), [var for var in sources if var.version]
        plain = interpret(needed(forward.nodes, inner), given)
        at = {var: given[var] for var in sources if var not in inner}
        at |= {nudge_of(var): jnp.zeros_like(require_float(var.name, plain[var])) for var in inner}

        def function(varied: dict[Var, Value]) -> list[Value]:
            env = interpret(nudged(forward.nodes, inner), given | varied)
            return [require_float(var.name, env[var]) for var in forward.outputs]

        results, pull = jax.vjp(function, at)
        seeds = [
            cotangent_for(var.name, y, seed if np.ndim(seed) else jnp.broadcast_to(seed, y.shape))
            for var, y, seed in zip(forward.outputs, results, values[len(inputs) :], strict=True)
        ]
        (found,) = pull(seeds)
        return [found[nudge_of(var)] for var in sources]


_VJP = _Vjp("gradients")
_ADD = Primitive("Nudge", lambda value, nudge: [value + nudge], transparent=True)


def seed_of(output: Var) -> Var:
    return output.derive("cotangent")


def nudge_of(source: Var) -> Var:
    """The input through which a value is varied: itself if it is fed, or else an amount that is added to it."""
    return source.derive("nudge") if source.version else source


def nudged(nodes: Sequence[Node], inner: Collection[Var]) -> list[Node]:
    """The nodes, with a further one after each that makes a value in `inner`, which adds its nudge."""
    result = []
    for node in nodes:
        before = {var: var.derive("before") for var in node.outputs if var in inner}
        result.append(replace(node, outputs=tuple(before.get(var, var) for var in node.outputs)) if before else node)
        result += [_ADD(node.site, [old, nudge_of(var)], [var]) for var, old in before.items()]
    return result


def require_float(name: str, value: Value) -> Value:
    if not is_float(value):
        raise BlobError(
            f"Blob {name!r} is {describe(value)}, and only float blobs have gradients. "
            "Leave it out, or cast it to a float."
        )
    return value
