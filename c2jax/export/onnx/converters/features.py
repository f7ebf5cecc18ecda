"""Preparing a recommender's features: hashing ids, making sparse features dense, bucketing and calibrating."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from c2jax.export.onnx.builder import Builder, Converter, Tensor
from c2jax.export.onnx.converters.indexing import (
    bisect,
    columns,
    largest,
    lengths_of,
    offsets,
    overwrite,
    place_among,
    places,
    run_ids,
    scatter,
    stack,
    take,
    take_or,
)
from c2jax.ops.checks import require
from c2jax.ops.data.dictionaries import Index

_STRINGS = "ONNX cannot compare strings"


def index_hash(g: Builder, ids: Tensor, *, modulo: int, seed: int, as_int64: bool | None) -> Tensor:
    """Products and sums wrap around, as in Caffe2. A ReduceSum might go through floats, so each byte is a step."""
    ids = g.cast(ids, np.int64) if as_int64 else ids
    bits = g.cast(ids, f"u{ids.dtype.itemsize}")
    hashed = g.constant(np.uint64(0xDEADBEEF * seed % 2**64).astype(ids.dtype))
    for shift in range(0, 8 * ids.dtype.itemsize, 8):
        byte = g.cast(g("BitShift", bits, shift, direction="RIGHT"), np.int8)
        hashed = hashed * 65537 + g.cast(byte, ids.dtype)
    return g("Mod", hashed, modulo)


def index_get(g: Builder, index: Tensor, keys: Tensor) -> Sequence[Tensor]:
    """The first output is the index, which ONNX cannot hold and a frozen one does not change."""
    known = index.example
    require(isinstance(known, Index) and known.frozen, "its index must be frozen, and among the model's weights")
    require(keys.dtype != object, _STRINGS)
    return g.constant(np.array([], object)), place_among(g, known.keys, keys) + 1


def is_member_of(g: Builder, x: Tensor, *, value: Any) -> Tensor:
    require(x.dtype != object, _STRINGS)
    return g("GreaterOrEqual", place_among(g, value, x), 0)


def _last_rows(g: Builder, lengths: Tensor, column: Tensor, width: Tensor) -> Tensor:
    """[example, width]: the last row that names each column, or -1. A negative column names none."""
    size, examples = g("Shape", lengths), run_ids(g, lengths, column)
    spare = size * width  # starts one more example, which also takes the rows that the lengths leave over
    cells = g("Where", g("Less", column, 0), spare, examples * width + column)
    rows = scatter(g, places(g, column), cells, spare + width, -1, "max")
    return g.reshape(g("Slice", rows, [0], spare), size, width)


def _below(g: Builder, indices: Tensor, width: Tensor) -> Tensor:
    """The indices as int64. One outside the width fails the run."""
    indices = g.nonnegative(indices)
    return g.fail_if(g("GreaterOrEqual", indices, width), indices)


def sparse_to_dense_mask(
    g: Builder,
    indices: Tensor,
    values: Tensor,
    default: Tensor,
    lengths: Tensor | None = None,
    *,
    mask: Sequence[int],
    max_skipped_indices: int,
) -> Sequence[Tensor]:
    sizes = g.nonnegative(lengths) if lengths else g("Shape", indices)
    invalid = g("Or", g("Less", indices, 0), g("Equal", indices, np.iinfo(indices.dtype).max))
    skipping = g("GreaterOrEqual", _last_rows(g, sizes, g.cast(invalid, np.int64) - 1, g.integers(None, 1)), 0)
    too_many = g("GreaterOrEqual", g("ReduceSum", g.cast(skipping, np.int64)), max_skipped_indices)
    column = g.fail_if(too_many, g("Where", invalid, -1, place_among(g, mask, indices)))
    rows = _last_rows(g, sizes, column, g.integers(None, len(mask)))
    rows = rows if lengths else take(g, rows, 0)
    return take_or(g, values, rows, default), g("GreaterOrEqual", rows, 0)


def sparse_to_dense(
    g: Builder, indices: Tensor, values: Tensor, like: Tensor | None = None, *, output_first_dim: int
) -> Tensor:
    indices = g.nonnegative(indices)
    size = g.dim(like, 0) if like else [output_first_dim] if output_first_dim > 0 else largest(g, indices, -1) + 1
    return scatter(g, values, g.unsqueeze(indices, range(1, values.ndim)), g.join(size, g("Shape", values, start=1)))


def scatter_assign(g: Builder, data: Tensor, indices: Tensor, slices: Tensor) -> Tensor:
    indices = g.nonnegative(g.vector(indices))
    return overwrite(g, data, indices, g.reshape(slices, g("Shape", indices), g("Shape", data, start=1)))


def batch_sparse_to_dense(
    g: Builder,
    lengths: Tensor,
    indices: Tensor,
    values: Tensor,
    like: Tensor | None = None,
    *,
    dense_last_dim: int,
    default_value: float,
) -> Tensor:
    width = g.dim(like, 1) if like else g.integers(None, dense_last_dim)
    rows = _last_rows(g, lengths_of(g, lengths, indices), _below(g, indices, width), width)
    return take_or(g, g.vector(values), rows, default_value)


def batch_dense_to_sparse(g: Builder, lengths: Tensor, indices: Tensor, dense: Tensor) -> Tensor:
    return g("GatherND", dense, stack(g, run_ids(g, g.nonnegative(lengths), indices), g.nonnegative(indices)))


def segment_one_hot(g: Builder, lengths: Tensor, indices: Tensor, given: Tensor) -> Tensor:
    lengths, width = g.nonnegative(lengths), g.integers(given)
    used = g("Slice", indices, [0], g("ReduceSum", lengths))
    return g("GreaterOrEqual", _last_rows(g, lengths, _below(g, used, width), width), 0)


def batch_one_hot(g: Builder, data: Tensor, lengths: Tensor, values: Tensor) -> Tensor:
    values = g.vector(values)
    return g("Equal", g("Gather", g.matrix(data, 1), run_ids(g, g.nonnegative(lengths), values), axis=1), values)


def batch_bucket_one_hot(g: Builder, data: Tensor, lengths: Tensor, boundaries: Tensor) -> Tensor:
    """A value on several equal boundaries falls in their middle."""
    edges, lengths = g.unsqueeze(g.vector(boundaries), [1]), g.nonnegative(lengths)
    owners = run_ids(g, lengths, edges)
    x = take(g, g.transpose(g.matrix(data, 1), [1, 0]), owners)
    passed = g.cast(g("Less", edges, x), np.int64) + g.cast(g("Not", g("Less", x, edges)), np.int64)
    buckets = scatter(g, passed, g.unsqueeze(owners, [1]), g.join(g("Shape", lengths), g.dim(data, 0))) / 2
    column = run_ids(g, lengths + 1)
    hot = g("Gather", g.transpose(buckets, [1, 0]) + offsets(g, lengths + 1), column, axis=1)
    return g("Equal", hot, places(g, column))


def bucketize(g: Builder, x: Tensor, *, boundaries: Sequence[float]) -> Tensor:
    return bisect(g, g.constant(np.array(boundaries, x.dtype)), x)


def _knot_bounds(g: Builder, lengths: Tensor, knots: Tensor) -> tuple[Tensor, Tensor]:
    """Where each column's knots start and end."""
    lengths = lengths_of(g, lengths, knots)
    starts = offsets(g, lengths)
    return starts, starts + lengths


