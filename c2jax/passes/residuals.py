"""Let a pullback use the residuals of its forward node. XLA merges most repeated work by itself, but not a loop."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from c2jax.ir.graph import Graph, Node
from c2jax.ir.table import Wrapper, wrapped
from c2jax.ir.traits import Traits
from c2jax.ops.pullback import PULLBACK, linearize, pull_back
from c2jax.values import Value


class _Linearize(Wrapper):
    """The forward node of the pullback that it wraps, with the residuals for a last output."""

    def traits(self, node: Node) -> Traits:
        return wrapped(wrapped(node)).traits

    def call(self, node: Node, *inputs: Value, count: Any = None) -> Sequence[Value]:
        outputs, residuals = linearize(wrapped(node), inputs, wrapped(node).arguments["seeded"])
        return [*outputs, residuals]


class _PullBack(Wrapper):
    """The pullback that it wraps, with the residuals for a last input."""

    def call(self, node: Node, *inputs: Value, count: Any = None) -> Sequence[Value]:
        return pull_back(wrapped(node), inputs[-1], inputs[:-1])


LINEARIZE, PULL_BACK = _Linearize("Linearize"), _PullBack("PullBack")


def share_residuals(graph: Graph) -> Graph:
    """Residuals are no arrays, so the graph must be traced as a whole afterwards."""
    makers = {node.outputs: node for node in graph.nodes if node.traits.costly and node.op is not LINEARIZE}
    replaced = {}
    for node in graph.nodes:
        if node.op is PULLBACK and (forward := makers.pop(wrapped(node).outputs, None)):
            residuals = forward.outputs[0].derive("residuals")
            outputs = (*forward.outputs, residuals)
            replaced[forward] = LINEARIZE(node, site=forward.site, inputs=forward.inputs, outputs=outputs)
            replaced[node] = PULL_BACK(node, inputs=(*node.inputs, residuals))
    return replace(graph, nodes=tuple(replaced.get(node, node) for node in graph.nodes)) if replaced else graph
