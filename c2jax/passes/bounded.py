"""Forms that can be traced, for host operators whose sizes have a bound that shapes alone tell.

A list that one of these makes is padded with zeros up to that bound. Lists that it reads may be padded too.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from c2jax.ir.graph import Node
from c2jax.ir.table import Primitive
from c2jax.kernels import prng
from c2jax.kernels.segments import ids_from_lengths
from c2jax.ops.checks import require, require_same_dtype
from c2jax.values import Value

LIST_OUTPUTS = {"MergeIdLists": (1, 0), "SparseDropoutWithReplacement": (0, 1)}
"""The slots of the items and of the lengths that an operator makes."""


def bounded(node: Node) -> Node | None:
    """The node in its bounded form, if it has one."""
    if not (form := _FORMS.get(node.op.name)) or (form is _RESERVOIR and len(node.site.inputs) > 4):
        return None  # that one would need a hash table of the objects in its reservoir
    salt = {"salt": node.salt} if node.traits.random else {}
    return form(node.site, node.inputs, node.outputs, **node.arguments, **salt)


def positions(lengths: Value, capacity: int) -> tuple[Value, Value]:
    """For each row of a list, its example and its place there. Padding belongs to an example past the last."""
    ends, rows = jnp.cumsum(lengths, dtype=np.int32), jnp.arange(capacity, dtype=np.int32)
    owners = ids_from_lengths(lengths, capacity)
    return owners, rows - jnp.concatenate([np.zeros(1, np.int32), ends])[owners]


def _merge(*lengths_and_ids: Value) -> Sequence[Value]:
    lengths, lists = lengths_and_ids[::2], [ids.ravel() for ids in lengths_and_ids[1::2]]
    require(len(lengths) == len(lists) > 0, "its inputs must be pairs of lengths and ids")
    require(len({sizes.shape for sizes in lengths}) == 1, "all its lists must have equally many examples")
    require_same_dtype(*lists)
    owners = jnp.concatenate([ids_from_lengths(sizes, len(ids)) for sizes, ids in zip(lengths, lists, strict=True)])
    owners, ids = jax.lax.sort((owners, jnp.concatenate(lists)), num_keys=2)
    repeated = (owners == jnp.roll(owners, 1)) & (ids == jnp.roll(ids, 1)) & (np.arange(len(ids)) > 0)
    kept = ~repeated & (owners < len(lengths[0]))
    places = jnp.where(kept, jnp.cumsum(kept, dtype=np.int32) - 1, len(ids))
    sizes = jax.ops.segment_sum(kept.astype(np.int32), owners, len(lengths[0]))
    return sizes, jnp.zeros_like(ids).at[places].set(ids, mode="drop")


def _drop_lists(
    ids: Value, lengths: Value, stream: Value, *, salt: int, ratio: float, replacement_value: int
) -> Sequence[Value]:
    dropped = prng.uniform(prng.key_of(stream, salt), lengths.shape) < ratio
    sizes = jnp.where(dropped, 1, lengths)
    owners, places = positions(sizes, len(ids) + len(lengths))
    sources = jnp.where(dropped, len(ids), jnp.cumsum(lengths) - lengths)
    rows = jnp.append(sources, len(ids) + 1)[owners] + places
    pool = jnp.concatenate([ids, jnp.array([replacement_value], ids.dtype)])
    return pool.at[rows].get(mode="fill", fill_value=0), sizes


def _last_n(
    buffer: Value, cursor: Value, data: Value, mutex: Value = None, visited: Value = None, *, num_to_collect: int
) -> Sequence[Value]:
    ring, fresh = _grown(buffer, data, num_to_collect), data[-num_to_collect:]
    at = cursor.reshape(()) * (np.size(buffer) > 0 and len(data) <= num_to_collect)
    ring = ring.at[(at + np.arange(len(fresh), dtype=np.int32)) % num_to_collect].set(jax.lax.stop_gradient(fresh))
    after = ((at + len(fresh)) % num_to_collect).reshape(cursor.shape)
    return (ring, after) if visited is None else (ring, after, visited + len(data))


def _reservoir(
    reservoir: Value, visited: Value, data: Value, mutex: Value, stream: Value, *, salt: int, num_to_collect: int
) -> Sequence[Value]:
    sample, rows = _grown(reservoir, data, num_to_collect), jnp.arange(len(data), dtype=np.int32)
    seen = visited.reshape(()) + rows
    drawn = jax.random.randint(prng.key_of(stream, salt), rows.shape, 0, seen + 1)
    slots = jnp.where(seen < num_to_collect, seen, drawn)
    latest = jnp.full(len(sample), -1, np.int32).at[slots].max(rows, mode="drop")
    pool = jnp.concatenate([sample, jax.lax.stop_gradient(data)])
    return pool[jnp.where(latest < 0, np.arange(len(sample)), len(sample) + latest)], visited + len(data)


def _grown(kept: Value, data: Value, most: int) -> Value:
    """The rows that a collector has kept, with room for those of `data`."""
    kept = kept if kept is not None and np.size(kept) else data[:0]
    require(kept.shape[1:] == data.shape[1:] and kept.dtype == data.dtype, "its rows differ from those that it kept")
    return jnp.concatenate([kept, jnp.zeros_like(data)])[:most]


class _Form(Primitive):
    def call(self, node: Node, *inputs: Value, count: Value = None) -> Sequence[Value]:
        return super().call(node, *inputs)[: len(node.outputs)]


_RESERVOIR = _Form("ReservoirSampling:bounded", _reservoir, differentiable=False, optional=(0,))
_FORMS = {
    "MergeIdLists": _Form("MergeIdLists:bounded", _merge, differentiable=False, wide=True),
    "SparseDropoutWithReplacement": _Form("SparseDropout:bounded", _drop_lists, differentiable=False, wide=True),
    "LastNWindowCollector": _Form("LastNWindowCollector:bounded", _last_n, differentiable=False, optional=(0,)),
    "ReservoirSampling": _RESERVOIR,
}
