"""How a net's blobs lie on a mesh.

c2jax only lays out the inputs and the outputs. XLA partitions the program and writes the collectives, so the
answers are those of one device. Batches and tables are split by rows. Id lists are not: they are small, their
lengths need not divide, and every part of a table needs all of them.
"""

from collections.abc import Mapping, Sequence, Set

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding

from c2jax.backends.sharded import hosts
from c2jax.devices import by_rows, everywhere, is_split, move, require_divisible
from c2jax.ir.analysis import free_variables
from c2jax.ir.graph import STREAM, Node, Var
from c2jax.values import Value, on_host


class Spreader:
    """Puts the inputs of some nodes on a mesh."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.nodes = nodes
        self.lists = _id_lists(nodes).union(node.inputs[i] for node in nodes for i in node.traits.static)
        self.updates = [updated for node in nodes if (updated := _updated(node))]
        self.tables = {node.inputs[node.traits.lookup[0]] for node in nodes if node.traits.lookup}.union(*self.updates)

    def __call__(self, given: Mapping[Var, Value], mesh: Mesh, split: Set[str]) -> dict[Var, Value]:
        tensors = {v: x for v, x in given.items() if v.version != STREAM and x is not None and not on_host(x)}
        named, placed = self.named(tensors, split), dict(given)
        divided = named - self.lists
        away = {var: value for var, value in tensors.items() if not _lies_on(mesh, value)}
        if mesh.is_multi_process:
            hosts.require_compiled(self.nodes, given)
            if own := away | {var: value for var, value in given.items() if var.version == STREAM}:
                placed |= hosts.assemble(mesh, own, named - self.tables, divided)
            away = {}
        for var in tensors:
            if var in divided and (var in away or (mesh.size > 1 and not is_split(placed[var]))):
                require_divisible(var.name, placed[var], mesh.size)
                placed[var] = move(placed[var], by_rows(mesh))
            elif var in away:
                placed[var] = move(placed[var], everywhere(mesh))
        return placed

    def named(self, tensors: Mapping[Var, Value], split: Set[str]) -> set[Var]:
        """What is in `split` or is split already, and the optimizer's state for those."""
        named = {var for var, value in tensors.items() if var.name in split or is_split(value)}
        for updated in (each & tensors.keys() for each in self.updates if not each.isdisjoint(named)):
            rows = {np.shape(tensors[var])[:1] for var in updated & named}
            named |= {var for var in updated if np.shape(tensors[var])[:1] in rows}
        return named


def _lies_on(mesh: Mesh, value: Value) -> bool:
    return all(getattr(getattr(x, "sharding", None), "mesh", None) == mesh for x in jax.tree.leaves(value))


def _id_lists(nodes: Sequence[Node]) -> set[Var]:
    """The variables whose length has nothing to do with the size of the batch."""
    lists: set[Var] = set()
    for node in reversed(nodes):
        reduces = node.traits.counted and node.traits.differentiable and not node.traits.ragged_outputs
        if reduces or any(node.outputs[i] in lists for i in node.traits.ragged_outputs):
            lists.update(node.inputs[i] for i in node.traits.ragged)
        elif not lists.isdisjoint(node.outputs[:1]):  # ids may be cast or hashed on their way
            lists.update(node.inputs[i] for i in node.traits.rows)
    return lists


def _updated(node: Node) -> set[Var]:
    """What an optimizer changes in place. An operator with one input, such as StopGradient, is none."""
    written = {var.name for var in node.outputs if not node.traits.differentiable and len(node.inputs) > 1}
    return {var for var in node.inputs if var.name in written}


def split_rows(inputs: Mapping[Var, Value], layouts: Mapping[Var, NamedSharding]) -> frozenset[int]:
    """How many rows the inputs have that are split over the whole mesh. A tracer does not tell its layout."""
    shapes = [(inputs[var].shape, layout) for var, layout in layouts.items() if inputs[var].shape]
    return frozenset(s[0] for s, layout in shapes if layout.shard_shape(s)[0] * layout.mesh.size == s[0])


def kept_layouts(
    env: Mapping[Var, Value], nodes: Sequence[Node], before: Mapping[Var, NamedSharding], mesh: Mesh, split: Set[str]
) -> dict[Var, NamedSharding]:
    """The layouts that XLA is not free to choose, given those of the inputs.

    A blob that is updated stays as it lay, or each step would compile anew. One that is named in `split` and made
    here is born split, and so is what is made in its likeness, such as an optimizer's state.
    """
    old = {var.name: (np.shape(env[var]), layout) for var, layout in before.items()}
    rows: dict[Var, tuple[int, ...]] = {}  # for what derives from a blob that is born split, that blob's rows
    layouts, fed = {}, {var.name for var in free_variables(nodes)}
    for node in nodes:
        inherited = next((rows[var] for var in node.inputs if var in rows), None)
        for var in node.outputs:
            shape = getattr(env[var], "shape", None)
            if var.name in split and var.name not in fed:
                require_divisible(var.name, env[var], mesh.size)
                rows[var] = env[var].shape[:1]
            elif inherited:
                rows[var] = inherited
            if var.name in old and old[var.name][0] == shape:
                layouts[var] = old[var.name][1]
            elif shape and rows.get(var) == shape[:1]:
                layouts[var] = by_rows(mesh)
    return layouts
