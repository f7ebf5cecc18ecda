"""Conversions between lengths, offsets and segment ids, and operators on each run of rows that `lengths` describes.

Where a result has `sum(lengths)` rows, only the values tell its shape. Under `jit`, give that sum as `size`.
"""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from c2jax.kernels import segments
from c2jax.kernels.gather import array_module, pick
from c2jax.kernels.segments import take, take_where
from c2jax.ops.checks import known, num_rows, require, require_in_range, require_vector
from c2jax.ops.ragged import Count, real_rows
from c2jax.ops.registry import operator
from c2jax.ops.sizes import require_room, require_rows, total
from c2jax.ops.sparse.run_lengths import checked_lengths, host_run_ids, known_lengths, offsets, run_ids, spans
from c2jax.ops.tensor.shapes import joint_axis
from c2jax.ops.tensors import Bool, Concrete, Float, Int, Ints, Order
from c2jax.values import Value

__all__ = [
    "boolean_mask_lengths",
    "lengths_gather",
    "lengths_range_fill",
    "lengths_split",
    "lengths_tile",
    "lengths_to_offsets",
    "lengths_to_ranges",
    "lengths_to_segment_ids",
    "lengths_to_shape",
    "lengths_to_weights",
    "lengths_top_k",
    "segment_ids_to_lengths",
    "segment_ids_to_ranges",
    "split_by_lengths",
]


def _unsized(given: Mapping[str, Any]) -> bool:
    return given["size"] is None


def _without_like(given: Mapping[str, Any]) -> bool:
    return given["num_inputs"] < 2


@operator("LengthsToOffsets", differentiable=False)
def lengths_to_offsets(lengths: Int, *, include_last_offset: bool = False) -> Array:
    """Where each run starts, and on request where the last one ends."""
    require_vector(lengths, "lengths")
    return offsets(jnp.pad(lengths, (0, 1)) if include_last_offset else lengths)


@operator("LengthsToRanges", differentiable=False)
def lengths_to_ranges(lengths: Int) -> Array:
    """A row of (start, length) for each run."""
    return jnp.stack([lengths_to_offsets(lengths), lengths], 1)


@operator("LengthsToShape", differentiable=False)
def lengths_to_shape(lengths: Int) -> Array:
    """The shape of the matrix whose rows have these lengths, which must be equal."""
    require_vector(lengths, "lengths")
    require(lengths.shape[0] > 0, "it needs at least one length")
    shortest, longest = lengths.min(), lengths.max()
    require(shortest == longest, "its lengths must be equal, but range from {} to {}", shortest, longest)
    return jnp.array([lengths.shape[0], longest], np.int32)


@operator("LengthsToSegmentIds", host=_unsized, differentiable=False)
def lengths_to_segment_ids(lengths: Int, *, size: int | None = None) -> Value:
    """For each row, the number of its run."""
    if size is None:
        return host_run_ids(checked_lengths(known(lengths, "lengths", "give their sum as `size`")))
    return run_ids(lengths, size)


@operator("LengthsRangeFill", host=_unsized, differentiable=False)
def lengths_range_fill(lengths: Int, *, size: int | None = None) -> Value:
    """For each row, its place within its run."""
    ids = lengths_to_segment_ids(lengths, size=size)
    return np.arange(len(ids), dtype=np.int32) - pick([offsets(lengths)], ids).astype(np.int32)


@operator("LengthsToWeights", host=_unsized, differentiable=False)
def lengths_to_weights(lengths: Int, *, power: float = 0.5, size: int | None = None) -> Value:
    """For each row, the length of its run to the power of `-power`."""
    return pick([lengths], lengths_to_segment_ids(lengths, size=size)).astype(np.float32) ** -power


@operator("LengthsTile", host=_unsized, strings=True)
def lengths_tile(data: Array, lengths: Int, *, size: int | None = None) -> Array:
    """Each row of `data`, repeated as often as its length says."""
    require_vector(lengths, "lengths", num_rows(data))
    require_rows(data, total(known(lengths, "lengths", "give their sum as `size`")) if size is None else size)
    return pick([data], lengths_to_segment_ids(lengths, size=size))


