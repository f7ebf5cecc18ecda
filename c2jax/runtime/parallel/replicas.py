"""A segment of a net with `gpu_0/`, `gpu_1/`, ... replicas, run as one program with a device for each replica."""

import logging
import weakref
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from graphlib import CycleError
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from cachetools import LRUCache
from jax.sharding import Mesh, PartitionSpec

from c2jax.devices import Device, by_rows, everywhere, move
from c2jax.errors import OperatorError
from c2jax.kernels.target import TARGET
from c2jax.ops.checks import require
from c2jax.runtime.interpret import interpret
from c2jax.runtime.node import Node, Var
from c2jax.runtime.parallel.placement import gathered_on
from c2jax.runtime.parallel.twins import AXIS, Family, Fold, Scopes
from c2jax.runtime.segment import Segment
from c2jax.values import Value, adopt

_copies: dict[tuple[int, Device], jax.Array] = {}  # of arrays that lie on the wrong device, for as long as they live


def is_pinned() -> bool:
    """Whether the caller has said where nets run."""
    return bool(TARGET.get().device or TARGET.get().mesh or jax.config.jax_default_device)


def mesh_for(scopes: Scopes) -> Mesh | None:
    """The devices with the replicas' numbers, or else the first ones. None if there are too few."""
    if (count := len(scopes.ids)) < 2 or count > len(devices := jax.local_devices()):
        return None
    return Mesh(np.array([devices[i] for i in (scopes.ids if scopes.ids[-1] < len(devices) else range(count))]), AXIS)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Stack:
    """One array from each device, joined along the first axis. That copies nothing, unless they are scalars."""

    rows: jax.Array
    scalar: bool = field(metadata={"static": True})

    @classmethod
    def of(cls, value: Value) -> "_Stack":
        require(np.size(value) > 0, "an empty blob cannot be spread over devices")
        return cls(jnp.atleast_1d(value), np.ndim(value) == 0)

    @classmethod
    def joined(cls, values: Sequence[Value], mesh: Mesh) -> "_Stack":
        parts = [cls.of(_on(device, adopt(x))) for device, x in zip(mesh.devices, values, strict=True)]
        rows = [part.rows for part in parts]
        shape = (len(rows) * len(rows[0]), *rows[0].shape[1:])
        return cls(jax.make_array_from_single_device_arrays(shape, by_rows(mesh), rows), parts[0].scalar)

    def value(self, device: Device | None = None) -> jax.Array:
        rows = (
            next(each.data for each in self.rows.addressable_shards if each.device == device) if device else self.rows
        )
        return rows.reshape(()) if self.scalar else rows


def _on(device: Device, array: jax.Array) -> jax.Array:
    """Weights that are only read would otherwise travel on every run."""
    if array.sharding.device_set == {device}:
        return array
    if len(array.sharding.device_set) > 1:
        return move(array, device)
    if (key := (id(array), device)) not in _copies:
        _copies[key] = move(array, device)
        weakref.finalize(array, _copies.pop, key, None)
    return _copies[key]


def _unstacked(tree: Any, device: Device | None = None) -> Any:
    return jax.tree.map(lambda stack: stack.value(device), tree, is_leaf=lambda x: isinstance(x, _Stack))


class Replicated:
    """Stands in for a segment, which still serves whatever is irregular, on the first device.

    A failed check is also left to the segment, whose message names the right replica.
    """

    def __init__(self, segment: Segment, scopes: Scopes, mesh: Mesh) -> None:
        self.segment, self.scopes, self.mesh = segment, scopes, mesh
        self.fed = scopes.families(var for var in segment.inputs if var not in segment.keyed)
        self.made = scopes.families(segment.outputs)
        self.common, self.lone = _others(segment.inputs, self.fed), _others(segment.outputs, self.made)
        self.refused: LRUCache[Hashable, bool] = LRUCache(64)

    def __call__(self, env: Mapping[Var, Value]) -> Mapping[Var, Value]:
        if is_pinned():
            return self.segment(env)
        types = {
            var: (getattr(env[var], "shape", None), getattr(env[var], "dtype", None)) for var in self.segment.inputs
        }
        signature = tuple(types.values())
        regular = all(len({types[var] for var in family}) == 1 and types[family[0]][1] for family in self.fed)
        if not regular or signature in self.refused or not self.folded:
            return self._on_one_device(env)
        try:
            return self._on_mesh(self.folded, env)
        except OperatorError as error:
            results = self._on_one_device(env)
            self.refused[signature] = True
            logging.getLogger("c2jax").info("The replicas of a net run on one device, because of this: %s", error)
            return results

    @cached_property
    def folded(self) -> Segment | None:
        """A segment of one node, whose variables are the stacks of the families and then the other blobs."""
        nodes = self.segment.nodes
        twins = self.scopes.twins(nodes)
        if not (twins and self.fed) or any(node.unsafe for node in nodes):
            return None
        try:
            fold = Fold(nodes, twins, self.fed)
        except CycleError:
            return None
        inputs = (*map(fold.own, self.fed), *self.common)
        outputs = (*map(fold.own, self.made), *map(fold.common, self.lone))
        static = tuple(i for i, var in enumerate(inputs) if var in self.segment.keyed)
        results = tuple(Var(str(i), 1, b"stack") for i in range(len(outputs)))
        call = partial(self._evaluate, fold.nodes, inputs, outputs)
        return Segment([Node(nodes[0].site, call, inputs, results, static=static)], results, {})

    def _evaluate(self, nodes: Sequence[Node], inputs: Family, outputs: Family, *values: Value, count: Any) -> Any:
        given = dict(zip(inputs, values, strict=True))

        def on_each_device(stacks: Sequence[_Stack], common: Sequence[Value]) -> list[Any]:
            traced = dict(zip(inputs, [*_unstacked(stacks), *common], strict=True))
            env = interpret(nodes, traced | {var: given[var] for var in self.segment.keyed})
            return jax.tree.map(_Stack.of, [env[var] for var in outputs])

        spread, whole = PartitionSpec(AXIS), PartitionSpec()
        mapped = jax.shard_map(
            on_each_device, mesh=self.mesh, in_specs=(spread, whole), out_specs=spread, check_vma=False
        )
        return mapped(values[: len(self.fed)], values[len(self.fed) :])

    def _on_mesh(self, folded: Segment, env: Mapping[Var, Value]) -> dict[Var, Value]:
        stacks = [_Stack.joined([env[var] for var in family], self.mesh) for family in self.fed]
        common = move([env[var] for var in self.common], everywhere(self.mesh))
        results = list(folded(dict(zip(folded.inputs, [*stacks, *common], strict=True))).values())
        homes = [*(zip(family, self.mesh.devices, strict=True) for family in self.made)]
        homes += [zip([var], self.mesh.devices[self.scopes.place(var.name) or 0 :], strict=False) for var in self.lone]
        return {var: _unstacked(x, device) for x, home in zip(results, homes, strict=True) for var, device in home}

    def _on_one_device(self, env: Mapping[Var, Value]) -> Mapping[Var, Value]:
        return self.segment(gathered_on(self.mesh.devices[0], {var: env[var] for var in self.segment.inputs}))


def _others(variables: Sequence[Var], families: Sequence[Family]) -> list[Var]:
    members = {var for family in families for var in family}
    return [var for var in variables if var not in members]
