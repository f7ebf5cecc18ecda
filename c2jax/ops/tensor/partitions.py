"""Partitioning rows among several tensors, and merging them again."""

from collections.abc import Sequence

import numpy as np
from jax import Array

from c2jax.kernels.gather import array_module, pick
from c2jax.ops.checks import known, require, require_alike, require_in_range, require_positive, require_vector
from c2jax.ops.registry import operator
from c2jax.ops.sizes import OBJECT_BYTES, require_room
from c2jax.ops.sparse.run_lengths import host_run_ids, known_lengths
from c2jax.ops.tensors import Concrete, Int, Ints
from c2jax.values import Value

__all__ = ["boolean_unmask", "gather_by_key", "key_split", "lengths_partition", "partition"]


def _members(shard: np.ndarray, shards: int) -> list[np.ndarray]:
    """The rows of each shard."""
    return np.split(np.argsort(shard, stable=True), np.bincount(shard, minlength=shards).cumsum()[:-1])


def _partition(keys: Array, others: Sequence[Array], pack: bool, shards: int) -> list[tuple[np.ndarray, list[Value]]]:
    """For each shard, its rows and those rows of every tensor."""
    require(all(x.shape[: keys.ndim] == keys.shape for x in others), "all its tensors must start with the keys' shape")
    ids = known(keys, "keys")
    tensors = [ids // shards if pack else ids, *others]
    return [
        (rows, [pick([x], rows, axes=keys.ndim) for x in tensors]) for rows in _members(ids.ravel() % shards, shards)
    ]


def _shards(num_outputs: int, num_inputs: int) -> int:
    require(num_outputs > 0 and num_outputs % num_inputs == 0, "it needs {} outputs for each shard", num_inputs)
    return num_outputs // num_inputs


@operator("Partition", host=True)
def partition(keys: Int, *others: Array, pack_first_input: bool = False, num_outputs: int) -> tuple[Array, ...]:
    """All inputs for shard 0, then for shard 1, and so on. A key belongs to the shard `key % shards`.

    With `pack_first_input` the keys become `key // shards`.
    """
    parts = _partition(keys, others, pack_first_input, _shards(num_outputs, 1 + len(others)))
    return tuple(x for _, tensors in parts for x in tensors)


@operator("LengthsPartition", host=True)
def lengths_partition(
    lengths: Ints, keys: Int, *others: Array, pack_first_input: bool = False, num_outputs: int
) -> tuple[Value, ...]:
    """Partition for runs of keys: each shard starts with the lengths of its own runs."""
    require_vector(keys, "keys")
    require_room(lengths.size, _shards(num_outputs, 2 + len(others)))
    ids, outputs = host_run_ids(known_lengths(lengths, len(keys))), []
    for rows, tensors in _partition(keys, others, pack_first_input, _shards(num_outputs, 2 + len(others))):
        outputs += [np.bincount(ids[rows], minlength=len(lengths)).astype(np.int32), *tensors]
    return tuple(outputs)


@operator("KeySplit", host=True, differentiable=False)
def key_split(keys: Int, *, categorical_limit: int) -> tuple[Concrete, ...]:
    """For each key below `categorical_limit`, the places where it occurs."""
    require_positive(categorical_limit=categorical_limit)
    require_in_range(keys, categorical_limit, "key")
    require_room(categorical_limit, itemsize=OBJECT_BYTES)
    return tuple(rows.astype(np.int32) for rows in _members(known(keys, "keys").ravel(), categorical_limit))


def _interleave(shard: Value, parts: Sequence[Array]) -> Array:
    """Each row is the next one of the part that `shard` names."""
    require_alike(parts)
    xp, sizes = array_module(shard), np.array([len(part) for part in parts], np.int32)
    wanted = xp.bincount(shard, minlength=len(parts), **({} if xp is np else {"length": len(parts)}))
    worst = (wanted != sizes).argmax()
    message = "part {} of its values has {} rows, but {} are taken from it"
    require((wanted == sizes).all(), message, worst, xp.asarray(sizes)[worst], wanted[worst])
    return pick(parts, xp.argsort(xp.argsort(shard, stable=True)))


# These two can be traced. But their parts differ in size with every batch, so a run keeps them on the host.
@operator("GatherByKey", host=True)
def gather_by_key(keys: Int, first: Array, *others: Array) -> Array:
    """The inverse of Partition: one row for each key, from the shards of one tensor."""
    require_vector(keys, "keys")
    return _interleave(keys % (1 + len(others)), [first, *others])


@operator("BooleanUnmask", host=True, differentiable=False)
def boolean_unmask(*masks_and_values: Array) -> Array:
    """At each place, the next of the values whose mask is the first to be true there."""
    masks, values = masks_and_values[::2], masks_and_values[1::2]
    require(len(masks) == len(values) > 0, "its inputs must be pairs of a mask and values")
    alike = all(mask.dtype == bool and mask.shape == (masks[0].size,) for mask in masks)
    require(alike, "its masks must be bool vectors of one length")
    stacked = array_module(masks).stack(masks)
    uncovered = (~stacked.any(0)).sum()
    require(uncovered == 0, "at {} places none of its masks is true", uncovered)
    return _interleave(stacked.argmax(0), values)
