"""Sparse and categorical features as dense matrices, with a row for each example."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from c2jax.kernels import segments
from c2jax.kernels.segments import last_rows, per_row, take_where
from c2jax.ops.checks import num_rows, require, require_in_range, require_same_dtype, require_vector
from c2jax.ops.ragged import Count, real_rows
from c2jax.ops.registry import operator
from c2jax.ops.sparse.run_lengths import offsets, run_ids
from c2jax.ops.tensor.matching import place_among
from c2jax.ops.tensors import Concrete, Float, Int, Ints, as_matrix

__all__ = [
    "batch_bucket_one_hot",
    "batch_dense_to_sparse",
    "batch_one_hot",
    "batch_sparse_to_dense",
    "segment_one_hot",
    "sparse_to_dense_mask",
]


@operator("SparseToDenseMask", strings=True, ragged=("indices", "values"), constant=("default_value",))
def sparse_to_dense_mask(
    indices: Int,
    values: Array,
    default_value: Array,
    lengths: Int | None = None,
    *,
    mask: Sequence[int],
    return_presence_mask: bool = False,
    max_skipped_indices: int = 50,
    count: Count = None,
) -> tuple[Array, Array]:
    """For each id in `mask`, the last value with that index or else the default, and whether there was one.

    With `lengths`, that for each example. It fails once `max_skipped_indices` examples have an invalid index.
    """
    require_vector(indices, "indices", num_rows(values))
    require(values.shape[1:] == default_value.shape, "its default_value must have the shape of a row of values")
    require_same_dtype(values, default_value)
    require(len(set(mask)) == len(mask) > 0 and min(mask) >= 0, "its mask must list distinct ids of 0 or more")
    sizes = jnp.array([real_rows(indices.shape[0], count)], np.int32) if lengths is None else lengths
    examples = run_ids(sizes, indices.shape[0], count, exact=False)
    invalid = (indices < 0) | (indices == jnp.iinfo(indices.dtype).max)
    skipped = (segments.total(invalid.astype(np.int32), examples, sizes.shape[0]) > 0).sum()
    message = f"{{}} examples have a negative or overflowing index, but max_skipped_indices is {max_skipped_indices}"
    require(skipped < max_skipped_indices, message, skipped)
    rows = last_rows(examples, jnp.where(invalid, -1, place_among(mask, indices)), (sizes.shape[0], len(mask)))
    rows = rows[0] if lengths is None else rows
    return take_where(rows >= 0, values, rows, default_value), rows >= 0


def _examples(lengths: Array, indices: Array, width: int, count: Count, *, exact: bool = True) -> Array:
    """The example that each index belongs to. The indices must be below `width`."""
    require_vector(indices, "indices")
    examples = run_ids(lengths, indices.shape[0], count, exact=exact)
    require_in_range(indices, width, where=examples < lengths.shape[0])
    return examples


@operator("BatchSparseToDense", ragged=("indices", "values"), constant=("like",))
def batch_sparse_to_dense(
    lengths: Int,
    indices: Int,
    values: Array,
    like: Array | None = None,
    *,
    dense_last_dim: int = -1,
    default_value: float = 0.0,
    count: Count = None,
) -> Array:
    """Each example's values in the columns that their indices name. It is `dense_last_dim` wide, or as `like`."""
    if like is not None:
        require(like.ndim == 2, "its fourth input must be a matrix")
        require(dense_last_dim in (-1, like.shape[1]), "dense_last_dim differs from its fourth input's width")
    else:
        require(dense_last_dim > 0, "it needs a positive dense_last_dim, or a fourth input of the output's width")
    width = dense_last_dim if like is None else like.shape[1]
    require(values.size == indices.size, "it needs one value for each index")
    rows = last_rows(_examples(lengths, indices, width, count), indices, (lengths.shape[0], width))
    return take_where(rows >= 0, values.ravel(), rows, default_value)


@operator("BatchDenseToSparse", ragged=("indices",), ragged_outputs=(0,))
def batch_dense_to_sparse(lengths: Int, indices: Int, dense: Array, *, count: Count = None) -> Array:
    """For each index, the element in that column of its example's row."""
    require(dense.ndim == 2 and dense.shape[:1] == lengths.shape, "it needs a matrix with a row for each length")
    examples = _examples(lengths, indices, dense.shape[1], count)
    return dense.at[examples, indices].get(mode="clip") if dense.size else jnp.zeros(indices.shape, dense.dtype)


@operator("SegmentOneHot", static=("width",), ragged=("indices",), differentiable=False)
def segment_one_hot(lengths: Int, indices: Int, width: Concrete, *, count: Count = None) -> Array:
    """For each example, a row of `width` floats that is 1 at each of its indices and 0 elsewhere."""
    require(width.size == 1 and width.dtype.kind in "iu" and width > 0, "the width must be one positive count")
    examples = _examples(lengths, indices, width.item(), count, exact=False)
    return (last_rows(examples, indices, (lengths.shape[0], width.item())) >= 0).astype(np.float32)


def _repeat_columns(data: Array, lengths: Array, listed: Array) -> tuple[Array, Array]:
    """For each listed value, the column of `data` that it is compared with, and that column's number."""
    require_same_dtype(data, listed)
    matrix = as_matrix(data, 1)
    require(lengths.shape == matrix.shape[1:], "it needs one length for each of its {} columns", matrix.shape[1])
    columns = run_ids(lengths, listed.size)
    return segments.take(matrix.T, columns), columns


@operator("BatchOneHot", differentiable=False)
def batch_one_hot(data: Array, lengths: Ints, values: Array) -> Array:
    """Each column as a one-hot code over its own run of `values`."""
    return (values.ravel() == _repeat_columns(data, lengths, values)[0].T).astype(data.dtype)


@operator("BatchBucketOneHot", differentiable=False)
def batch_bucket_one_hot(data: Float, lengths: Ints, boundaries: Float) -> Array:
    """Each column as a one-hot code over the buckets between its own run of rising `boundaries`.

    A value on a boundary falls below it. On several equal ones, it falls in their middle.
    """
    x, columns = _repeat_columns(data, lengths, boundaries)
    require(lengths.min(initial=1) > 0, "each column needs at least one boundary")
    falls = (jnp.diff(boundaries.ravel()) < 0) & (jnp.diff(columns) == 0)
    require(~falls.any(), "each column's boundaries must rise; sort them")
    edges = per_row(boundaries.ravel(), x)
    bucket = segments.total((edges < x).astype(np.int32) + ~(x < edges), columns, len(lengths)) // 2
    hot = jnp.zeros((data.shape[0], lengths.shape[0] + boundaries.size), data.dtype)
    return hot.at[jnp.arange(data.shape[0], dtype=np.int32), offsets(lengths + 1)[:, None] + bucket].set(1)
