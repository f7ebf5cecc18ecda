"""Embedding bags and segment reductions: look rows up, weigh them, and reduce each segment to one row.

An operator's name spells out its inputs. `Sparse` adds `indices` into `data`, `Weighted` adds a weight for
each row, and the last input says which rows go together: `lengths` of consecutive runs, or `segment_ids`.
"""

import inspect
import re
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from c2jax.kernels import segments
from c2jax.kernels.segments import per_row, take
from c2jax.ops.checks import require, require_in_range
from c2jax.ops.registry import operator
from c2jax.ops.tensors import Float, Int, Weight
from c2jax.values import is_traced

__all__ = [
    "lengths_max",
    "lengths_mean",
    "lengths_sum",
    "lengths_weighted_sum",
    "sorted_segment_mean",
    "sorted_segment_range_log_mean_exp",
    "sorted_segment_range_log_sum_exp",
    "sorted_segment_range_max",
    "sorted_segment_range_mean",
    "sorted_segment_range_sum",
    "sorted_segment_sum",
    "sorted_segment_weighted_sum",
    "sparse_lengths_mean",
    "sparse_lengths_positional_weighted_sum",
    "sparse_lengths_sum",
    "sparse_lengths_weighted_sum",
    "sparse_sorted_segment_mean",
    "sparse_sorted_segment_sum",
    "sparse_sorted_segment_weighted_sum",
    "sparse_unsorted_segment_mean",
    "sparse_unsorted_segment_sum",
    "sparse_unsorted_segment_weighted_sum",
    "unsorted_segment_mean",
    "unsorted_segment_sum",
    "unsorted_segment_weighted_sum",
]


def _require_vector(x: Array, name: str, size: int | None = None) -> None:
    require(x.ndim == 1, "its input {!r} must have one dimension, not {}", name, x.ndim)
    require(size in (None, len(x)), "its input {!r} needs one entry for each row, but their numbers differ", name)


def _by_lengths(rows: int, lengths: Int, *, count: Array | int | None = None) -> tuple[Array, int]:
    """each run of `lengths` rows"""
    _require_vector(lengths, "lengths")
    lengths = lengths.astype(jnp.promote_types(lengths.dtype, jnp.int32))
    shortest, real = lengths.min(initial=0), rows if count is None else count
    require(shortest >= 0, "its lengths must not be negative, but one is {}", shortest)
    adds_up = (lengths.sum() == real) & (lengths.max(initial=0) <= real)
    require(adds_up, "its lengths add up to {}, but must add up to its {} rows or ids", lengths.sum(), real)
    return segments.ids_from_lengths(lengths, rows), len(lengths)


def _known(segment_ids: Array) -> np.ndarray:
    require(
        not is_traced(segment_ids),
        "its segment_ids decide a shape, so they cannot be traced; close over them as a NumPy array, "
        "or use an UnsortedSegment operator with num_segments",
    )
    return np.asarray(segment_ids)


def _by_ids(rows: int, segment_ids: Int, *, num_segments: int = -1) -> tuple[Array, int]:
    """the rows that share a segment id"""
    _require_vector(segment_ids, "segment_ids", rows)
    if num_segments < 0:
        num_segments = int(_known(segment_ids).max()) + 1 if rows else 0
    require_in_range(segment_ids, num_segments, "segment id")
    return jnp.asarray(segment_ids), num_segments


def _by_sorted_ids(rows: int, segment_ids: Int) -> tuple[Array, int]:
    """each run of equal segment ids"""
    _require_vector(segment_ids, "segment_ids", rows)
    steps = np.diff(_known(segment_ids), prepend=0)
    require(
        np.isin(steps, (0, 1)).all() and not steps[:1].any(),
        "its segment_ids must rise from 0 without gaps; sort them, or use an UnsortedSegment operator",
    )
    return _by_ids(rows, segment_ids)


def _reduce(
    group: Callable[..., tuple[Array, int]],
    reducer: Callable[[Array, Array, int], Array],
    data: Array,
    weights: Array | None = None,
    position_weights: Array | None = None,
    indices: Array | None = None,
    grad_on_weights: bool = False,  # only for AddGradientOperators: to JAX, weights always have a gradient
    **grouping: Any,
) -> Array:
    require(data.ndim > 0, "its data must have at least one dimension")
    rows, count = jnp.asarray(data), grouping.get("count")
    if indices is not None:
        _require_vector(indices, "indices")
        require_in_range(indices, len(data), where=count is None or jnp.arange(len(indices)) < count)
        rows = take(rows, indices).astype(jnp.promote_types(data.dtype, jnp.float32))  # float16 is only storage
    ids, size = group(len(rows), **grouping)
    if position_weights is not None:
        weights = _by_position(position_weights, grouping["lengths"], ids)
    if weights is not None:
        _require_vector(weights, "weights", len(rows))
        rows *= per_row(jnp.asarray(weights, rows.dtype), rows)
    return reducer(rows, ids, size)


def _by_position(weights: Array, lengths: Array, ids: Array) -> Array:
    _require_vector(weights, "position_weights")
    longest = lengths.max(initial=0)
    require(longest <= len(weights), "it has {} position weights, but a length of {}", len(weights), longest)
    return take(weights, jnp.arange(len(ids)) - take(jnp.cumsum(lengths) - lengths, ids))


