"""Padding runs of rows to one length or at both ends, and removing that padding."""

import math
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from c2jax.kernels.gather import pick
from c2jax.kernels.segments import ids_from_lengths, take, take_where
from c2jax.ops.checks import known, num_rows, require, require_not_negative, require_positive, require_same_dtype
from c2jax.ops.ragged import Count, real_rows
from c2jax.ops.registry import operator
from c2jax.ops.sizes import require_room, require_rows
from c2jax.ops.sparse.run_lengths import checked_lengths, known_lengths, offsets, padded_rows, spans
from c2jax.ops.tensors import Int, Ints, widest
from c2jax.values import Value, is_float

__all__ = [
    "add_padding",
    "gather_padding",
    "lengths_pad",
    "pack_segments",
    "pad_empty_samples",
    "remove_padding",
    "unpack_segments",
]


def _unbounded(given: Mapping[str, Any]) -> bool:
    return given["max_length"] < 0


@operator("PackSegments", host=_unbounded, strings=True, ragged=("data",))
def pack_segments(
    lengths: Int,
    data: Array,
    *,
    max_length: int = -1,
    pad_minf: bool = False,
    return_presence_mask: bool = False,
    count: Count = None,
) -> tuple[Array, Array]:
    """The runs along a new first axis, cut or padded to `max_length` or to the longest, and which rows are real."""
    lengths = checked_lengths(lengths, real_rows(num_rows(data), count))
    width = max_length if max_length >= 0 else known(lengths, "lengths", "set max_length").max(initial=0)
    require_rows(data, lengths.shape[0], width)
    rows = padded_rows(lengths, width)
    return pick([data], rows, -np.inf if pad_minf and is_float(data) else 0), rows >= 0


@operator("UnpackSegments", host=True)
def unpack_segments(lengths: Int, packed: Array, *, max_length: int = -1) -> Array:
    """The inverse of PackSegments. With `max_length`, longer runs are taken to have been cut to that."""
    sizes = known_lengths(lengths)
    require(packed.ndim > 1 and len(packed) == len(sizes), "its data needs two dimensions, and a row for each length")
    width = packed.shape[1]
    if max_length >= 0:
        require(max_length == width, "max_length is {}, but its data was packed to {}", max_length, width)
        sizes = np.minimum(sizes, width)
    require(sizes.max(initial=0) <= width, "its data was packed to {}, but a length is {}", width, sizes.max(initial=0))
    return pick([packed], spans(np.arange(len(sizes)) * width, sizes), axes=2)


@operator("LengthsPad", ragged=("data",), differentiable=False)
def lengths_pad(
    data: Array, lengths: Int, *, target_length: int, padding_value: float = -1.0, count: Count = None
) -> Array:
    """Each run followed by as many rows of `padding_value` as make it `target_length` long."""
    require_positive(target_length=target_length)
    longest = checked_lengths(lengths, real_rows(num_rows(data), count)).max(initial=0)
    require(longest <= target_length, "a length of {} exceeds its target_length, {}", longest, target_length)
    require_rows(data, lengths.shape[0], target_length)
    rows = padded_rows(lengths, target_length).ravel()
    return take_where(rows >= 0, data, rows, padding_value)


@operator("PadEmptySamples", host=True)
def pad_empty_samples(lengths: Int, *features: Array) -> tuple[Value, ...]:
    """The lengths and the features, with one row of zeros in each empty run."""
    sizes = known_lengths(lengths)
    for feature in features:
        checked_lengths(sizes, num_rows(feature))
        require_rows(feature, len(feature) + (sizes == 0).sum())
    padded = np.maximum(sizes, 1)
    rows = spans(np.where(sizes > 0, offsets(sizes), -1), padded)
    return padded, *(pick([feature], rows) for feature in features)


def _margins(data: Array, lengths: Array | None, start: int, end: int) -> tuple[Array, int, int]:
    """The lengths, which default to one run, and the widths of the two margins."""
    require_not_negative(padding_width=start)
    rows = num_rows(data)
    sizes = jnp.array([rows], np.int32) if lengths is None else checked_lengths(lengths, rows)
    return sizes, start, start if end < 0 else end


def _without_margins(lengths: Array, margins: int, rows: int) -> Array:
    runs = lengths.shape[0]
    require(margins * runs <= rows, "its {} rows are too few for the padding of {} runs", rows, runs)
    shortest = lengths.min(initial=margins)
    require(shortest >= margins, "a run of {} rows is shorter than its padding of {}", shortest, margins)
    return lengths - margins


@operator("AddPadding", strings=True)
def add_padding(
    data: Array,
    lengths: Ints | None = None,
    start_padding: Array | None = None,
    end_padding: Array | None = None,
    *,
    padding_width: int = 1,
    end_padding_width: int = -1,
) -> tuple[Array, Array]:
    """Each run between copies of two padding rows, and the new lengths.

    `end_padding` defaults to `start_padding`, and that to zeros.
    """
    lengths, before, after = _margins(data, lengths, padding_width, end_padding_width)
    start = jnp.zeros(data.shape[1:], data.dtype) if start_padding is None else start_padding
    end = start if end_padding is None else end_padding
    require_same_dtype(data, start, end)
    require(start.size == end.size == math.prod(data.shape[1:]), "each padding must be the size of one row")
    padded, rows = lengths + before + after, data.shape[0] + lengths.shape[0] * (before + after)
    require_rows(data, rows)
    ids = ids_from_lengths(padded, rows)
    place = np.arange(rows, dtype=np.int32) - take(offsets(padded), ids) - before
    inner = jnp.where(place < take(lengths, ids), 2 + take(offsets(lengths), ids) + place, 1)
    table = jnp.concatenate([start.reshape(1, *data.shape[1:]), end.reshape(1, *data.shape[1:]), data])
    return take(table, jnp.where(place < 0, 0, inner)), padded


@operator("RemovePadding")
def remove_padding(
    data: Array, lengths: Int | None = None, *, padding_width: int = 1, end_padding_width: int = -1
) -> tuple[Array, Array]:
    """Each run without its first and last rows, and the new lengths."""
    lengths, before, after = _margins(data, lengths, padding_width, end_padding_width)
    inner = _without_margins(lengths, before + after, data.shape[0])
    rows = data.shape[0] - lengths.shape[0] * (before + after)
    skipped = before + ids_from_lengths(inner, rows) * (before + after)
    return take(data, jnp.arange(rows, dtype=np.int32) + skipped), inner


@operator("GatherPadding")
def gather_padding(
    data: Array,
    lengths: Ints | None = None,
    *,
    padding_width: int = 1,
    end_padding_width: int = -1,
    num_outputs: int = 2,
) -> tuple[Array, ...]:
    """The sum of all runs' start padding, and that of their end padding. A single output has both added up."""
    lengths, before, after = _margins(data, lengths, padding_width, end_padding_width)
    if before == after == 0:  # Caffe2's answer then has neither the rows' shape nor their dtype
        return (jnp.zeros((), widest(np.int64)),) * num_outputs
    _without_margins(lengths, before + after, data.shape[0])
    require_room(max(before, after))
    start, end = (
        take(data, first[:, None] + np.arange(width, dtype=np.int32)).sum((0, 1), dtype=data.dtype)
        for first, width in [(offsets(lengths), before), (offsets(lengths) + lengths - after, after)]
    )
    return (start + end,) if num_outputs == 1 else (start, end)
