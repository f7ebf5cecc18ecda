"""The pass that gives nodes their native kernels. It comes last, so no other pass needs to know of them."""

from dataclasses import replace

import c2jax.backends.cpu.kernels  # noqa: F401 (it fills KERNELS)
from c2jax.backends.cpu.fusion import fuse
from c2jax.backends.cpu.kernel import KERNELS, native
from c2jax.backends.cpu.library import Library, active
from c2jax.backends.cpu.relus import fuse_relus
from c2jax.ir.graph import Graph, Node
from c2jax.ir.table import wrapped
from c2jax.kernels.target import Target, platform


def library_for(target: Target) -> Library | None:
    return active() if target.tune and not target.mesh and platform(target) == "cpu" else None


def choose_kernels(graph: Graph, library: Library | None) -> Graph:
    """Subgraphs and gradients get theirs too. Subgraphs are not fused, since their operators may read any variable."""
    return fuse(_choose_each(graph, library), library) if library else graph


def _choose_each(graph: Graph, library: Library) -> Graph:
    return replace(graph, nodes=tuple(_choose(node, library) for node in fuse_relus(graph).nodes))


def _choose(node: Node, library: Library) -> Node:
    if node.host:  # one that runs a subgraph prepares it first
        return node
    if "of" in node.arguments:
        node = replace(node, arguments={**node.arguments, "of": _choose(wrapped(node), library)})
    if node.subgraphs:
        node = replace(node, subgraphs={name: _choose_each(each, library) for name, each in node.subgraphs.items()})
    return replace(node, op=native(node.op, library)) if node.op in KERNELS else node