# What the middle of a name stands for: how rows are grouped, and whether only their values tell how many ways.
_GROUPS: dict[str, tuple[Callable[..., tuple[Array, int]], Any]] = {
    "Lengths": (_by_lengths, False),
    "SortedSegment": (_by_sorted_ids, True),
    "SortedSegmentRange": (_by_sorted_ids, True),
    "UnsortedSegment": (_by_ids, lambda arguments: arguments["num_segments"] < 0),
}
# What its end stands for: the reducer, the input that weighs the rows, and the words for it.
_REDUCERS: dict[str, tuple[Callable[[Array, Array, int], Array], dict[str, Any], str]] = {
    "Sum": (segments.total, {}, "sum"),
    "WeightedSum": (segments.total, {"weights": Float}, "weighted sum"),
    "PositionalWeightedSum": (segments.total, {"position_weights": Weight}, "sum, weighted by position,"),
    "Mean": (segments.mean, {}, "mean"),
    "Max": (segments.maximum, {}, "maximum"),
    "LogSumExp": (segments.log_sum_exp, {}, "log of the summed exponentials"),
    "LogMeanExp": (segments.log_mean_exp, {}, "log of the mean exponential"),
}


def _unlearned(arguments: dict[str, Any]) -> tuple[str, ...]:
    return () if arguments.get("grad_on_weights") else ("weights",)


def _define(grouped: str, reduced: str, *, sparse: bool = False) -> Callable[..., Array]:
    """Register `_reduce` under the name, signature and traits that these parts spell."""
    (group, host), (reducer, weighing, words) = _GROUPS[grouped], _REDUCERS[reduced]
    name, P = "Sparse" * sparse + grouped + reduced, inspect.Parameter
    inputs = {"data": Weight, **weighing, "indices": Int} if sparse else {"data": Float, **weighing}
    parameters = [P(each, P.POSITIONAL_OR_KEYWORD, annotation=hint) for each, hint in inputs.items()]
    parameters += list(inspect.signature(group).parameters.values())[1:]
    if "weights" in inputs:
        parameters.append(P("grad_on_weights", P.KEYWORD_ONLY, default=False, annotation=bool))
    signature = inspect.Signature(parameters, return_annotation=Array)

    def function(*tensors: Array, **keywords: Any) -> Array:
        return _reduce(group, reducer, **signature.bind(*tensors, **keywords).arguments)

    function.__name__ = function.__qualname__ = re.sub(r"\B([A-Z])", r"_\1", name).lower()
    function.__doc__ = f"The {words} of {group.__doc__}{', picked from `data` by `indices`' * sparse}."
    function.__annotations__ = {p.name: p.annotation for p in parameters} | {"return": Array}
    vars(function)["__signature__"] = signature
    per_id = tuple(each for each in ("indices" if sparse else "data", "weights") if each in inputs)
    lookup = ("data", "indices") if sparse else ()
    ragged = per_id if grouped == "Lengths" else ()
    return operator(name, host=host, lookup=lookup, ragged=ragged, constant=_unlearned)(function)


lengths_sum = _define("Lengths", "Sum")
lengths_mean = _define("Lengths", "Mean")
lengths_weighted_sum = _define("Lengths", "WeightedSum")
lengths_max = _define("Lengths", "Max")

sparse_lengths_sum = _define("Lengths", "Sum", sparse=True)
sparse_lengths_mean = _define("Lengths", "Mean", sparse=True)
sparse_lengths_weighted_sum = _define("Lengths", "WeightedSum", sparse=True)
sparse_lengths_positional_weighted_sum = _define("Lengths", "PositionalWeightedSum", sparse=True)

sorted_segment_sum = _define("SortedSegment", "Sum")
sorted_segment_mean = _define("SortedSegment", "Mean")
sorted_segment_weighted_sum = _define("SortedSegment", "WeightedSum")

sparse_sorted_segment_sum = _define("SortedSegment", "Sum", sparse=True)
sparse_sorted_segment_mean = _define("SortedSegment", "Mean", sparse=True)
sparse_sorted_segment_weighted_sum = _define("SortedSegment", "WeightedSum", sparse=True)

unsorted_segment_sum = _define("UnsortedSegment", "Sum")
unsorted_segment_mean = _define("UnsortedSegment", "Mean")
unsorted_segment_weighted_sum = _define("UnsortedSegment", "WeightedSum")

sparse_unsorted_segment_sum = _define("UnsortedSegment", "Sum", sparse=True)
sparse_unsorted_segment_mean = _define("UnsortedSegment", "Mean", sparse=True)
sparse_unsorted_segment_weighted_sum = _define("UnsortedSegment", "WeightedSum", sparse=True)

sorted_segment_range_sum = _define("SortedSegmentRange", "Sum")
sorted_segment_range_mean = _define("SortedSegmentRange", "Mean")
sorted_segment_range_max = _define("SortedSegmentRange", "Max")
sorted_segment_range_log_sum_exp = _define("SortedSegmentRange", "LogSumExp")
sorted_segment_range_log_mean_exp = _define("SortedSegmentRange", "LogMeanExp")
