"""Operators on the runs of rows that `lengths` describes: converting, picking, merging and padding them."""

from collections.abc import Sequence

import numpy as np

from c2jax.export.onnx.builder import Builder, Converter, Tensor
from c2jax.export.onnx.converters.indexing import (
    argsort,
    changes,
    columns,
    counts,
    largest,
    lengths_of,
    nonzero,
    offsets,
    padded_rows,
    places_in_runs,
    run_ids,
    scatter,
    sort_by,
    spans,
    stack,
    take,
    take_or,
)


def _ids(g: Builder, lengths: Tensor) -> Tensor:
    return run_ids(g, g.nonnegative(lengths))


def lengths_to_offsets(g: Builder, lengths: Tensor, *, include_last_offset: bool) -> Tensor:
    lengths = g.cast(lengths, np.int64)
    return offsets(g, g.join(lengths, [0]) if include_last_offset else lengths)


def lengths_to_ranges(g: Builder, lengths: Tensor) -> Tensor:
    lengths = g.cast(lengths, np.int64)
    return stack(g, offsets(g, lengths), lengths)


def lengths_to_weights(g: Builder, lengths: Tensor, *, power: float) -> Tensor:
    return g("Pow", g.cast(take(g, lengths, _ids(g, lengths)), np.float32), -power)


def segment_ids_to_lengths(g: Builder, ids: Tensor, like: Tensor | None = None) -> Tensor:
    ids = g.nonnegative(g.vector(ids))
    return counts(g, ids, g.dim(like, 0) if like else largest(g, ids, -1) + 1)


def boolean_mask_lengths(g: Builder, lengths: Tensor, mask: Tensor) -> Tensor:
    return scatter(g, g.cast(mask, np.int64), run_ids(g, g.nonnegative(lengths), mask), g("Shape", lengths))


def lengths_gather(g: Builder, items: Tensor, lengths: Tensor, indices: Tensor) -> Tensor:
    lengths, indices = lengths_of(g, lengths, items), g.nonnegative(indices)
    return take(g, items, spans(g, take(g, offsets(g, lengths), indices), take(g, lengths, indices)))


def gather_ranges(g: Builder, data: Tensor, ranges: Tensor) -> Sequence[Tensor]:
    starts, sizes = (g.cast(columns(g, ranges, i, i + 1), np.int64) for i in range(2))
    rows = spans(g, g.vector(starts), g.nonnegative(g.vector(sizes)))
    return take(g, data, g.nonnegative(rows)), g("ReduceSum", sizes, [1, 2], keepdims=0)


def merge_id_lists(g: Builder, *pairs: Tensor) -> Sequence[Tensor]:
    lists = [g.vector(g.cast(ids, np.int64)) for ids in pairs[1::2]]
    owners = [run_ids(g, lengths_of(g, lengths, ids), ids) for lengths, ids in zip(pairs[::2], lists, strict=True)]
    ids, examples = g.join(*lists), g.join(*owners)
    order = sort_by(g, argsort(g, ids), examples)
    new = take(g, order, nonzero(g, g("Or", changes(g, take(g, ids, order)), changes(g, take(g, examples, order)))))
    return counts(g, take(g, examples, new), g("Shape", pairs[0])), take(g, ids, new)


def pack_segments(g: Builder, lengths: Tensor, data: Tensor, *, max_length: int, pad_minf: bool) -> Sequence[Tensor]:
    lengths = lengths_of(g, lengths, data)
    rows = padded_rows(g, lengths, g.integers(None, max_length) if max_length >= 0 else largest(g, lengths, 0))
    fill = b"" if data.dtype == object else -np.inf if pad_minf and data.dtype.kind == "f" else 0
    return take_or(g, data, rows, fill), g("GreaterOrEqual", rows, 0)


def unpack_segments(g: Builder, lengths: Tensor, packed: Tensor, *, max_length: int) -> Tensor:
    lengths = g("Min", g.nonnegative(lengths), max_length) if max_length >= 0 else g.nonnegative(lengths)
    ids = run_ids(g, lengths)
    return g("GatherND", packed, stack(g, ids, places_in_runs(g, lengths, ids)))


def lengths_pad(g: Builder, data: Tensor, lengths: Tensor, *, target_length: int, padding_value: float) -> Tensor:
    lengths = g.fail_if(g("Greater", lengths, target_length), lengths_of(g, lengths, data))
    return take_or(g, data, g.vector(padded_rows(g, lengths, g.integers(None, target_length))), padding_value)


def _dropped(g: Builder, like: Tensor, ratio: float) -> Tensor:
    return g("Less", g("RandomUniformLike", g.cast(like, np.float32)), ratio)


def drop_lists(g: Builder, ids: Tensor, lengths: Tensor, *, ratio: float, replacement_value: int) -> Sequence[Tensor]:
    if not ratio:  # as in most predict nets
        return ids, lengths
    lengths, dropped = lengths_of(g, lengths, ids), _dropped(g, lengths, ratio)
    kept = g("Where", dropped, 1, lengths)
    return take_or(g, ids, spans(g, g("Where", dropped, -1, offsets(g, lengths)), kept), replacement_value), kept


def drop_ids(g: Builder, ids: Tensor, lengths: Tensor, *, ratio: float, replacement_value: int) -> Sequence[Tensor]:
    return g("Where", _dropped(g, ids, ratio), replacement_value, ids) if ratio else ids, lengths


CONVERTERS: dict[str, Converter] = {
    "BooleanMaskLengths": boolean_mask_lengths,
    "GatherRanges": gather_ranges,
    "LengthsGather": lengths_gather,
    "LengthsPad": lengths_pad,
    "LengthsRangeFill": lambda g, lengths: places_in_runs(g, g.cast(lengths, np.int64), _ids(g, lengths)),
    "LengthsTile": lambda g, data, lengths: take(g, data, _ids(g, lengths)),
    "LengthsToOffsets": lengths_to_offsets,
    "LengthsToRanges": lengths_to_ranges,
    "LengthsToSegmentIds": _ids,
    "LengthsToWeights": lengths_to_weights,
    "MergeIdLists": merge_id_lists,
    "PackSegments": pack_segments,
    "SegmentIdsToLengths": segment_ids_to_lengths,
    "SparseDropoutWithReplacement": drop_lists,
    "SparseItemwiseDropoutWithReplacement": drop_ids,
    "UnpackSegments": unpack_segments,
}