@operator("SegmentIdsToLengths", host=_without_like, ragged=("segment_ids",), differentiable=False)
def segment_ids_to_lengths(segment_ids: Int, like: Array | None = None, *, count: Count = None) -> Value:
    """How often each of the sorted ids occurs: up to the largest, or as many as `like` has rows."""
    require(segment_ids.shape[1:] in ((), (1,)), "its segment_ids must be a vector or a column")
    ids: Value = segment_ids.ravel()
    if like is None:
        ids = known(ids, "segment_ids", "add an input with a row for each segment")
    size = int(ids.max(initial=-1)) + 1 if like is None else num_rows(like)
    real, xp = real_rows(len(ids), count), np if like is None else jnp
    require((ids[:-1] <= ids[1:]).all(), "its segment_ids must never fall; sort them")
    require_in_range(ids, size, "segment id", where=np.arange(len(ids), dtype=np.int32) < real)
    require_room(size)
    edges = xp.searchsorted(ids, np.arange(size + 1, dtype=np.int32))
    return xp.diff(xp.minimum(edges, real)).astype(np.int32)


@operator("SegmentIdsToRanges", host=_without_like, ragged=("segment_ids",), differentiable=False)
def segment_ids_to_ranges(segment_ids: Int, like: Array | None = None, *, count: Count = None) -> Value:
    """A row of (start, length) for each of the sorted ids. Segments past the largest id start at 0."""
    lengths = segment_ids_to_lengths(segment_ids, *([] if like is None else [like]), count=count)
    starts = offsets(lengths)
    return array_module(lengths).stack([starts * (starts < lengths.sum()), lengths], 1)


@operator("LengthsSplit", static=("n_split_input",), differentiable=False)
def lengths_split(lengths: Int, n_split_input: Concrete | None = None, *, n_split: int = 0) -> Array:
    """Each length as `n_split` lengths that add up to it and are as equal as can be, the larger ones first."""
    if n_split_input is not None:
        require(n_split_input.size == 1 and n_split_input.dtype.kind in "iu", "its second input must be one integer")
        n_split = n_split_input.item()
    require(n_split > 0, "it needs an n_split of at least 1, as an argument or a second input")
    require_room(lengths.size, n_split)
    share, rest = jnp.divmod(checked_lengths(lengths)[:, None], n_split)
    return (share + (np.arange(n_split, dtype=np.int32) < rest)).ravel()


@operator("BooleanMaskLengths", ragged=("mask",), differentiable=False)
def boolean_mask_lengths(lengths: Int, mask: Bool, *, count: Count = None) -> Array:
    """The lengths of the runs once BooleanMask has dropped the rows at which the mask is false."""
    require_vector(mask, "mask")
    return segments.total(mask.astype(lengths.dtype), run_ids(lengths, mask.shape[0], count), lengths.shape[0])


@operator("LengthsGather", host=True)
def lengths_gather(items: Array, lengths: Int, indices: Int) -> Array:
    """The runs that the indices pick, one after another."""
    sizes, chosen = known_lengths(lengths, num_rows(items)), known(indices, "indices")
    require_vector(chosen, "indices")
    require_in_range(indices, len(sizes))
    require_rows(items, total(sizes[chosen]))
    return pick([items], spans(offsets(sizes)[chosen], sizes[chosen]))


@operator("LengthsTopK", ragged=("data",))
def lengths_top_k(data: Float, lengths: Int, *, k: int, count: Count = None) -> tuple[Array, Array]:
    """The k largest of each run in falling order, and their places in it. A short run ends in 0 and -1."""
    require(k >= 1, "k must be at least 1, not {}", k)
    require(lengths.shape[:1] == (lengths.size,), "its lengths must be a vector or a column")
    data, lengths = data.ravel(), lengths.ravel()
    order = jnp.lexsort((-lax.stop_gradient(data), run_ids(lengths, data.shape[0], count, exact=False)))
    starts, rank = offsets(lengths)[:, None], jnp.arange(k, dtype=np.int32)
    rows, present = take(order, starts + rank), rank < lengths[:, None]
    return take_where(present, data, rows), jnp.where(present, rows - starts, -1).astype(np.int32)


@operator("SplitByLengths", host=True)
def split_by_lengths(
    x: Array,
    lengths: Ints,
    *,
    axis: int | None = None,
    order: Order | None = None,
    use_scaling_lengths: bool = False,
    num_outputs: int | None = None,
) -> tuple[Array, ...]:
    """Pieces of x along `axis`, each of equally many runs. `use_scaling_lengths` stretches the runs to fit."""
    axis, sizes = joint_axis(axis, order, x.ndim), known_lengths(lengths)
    pieces = num_outputs or len(sizes)
    require(pieces and len(sizes) % pieces == 0, "its {} lengths do not divide among {} outputs", len(sizes), pieces)
    if use_scaling_lengths and sizes.any():
        sizes = sizes * (x.shape[axis] // sizes.sum())
    ends = checked_lengths(sizes, x.shape[axis]).reshape(pieces, -1).sum(1).cumsum()
    return tuple(array_module(x).split(x, ends[:-1], axis))
