"""Search, membership and unique values."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from c2jax.kernels.gather import array_module
from c2jax.kernels.segments import take
from c2jax.ops.checks import known, num_rows, require, require_same_dtype, require_vector
from c2jax.ops.registry import operator
from c2jax.ops.tensors import Concrete, Float, Int, as_matrix, widest
from c2jax.values import Value, is_strings

__all__ = ["find", "find_duplicate_elements", "is_member_of", "ngram_from_categorical", "unique"]


def _last_match(values: Value, queries: Array, places: Value) -> Array:
    """For each query, the entry of `places` for the last value that equals it, or -1."""
    if len(values) == 0:
        return jnp.full(queries.shape, -1, np.int32)
    order = array_module(values).argsort(values, stable=True)
    ordered = jnp.asarray(values[order])
    at = jnp.searchsorted(ordered, queries, side="right") - 1
    return jnp.where(
        take(ordered, at) == queries, take(jnp.asarray(array_module(order).asarray(places)[order]), at), -1
    )


def place_among(listed: Sequence[int] | np.ndarray, queries: Array) -> Array:
    """The last place of each query in a constant list, or -1. An entry beyond the queries' dtype matches none."""
    values = np.asarray(listed)
    narrowed = values.astype(queries.dtype)
    (fitting,) = np.nonzero(narrowed == values)
    return _last_match(narrowed[fitting], queries, fitting.astype(np.int32))


@operator("Find", ragged=("queries",), ragged_outputs=(0,), differentiable=False)
def find(values: Int, queries: Int, *, missing_value: int = -1) -> Array:
    """For each query, the last place where `values` holds it, or else `missing_value`."""
    require_same_dtype(values, queries)
    found = _last_match(values.ravel(), queries, np.arange(values.size, dtype=np.int32))
    return jnp.where(found < 0, missing_value, found.astype(queries.dtype))


def _lists_strings(given: Mapping[str, Any]) -> bool:
    return np.asarray(given["value"]).dtype.kind in "OS"


@operator(
    "IsMemberOf",
    host=_lists_strings,
    strings=lambda given: not _lists_strings(given),
    ragged=("x",),
    ragged_outputs=(0,),
    differentiable=False,
)
def is_member_of(x: Array, *, value: np.ndarray | Sequence[int | bytes] = ()) -> Value:
    """Whether `value` lists each element."""
    if _lists_strings({"value": value}):
        require(is_strings(x), "its argument 'value' lists strings, but its input holds numbers")
        return np.vectorize(set(value).__contains__, [bool])(x)
    require(x.dtype != np.uint32 or len(value) == 0, "its argument 'value' lists numbers, but its input holds strings")
    return place_among(np.asarray(value), x) >= 0


@operator("Unique", host=True, differentiable=False)
def unique(indices: Int) -> tuple[Concrete, Concrete]:
    """The distinct values in ascending order, and the place among them of each input value."""
    require(indices.ndim == 1, "its input must be a vector; flatten it")
    values, places = np.unique(known(indices, "indices"), return_inverse=True)
    return values, places.astype(np.int32)


@operator("FindDuplicateElements", host=True, differentiable=False)
def find_duplicate_elements(data: Array) -> Concrete:
    """The places of the elements that equal an earlier one."""
    require_vector(data, "data")
    firsts = np.unique(known(data, "data"), return_index=True, equal_nan=False)[1]
    return np.delete(np.arange(len(data), dtype=widest(np.int64)), firsts)


@operator("NGramFromCategorical", differentiable=False)
def ngram_from_categorical(
    x: Float, *, col_ids: Sequence[int], categorical_limits: Sequence[int], vals: Sequence[int]
) -> Array:
    """One id for each row, whose digits are the places of the chosen columns' rounded values in their vocabularies.

    `vals` joins the vocabularies, of the sizes `categorical_limits`. An unknown value counts as the first.
    """
    require(len(col_ids) == len(categorical_limits), "it needs one categorical limit for each column id")
    require(min(categorical_limits, default=1) > 0, "its categorical_limits must be positive")
    require(sum(categorical_limits) == len(vals), "its categorical_limits must add up to its {} vals", len(vals))
    ids, columns = jnp.zeros(num_rows(x), widest(np.int64)), lax.round(as_matrix(x, 1)).astype(np.int32).T
    require(all(0 <= i < len(columns) for i in col_ids), "its col_ids must be below its {} columns", len(columns))
    vocabularies = np.split(np.asarray(vals), np.cumsum(categorical_limits, dtype=int))
    for column, vocabulary in reversed(list(zip(col_ids, vocabularies, strict=False))):
        ids = ids * len(vocabulary) + jnp.maximum(place_among(vocabulary, columns[column]), 0)
    return ids
