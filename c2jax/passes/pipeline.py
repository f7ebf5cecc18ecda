"""The order of the passes, for models, scripts and training nets alike.

Between the two groups a `Program` applies `partition`, and merges `replicas` where there are devices for them.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from c2jax.ir.graph import Graph, Var
from c2jax.ir.link import require_known
from c2jax.kernels.target import Target, platform
from c2jax.passes.affine import fold_affine, merge_affine
from c2jax.passes.barriers import bound_fusion, order_reads_before_updates
from c2jax.passes.constants import Evaluate, bind_branches, drop_unused_constants, fold_constants, prune
from c2jax.passes.layout import channels_last
from c2jax.passes.padding import Axis, pad
from c2jax.passes.residuals import share_residuals
from c2jax.passes.unfuse import unfuse


def optimize(
    graph: Graph,
    outputs: Sequence[Var] | None,
    ranks: Mapping[Var, int | None],
    target: Target,
    evaluate: Evaluate,
    defer: bool = False,
) -> Graph:
    """The passes that need no more than the ranks of the inputs. With no `outputs`, every node must still run."""
    if outputs is not None:
        graph = prune(graph, outputs)
    require_known(graph.nodes)
    if not target.tune:
        return drop_unused_constants(replace(graph, notes=("tune=False turns the optimisations off",)))
    if outputs is not None:
        graph = bind_branches(fold_constants(graph, evaluate))
    graph = channels_last(fold_affine(unfuse(graph)), ranks, platform(target), defer and not target.mesh)
    return drop_unused_constants(merge_affine(graph))


def specialize(segment: Graph, donated: Collection[Var], axes: Sequence[Axis]) -> Graph:
    """The passes for one executable of a segment. `axes` are the ragged ones that arrive padded."""
    graph = pad(segment, axes)
    return bound_fusion(order_reads_before_updates(share_residuals(graph), donated))
