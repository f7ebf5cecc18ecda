"""Several features merged into one map from feature ids to values, example by example.

A merged map has `lengths` (entries for each example) and `keys` (a feature id for each entry). Its entries
are scalars, `values`; or lists, with `sizes` before that; or maps, with `sizes` and their own keys before that.
A single feature has its entries' tensors, then `presence`: whether each example has it.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from jax import Array

from c2jax.kernels.gather import pick
from c2jax.ops.checks import known, num_rows, require, require_alike, require_vector
from c2jax.ops.registry import operator
from c2jax.ops.sparse.run_lengths import host_run_ids, known_lengths, offsets, spans
from c2jax.ops.tensors import Bool, widest
from c2jax.values import Value

__all__ = [
    "merge_dense_feature_tensors",
    "merge_multi_list_feature_tensors",
    "merge_multi_map_feature_tensors",
    "merge_multi_scalar_feature_tensors",
    "merge_single_list_feature_tensors",
    "merge_single_map_feature_tensors",
    "merge_single_scalar_feature_tensors",
]

DEPTHS = {"Scalar": 1, "List": 2, "Map": 3}  # how many tensors hold the entries


def value_slots(name: str, num_inputs: int) -> range:
    """Which inputs of the operator `name` are values. Only those have a gradient, as has only its last output."""
    depth = next(depth for kind, depth in DEPTHS.items() if kind in name)
    return range(depth - 1, num_inputs, depth + 1) if "Single" in name else range(depth + 1, num_inputs, depth + 2)


def _merge(name: str) -> Callable[[Callable[..., tuple[Value, ...]]], Callable[..., tuple[Value, ...]]]:
    """`operator` for a merge, in which only the values get a gradient."""

    def constant(given: Mapping[str, Any]) -> tuple[int, ...]:
        return tuple(i for i in range(given["num_inputs"]) if i not in value_slots(name, given["num_inputs"]))

    return operator(name, host=True, constant=constant)


def _fields(tensors: Sequence[Value], each: int) -> list[Sequence[Value]]:
    """The inputs, of which every feature has `each`, regrouped: all the first tensors, all the second, and so on."""
    require(tensors and len(tensors) % each == 0, "it takes {} inputs for each feature", each)
    return [tensors[i::each] for i in range(each)]


def _entries(fields: Sequence[Sequence[Value]], order: np.ndarray, sizes: Sequence[np.ndarray]) -> list[Value]:
    """The chosen entries out of all features' entries. `sizes` is empty if they are scalars."""
    for field in fields:
        require_alike(field)
        for size, tensor in zip(sizes, field, strict=False):
            known_lengths(size, len(tensor))
    if not sizes:
        return [pick(field, order) for field in fields]
    joined = np.concatenate(sizes)
    return [joined[order], *(pick(field, spans(offsets(joined)[order], joined[order])) for field in fields)]


def _present(presence: np.ndarray, feature_ids: Sequence[int]) -> tuple[np.ndarray, ...]:
    """The lengths and keys of a merged map, and the example and feature of each entry."""
    require(presence.dtype == bool, "its presence flags must be bool; cast them")
    require(presence.shape[1] == len(feature_ids), "it needs an id for each of its {} features", presence.shape[1])
    examples, features = np.nonzero(presence)
    return presence.sum(1, dtype=np.int32), np.array(feature_ids, widest(np.int64))[features], examples, features


def _singles(depth: int, tensors: Sequence[Value], feature_ids: Sequence[int]) -> tuple[Value, ...]:
    *fields, flags = _fields(tensors, depth + 1)
    for tensor in (*fields[0], *flags):
        require(tensor.shape[:1] == (flags[0].size,), "all its features must have equally many examples")
    presence = np.stack([known(flag, "presence").ravel() for flag in flags], 1)
    lengths, keys, examples, features = _present(presence, feature_ids)
    sizes = []
    if depth > 1:  # the length of an absent list does not count, as its values are not there
        sizes = [known(n, "lengths") * there for n, there in zip(fields.pop(0), presence.T, strict=True)]
    return lengths, keys, *_entries(fields, features * len(presence) + examples, sizes)


def _multis(depth: int, tensors: Sequence[Value]) -> tuple[Value, ...]:
    counts, keys, *fields = _fields(tensors, depth + 2)
    require(len({n.shape for n in counts}) == 1, "all its features must have equally many examples")
    lengths = [known_lengths(n, num_rows(ids)) for n, ids in zip(counts, keys, strict=True)]
    for ids, first in zip(keys, fields[0], strict=True):
        require_vector(ids, "keys", num_rows(first))
    order = np.concatenate([host_run_ids(n) for n in lengths]).argsort(stable=True)
    sizes = [known(n, "lengths") for n in fields.pop(0)] if depth > 1 else []
    return np.sum(lengths, 0, dtype=np.int32), pick(keys, order), *_entries(fields, order, sizes)


@operator("MergeDenseFeatureTensors", host=True)
def merge_dense_feature_tensors(dense: Array, presence: Bool, *, feature_ids: Sequence[int]) -> tuple[Value, ...]:
    """One map from a matrix with a column for each scalar feature."""
    require(dense.ndim == 2 and dense.shape == presence.shape, "it takes two matrices of one shape")
    lengths, keys, examples, features = _present(known(presence, "presence"), feature_ids)
    return lengths, keys, pick([dense], examples * len(feature_ids) + features, axes=2)


@_merge("MergeSingleScalarFeatureTensors")
def merge_single_scalar_feature_tensors(*tensors: Array, feature_ids: Sequence[int]) -> tuple[Value, ...]:
    """One map from the (values, presence) of each feature."""
    return _singles(1, [x.ravel() for x in tensors], feature_ids)


@_merge("MergeSingleListFeatureTensors")
def merge_single_list_feature_tensors(*tensors: Array, feature_ids: Sequence[int]) -> tuple[Value, ...]:
    """One map from the (sizes, values, presence) of each feature."""
    return _singles(2, tensors, feature_ids)


@_merge("MergeSingleMapFeatureTensors")
def merge_single_map_feature_tensors(*tensors: Array, feature_ids: Sequence[int]) -> tuple[Value, ...]:
    """One map from the (sizes, keys, values, presence) of each feature."""
    return _singles(3, tensors, feature_ids)


@_merge("MergeMultiScalarFeatureTensors")
def merge_multi_scalar_feature_tensors(*tensors: Array) -> tuple[Value, ...]:
    """One map from the (lengths, keys, values) of several."""
    return _multis(1, tensors)


@_merge("MergeMultiListFeatureTensors")
def merge_multi_list_feature_tensors(*tensors: Array) -> tuple[Value, ...]:
    """One map from the (lengths, keys, sizes, values) of several."""
    return _multis(2, tensors)


@_merge("MergeMultiMapFeatureTensors")
def merge_multi_map_feature_tensors(*tensors: Array) -> tuple[Value, ...]:
    """One map from the (lengths, keys, sizes, inner keys, values) of several."""
    return _multis(3, tensors)