def batch_bucketize(g: Builder, features: Tensor, indices: Tensor, boundaries: Tensor, lengths: Tensor) -> Tensor:
    x, (starts, ends) = g("Gather", features, g.nonnegative(indices), axis=1), _knot_bounds(g, lengths, boundaries)
    return g("Where", g("IsNaN", x), ends, bisect(g, boundaries, x, starts, ends)) - starts


def _rank(g: Builder, x: Tensor, lengths: Tensor, knots: Tensor, at: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    """Each element's percentile among the knots of its column, as `ops.bisect_percentile` defines it."""
    starts, ends = _knot_bounds(g, lengths, knots)
    i = bisect(g, knots, x, starts, ends)
    after, before = g("Greater", i, starts), g("Less", i, ends)
    left, right = take_or(g, knots, i - 1, 0), take_or(g, knots, i, 0)
    share = (x - left) / (right - left)
    line = g("Sub", 1, share) * take_or(g, upper, i - 1, 0) + share * take_or(g, lower, i, 0)
    between = g("Where", g("And", after, before), line, g.cast(after, x.dtype))
    return g("Where", g("And", before, g("Equal", x, right)), take_or(g, at, i, 0), between)


def percentile(g: Builder, x: Tensor, table: Tensor, lengths: Tensor) -> Tensor:
    knots, ranks = (
        g("Gather", table, np.int64(i), axis=1) if table.value is None else g.constant(table.value[:, i], table.name)
        for i in range(2)
    )
    return _rank(g, x, lengths, knots, ranks, ranks, ranks)


def bisect_percentile(g: Builder, x: Tensor, *, lengths: Sequence[int], **given: Any) -> Tensor:
    lists = (np.array(given[f"percentile_{name}"], x.dtype) for name in ("raw", "mapping", "lower", "upper"))
    return g("Where", g("IsNaN", x), x, _rank(g, x, g.integers(None, lengths), *map(g.constant, lists)))


def piecewise_linear_transform(g: Builder, x: Tensor, *inputs: Tensor, binary: bool, **given: Any) -> Tensor:
    listed = inputs or [g.constant(np.array(given[name])) for name in ("bounds", "slopes", "intercepts")]
    knots, slopes, intercepts = (g.vector(g.cast(each, x.dtype)) for each in listed)
    held = columns(g, g.matrix(x, 1), -1) if binary else x
    group = g.arange(g.dim(held, 1))
    pieces = g("Size", slopes) / g("Size", group)
    first = group * (pieces + 1)
    clipped = g("Min", g("Max", held, take(g, knots, first)), take(g, knots, first + pieces))
    piece = bisect(g, knots, clipped, first + 1, first + pieces) - group - 1
    y = take(g, slopes, piece) * clipped + take(g, intercepts, piece)
    if binary:  # of two columns, the first is the complement
        y = g("Slice", g("Concat", g("Sub", 1, y), y, axis=1), g("Neg", g.dim(g.matrix(x, 1), 1)), [2], [1])
    return g.reshape(y, g("Shape", x))


def batch_box_cox(g: Builder, data: Tensor, lambda1: Tensor, lambda2: Tensor) -> Tensor:
    base, power = g("Max", g.matrix(data, 1) + g.vector(lambda2), 1e-6), g.vector(lambda1)
    y = g("Where", g("Equal", power, 0), g("Log", base), (g("Pow", base, power) - 1) / power)
    return g.reshape(y, g("Shape", data))


def stump_func(g: Builder, x: Tensor, *, threshold: float, low_value: float, high_value: float) -> Tensor:
    return g("Where", g("LessOrEqual", x, threshold), np.array(low_value, x.dtype), high_value)


CONVERTERS: dict[str, Converter] = {
    "BatchBoxCox": batch_box_cox,
    "BatchBucketize": batch_bucketize,
    "BatchBucketOneHot": batch_bucket_one_hot,
    "BatchDenseToSparse": batch_dense_to_sparse,
    "BatchOneHot": batch_one_hot,
    "BatchSparseToDense": batch_sparse_to_dense,
    "BisectPercentile": bisect_percentile,
    "Bucketize": bucketize,
    "IndexGet": index_get,
    "IndexHash": index_hash,
    "IsMemberOf": is_member_of,
    "Percentile": percentile,
    "PiecewiseLinearTransform": piecewise_linear_transform,
    "ScatterAssign": scatter_assign,
    "SegmentOneHot": segment_one_hot,
    "SparseToDense": sparse_to_dense,
    "SparseToDenseMask": sparse_to_dense_mask,
    "StumpFunc": stump_func,
}
