"""Gathering by ranges: for each example and feature, a (start, length) within one vector of data."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from c2jax.kernels.gather import pick
from c2jax.kernels.segments import take, take_where
from c2jax.ops.checks import known, require, require_vector
from c2jax.ops.ragged import Count, real_rows
from c2jax.ops.registry import operator
from c2jax.ops.sizes import require_room, require_rows, total
from c2jax.ops.sparse.run_lengths import host_run_ids, offsets, spans
from c2jax.ops.tensors import Concrete, Int
from c2jax.values import Value

__all__ = ["gather_ranges", "gather_ranges_to_dense"]


def _parts(data: Value, ranges: Value) -> tuple[Value, Value]:
    require_vector(data, "data")
    require(ranges.ndim == 3 and ranges.shape[2] == 2, "its ranges must have the shape [examples, features, 2]")
    return ranges[..., 0], ranges[..., 1]


def _require_within(starts: Value, sizes: Value, rows: Count, used: Value) -> None:
    if starts.size:
        bad = (used & ((starts < 0) | (sizes < 0) | (starts > rows - sizes))).ravel()
        start, size = starts.ravel()[bad.argmax()], sizes.ravel()[bad.argmax()]
        require(~bad.any(), "the range of {} from {} lies outside its {} elements", size, start, rows)


@operator("GatherRanges", host=True)
def gather_ranges(data: Array, ranges: Int) -> tuple[Array, Concrete]:
    """All the ranges one after another, and how many elements each example has."""
    starts, sizes = _parts(data, known(ranges, "ranges"))
    _require_within(starts, sizes, len(data), sizes != 0)
    require_rows(data, total(sizes))
    return pick([data], spans(starts.ravel(), sizes.ravel())), sizes.sum(1, dtype=np.int32)


@operator("GatherRangesToDense", strings=True, ragged=("data", "keys"), differentiable=False)
def gather_ranges_to_dense(
    data: Array,
    ranges: Int,
    keys: Int | None = None,
    *,
    lengths: Sequence[int],
    min_observation: int = 10000,
    max_mismatched_ratio: float = 0.01,
    max_empty_ratio: float = 1.0,
    count: Count = None,
) -> tuple[Array, ...]:
    """For each feature, a matrix with its range of every example, sorted by `keys` if there are any.

    A range that is empty, or has not the feature's length, gives zeros. Too many of those are an error.
    """
    starts, sizes = _parts(data, ranges)
    widths = np.array(lengths, np.int32)
    require(len(widths) == sizes.shape[1] > 0 and widths.min() > 0, "it needs a positive length for each feature")
    whole, empty = sizes == widths, sizes == 0
    _require_within(starts, sizes, real_rows(len(data), count), whole)
    for kind, flags, ratio in [
        ("mismatched", ~whole & ~empty, max_mismatched_ratio),
        ("empty", empty, max_empty_ratio),
    ]:
        found, allowed = flags.sum(0), int(np.float32(ratio) * np.float32(max(len(ranges), min_observation)))
        message = f"feature {{}} has {{}} {kind} ranges, but max_{kind}_ratio allows {allowed}"
        require(found.max() <= min(allowed, len(ranges)), message, found.argmax(), found.max())
    require_room(len(ranges), total(widths))
    feature = host_run_ids(widths)
    rows = starts[:, feature] + np.arange(len(feature), dtype=np.int32) - offsets(widths)[feature]
    if keys is not None:
        require_vector(keys, "keys", len(data))
        rows = lax.sort((jnp.broadcast_to(feature, rows.shape), take(keys, rows), rows), num_keys=2)[2]
    return tuple(lax.split(take_where(whole[:, feature], data, rows), lengths, 1))
