"""A segment of a net with `gpu_0/`, `gpu_1/`, ... replicas, run as one program with a device for each replica."""

import logging
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from cachetools import LRUCache
from jax.sharding import Mesh, PartitionSpec

from c2jax.backends.sharded.placement import gathered_on
from c2jax.devices import Device, by_rows, everywhere, move
from c2jax.errors import OperatorError
from c2jax.ir.analysis import known_while_tracing
from c2jax.ir.graph import Graph, Node, Var
from c2jax.ir.interpret import interpret
from c2jax.ir.shapes import abstract
from c2jax.ir.table import Operator
from c2jax.ir.traits import Traits
from c2jax.kernels.target import TARGET, Target
from c2jax.passes.replicas import AXIS, Scopes, family_var, merge_replicas, others, why_not_merged
from c2jax.values import Value, adopt, type_key

Run = Callable[[Mapping[Var, Value]], Mapping[Var, Value]]

_copies: dict[tuple[int, Device], jax.Array] = {}  # of arrays that lie on the wrong device, for as long as they live


def is_pinned(target: Target) -> bool:
    """Whether the caller has said where nets run."""
    return bool(target.device or target.mesh or jax.config.jax_default_device)


class Replicas(NamedTuple):
    scopes: Scopes
    mesh: Mesh


def find_replicas(graph: Graph) -> Replicas | None:
    """They get the devices with their numbers, or else the first ones. None if there are too few of either."""
    if len(devices := jax.local_devices()) < 2 or not 2 <= len((scopes := Scopes(graph.nodes)).ids) <= len(devices):
        return None
    numbers = scopes.ids if scopes.ids[-1] < len(devices) else range(len(scopes.ids))
    return Replicas(scopes, Mesh(np.array([devices[i] for i in numbers]), AXIS))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Stack:
    """One array from each device, joined along the first axis. That copies nothing, unless they are scalars."""

    rows: jax.Array
    scalar: bool = field(metadata={"static": True})

    @classmethod
    def of(cls, value: Value) -> "_Stack":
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


class _ShardMap(Operator):
    """Its body on each device. The first `stacks` inputs and all outputs are `_Stack`s."""

    def traits(self, node: Node) -> Traits:
        return Traits(static=node.arguments["static"])

    def call(self, node: Node, *inputs: Value, count: Any = None) -> Sequence[Value]:
        body, stacks = node.subgraphs["body"], node.arguments["stacks"]
        known = {node.inputs[i]: inputs[i] for i in node.traits.static}

        def on_each_device(own: Sequence[_Stack], common: Sequence[Value]) -> list[Any]:
            env = interpret(body.nodes, dict(zip(node.inputs, [*_unstacked(own), *common], strict=True)) | known)
            return list(jax.tree.map(_Stack.of, [env[var] for var in body.outputs]))

        mesh, spread, whole = node.arguments["mesh"], PartitionSpec(AXIS), PartitionSpec()
        mapped = jax.shard_map(on_each_device, mesh=mesh, in_specs=(spread, whole), out_specs=spread, check_vma=False)
        return list(mapped(inputs[:stacks], inputs[stacks:]))


_SHARD_MAP = _ShardMap("ShardMap")


class Replicated:
    """Runs a segment on a mesh. Whatever is irregular runs on the first device instead."""

    def __init__(self, graph: Graph, replicas: Replicas, compile: Callable[[Graph], Run]) -> None:
        self.graph, (self.scopes, self.mesh), self.compile = graph, replicas, compile
        self.known = known_while_tracing(graph.nodes)[1].intersection(graph.inputs)
        self.fed = self.scopes.families(var for var in graph.inputs if var not in self.known)
        self.made = self.scopes.families(graph.outputs)
        self.common, self.lone = others(graph.inputs, self.fed), others(graph.outputs, self.made)
        self._refusals: LRUCache[Hashable, str | None] = LRUCache(64)

    def __call__(self, env: Mapping[Var, Value], segment: Run) -> Mapping[Var, Value]:
        if is_pinned(TARGET.get()):
            return segment(env)
        inputs = {var: env[var] for var in self.graph.inputs}
        if self.why_not(inputs):
            return segment(gathered_on(self.mesh.devices[0], inputs))
        try:
            return self._on_mesh(inputs)
        except OperatorError:
            segment(gathered_on(self.mesh.devices[0], inputs))  # fails too, and names the right replica
            raise

    def why_not(self, inputs: Mapping[Var, Value]) -> str | None:
        key = (
            *map(type_key, inputs.values()),
            *(np.asarray(x).tobytes() for var, x in inputs.items() if var in self.known),
        )
        if key not in self._refusals:
            self._refusals[key] = why_not_merged(self.graph, self.scopes, self.fed, abstract(inputs, self.known))
            if reason := self._refusals[key]:
                logging.getLogger("c2jax").info("The replicas of a net run on one device, because %s", reason)
        return self._refusals[key]

    @cached_property
    def merged(self) -> Graph:
        """One node, whose variables are the stacks of the families and then the other blobs."""
        body = merge_replicas(self.graph, self.scopes, self.fed, self.made)
        inputs = (*(family_var(family, index) for index, family in enumerate(self.fed)), *self.common)
        outputs = tuple(Var("", role=f"stack {index}") for index in range(len(body.outputs)))
        static = tuple(i for i, var in enumerate(inputs) if var in self.known)
        arguments = {"mesh": self.mesh, "stacks": len(self.fed), "static": static}
        return Graph((Node(_SHARD_MAP, self.graph.nodes[0].site, inputs, outputs, arguments, {"body": body}),), outputs)

    @cached_property
    def _run_merged(self) -> Run:
        return self.compile(self.merged)

    def _on_mesh(self, env: Mapping[Var, Value]) -> dict[Var, Value]:
        stacks = [_Stack.joined([env[var] for var in family], self.mesh) for family in self.fed]
        common = move([env[var] for var in self.common], everywhere(self.mesh))
        results = self._run_merged(dict(zip(self.merged.inputs, [*stacks, *common], strict=True))).values()
        homes = [*(zip(family, self.mesh.devices, strict=True) for family in self.made)]
        homes += [zip([var], self.mesh.devices[self.scopes.place(var.name) or 0 :], strict=False) for var in self.lone]
        return {var: _unstacked(x, device) for x, home in zip(results, homes, strict=True) for var, device in home}
