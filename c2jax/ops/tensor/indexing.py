"""Operators that read or write the rows which indices pick."""

import math
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from c2jax.kernels.gather import pick
from c2jax.kernels.segments import per_row
from c2jax.ops.checks import known, num_rows, require, require_in_range, require_same_dtype, require_vector
from c2jax.ops.ragged import Count, is_real
from c2jax.ops.registry import operator
from c2jax.ops.sizes import require_room, require_rows
from c2jax.ops.tensors import Bool, Concrete, Float, Int, axis_of, widest

__all__ = [
    "batch_gather",
    "boolean_mask",
    "copy_rows_to_tensor",
    "gather",
    "one_hot",
    "remove_data_blocks",
    "sample_as",
    "scatter",
    "scatter_assign",
    "scatter_weighted_sum",
    "sparse_to_dense",
]


@operator(
    "Gather",
    strings=True,
    lookup=lambda given: ("data", "indices") if given["axis"] == 0 and not given["dense_gradient"] else (),
    ragged=lambda given: ("indices",) if given["axis"] == 0 else (),
    ragged_outputs=lambda given: (0,) if given["axis"] == 0 else (),
)
def gather(
    data: Array,
    indices: Int,
    *,
    axis: int = 0,
    match_outer: bool = False,
    wrap_indices: bool | None = None,
    dense_gradient: bool = False,
    count: Count = None,
) -> Array:
    """The slices of `data` along `axis` that the indices pick. On axis 0 they may count from the end.

    With `match_outer`, the dimensions before `axis` are a batch that the indices share.
    """
    wrap = axis == 0 if wrap_indices is None else wrap_indices
    axis = axis_of(axis, data.ndim)
    dim, outer, inner = data.shape[axis], data.shape[:axis], data.shape[axis + 1 :]
    if match_outer:
        require(axis > 0, "match_outer needs an axis of at least 1")
        require(indices.shape[:axis] == outer, "with match_outer the indices' shape must start {}", outer)
    shape = outer + indices.shape[axis if match_outer else 0 :] + inner
    require_room(*shape, itemsize=data.dtype.itemsize)
    if data.size == 0 or indices.size == 0:  # from an empty axis Caffe2 picks nothing, whatever the indices
        return jnp.zeros(shape if dim else data.shape, data.dtype)
    require_in_range(indices, dim, low=-dim if wrap else 0, where=_real(indices, count))
    if not match_outer:
        return jnp.take(data, indices, axis)
    batch = math.prod(outer)
    return jnp.take_along_axis(data.reshape(batch, dim, -1), indices.reshape(batch, -1, 1), 1).reshape(shape)


@operator("BatchGather", strings=True)
def batch_gather(data: Array, indices: Int, *, match_outer: bool = False) -> Array:
    """Gather along axis 1."""
    return gather(data, indices, axis=1, match_outer=match_outer)


@operator("BooleanMask", host=True)
def boolean_mask(data: Array, mask: Bool) -> tuple[Array, Concrete]:
    """The rows of `data` at which the mask is true, and their positions."""
    require(mask.ndim == 1 and data.shape[:1] == mask.shape, "the mask must have one entry for each row")
    positions = np.flatnonzero(known(mask, "mask")).astype(widest(np.int64))
    return data[positions], positions


@operator("SampleAs", host=True)
def sample_as(x: Array, labels: Int) -> Array:
    """The rows of x whose label is positive."""
    require(labels.ndim == 1 and x.shape[:1] == labels.shape, "it needs one label for each row")
    return x[np.flatnonzero(known(labels, "labels") > 0)]


@operator("RemoveDataBlocks", host=True)
def remove_data_blocks(data: Array, indices: Array) -> Array:
    """`data` without the indexed rows."""
    require_vector(indices, "indices")
    require(indices.size == 0 or indices.dtype.kind in "iu", "its indices must be integers; cast them")
    require_in_range(indices, num_rows(data))
    return pick([data], np.delete(np.arange(len(data)), known(indices, "indices").astype(np.int64)))


@operator("OneHot", static=("width",), differentiable=False)
def one_hot(indices: Int, width: Concrete) -> Array:
    """For each index, a row of `width` floats that is 1 there and 0 elsewhere."""
    require(indices.ndim == 1, "the indices must be a vector; flatten them")
    require(width.size == 1 and width.dtype.kind in "iu" and width >= 0, "the width must be one count")
    require_in_range(indices, width.item())
    require_room(indices.shape[0], width.item())
    return (indices[:, None] == jnp.arange(width.item(), dtype=np.int32)).astype(np.float32)


def _sized_by_indices(given: Mapping[str, Any]) -> bool:
    return given["num_inputs"] < 3 and given["output_first_dim"] <= 0


@operator(
    "SparseToDense",
    constant=("like",),
    host=_sized_by_indices,
    mixes=True,
    ragged=lambda given: () if _sized_by_indices(given) else ("indices", "values"),
)
def sparse_to_dense(
    indices: Int,
    values: Array,
    like: Array | None = None,
    *,
    output_first_dim: int = 0,
    count: Count = None,
) -> Array:
    """Zeros to which each row of `values` is added at its index.

    The result has as many rows as `like`, or `output_first_dim`, or else just enough for the largest index.
    """
    require(indices.ndim == 1, "the indices must be a vector; flatten them")
    require(values.shape[:1] == indices.shape, "the values must have one row for each index")
    if like is not None:
        require(output_first_dim <= 0, "it has both a third input and 'output_first_dim'; drop one")
        require(like.ndim > 0, "its third input is a scalar, which has no rows to count")
        rows = like.shape[0]
    elif output_first_dim > 0:
        rows = output_first_dim
    else:
        rows = int(known(indices, "indices").max(initial=-1)) + 1
    require_rows(values, rows)
    dense = jnp.zeros((rows, *values.shape[1:]), values.dtype)
    return dense.at[_targets(dense, indices, count)].add(values, mode="drop")


def along_axis(data: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    """The index into `data` that takes `indices` along one axis, and each position itself along the others."""
    require(indices.ndim == data.ndim, "its indices must have {} dimensions, like its data", data.ndim)
    axis = axis_of(axis, data.ndim)
    fits = all(m <= n for i, (m, n) in enumerate(zip(indices.shape, data.shape, strict=True)) if i != axis)
    require(fits, "its indices are larger than its data along another axis than {}", axis)
    require_in_range(indices, data.shape[axis])
    return tuple(indices if i == axis else grid for i, grid in enumerate(jnp.indices(indices.shape, sparse=True)))


@operator("Scatter", strings=True)
def scatter(data: Array, indices: Int, updates: Array, *, axis: int = 1) -> Array:
    """The data, with each update written where its index points along `axis`. Of repeats, the last wins."""
    require_same_dtype(data, updates)
    where = along_axis(data, indices, axis)
    covers = updates.ndim == indices.ndim and np.less_equal(indices.shape, updates.shape).all()
    require(covers, "it needs an update for each index")
    if not indices.size:
        return data
    order = jnp.arange(indices.size, dtype=np.int32).reshape(indices.shape)
    last = jnp.full(data.shape, -1, np.int32).at[where].max(order)  # XLA leaves open which repeat a scatter keeps
    return jnp.where(last < 0, data, updates[tuple(map(slice, indices.shape))].ravel()[last])


@operator("ScatterAssign", ragged=("indices", "slices"))
def scatter_assign(data: Array, indices: Int, slices: Array, *, count: Count = None) -> Array:
    """`data` with the indexed rows replaced by the slices. Of a repeated index, the last counts."""
    targets, rows = _targets(data, indices, count), _as_rows(slices, data, indices)
    # XLA leaves the winner among repeats open, so all but the last are sent past the end.
    order = jnp.argsort(targets, stable=True)
    ordered = targets[order]
    last = jnp.append(ordered[:-1] != ordered[1:], True) & (ordered < data.shape[0])
    ordered = jnp.where(last, ordered, data.shape[0] + jnp.arange(ordered.shape[0], dtype=ordered.dtype))
    return data.at[ordered].set(rows[order], mode="drop", unique_indices=True)


@operator("CopyRowsToTensor")
def copy_rows_to_tensor(matrix: Array, indices: Int, row: Array) -> Array:
    """`matrix` with `row` in place of each indexed row."""
    require(matrix.ndim == 2 and indices.ndim == row.ndim == 1, "it takes a matrix and two vectors")
    require(row.shape == matrix.shape[1:], "its row must have the shape of the tensor's rows, {}", matrix.shape[1:])
    require_same_dtype(matrix, row)
    require_in_range(indices, matrix.shape[0])
    return jnp.where(jnp.zeros(matrix.shape[0], bool).at[indices].set(True)[:, None], row, matrix)


@operator("ScatterWeightedSum", mixes=True, ragged=("indices", slice(3, None, 2)), differentiable=False)
def scatter_weighted_sum(
    data: Float, weight: Array, indices: Int, *slices_and_weights: Array, count: Count = None
) -> Array:
    """`data` with each indexed row scaled by `weight`, plus a weighted sum of slices.

    A row whose index appears k times is scaled k times before any slice is added.
    """
    slices, weights = slices_and_weights[::2], (weight, *slices_and_weights[1::2])
    require(0 < len(slices) == len(weights) - 1, "the indices must be followed by pairs of slices and weight")
    require(all(w.size == 1 for w in weights), "each weight must be a single number")
    scale, *factors = (w.reshape(()).astype(data.dtype) for w in weights)
    targets = _targets(data, indices, count)
    total = sum(factor * _as_rows(x, data, indices) for x, factor in zip(slices, factors, strict=True))
    return data.at[targets].multiply(scale, mode="drop").at[targets].add(total, mode="drop")


def _real(indices: Array, count: Count) -> Array | bool:
    """Which indices are not padding."""
    return count is None or per_row(is_real(indices.shape[0], count), indices)


def _targets(data: Array, indices: Array, count: Count) -> Array:
    """Checked indices as a vector, with the padding sent past the end, where a scatter drops it."""
    require(data.ndim > 0, "its data is a scalar, which has no rows")
    real = _real(indices, count)
    require_in_range(indices, data.shape[0], where=real)
    return jnp.where(real, indices.astype(jnp.promote_types(indices.dtype, np.int32)), data.shape[0]).ravel()


def _as_rows(slices: Array, data: Array, indices: Array) -> Array:
    """One row of `data` for each index. Caffe2 minds only the size of the slices, not their shape."""
    require_same_dtype(data, slices)
    shape = (indices.size, *data.shape[1:])
    require(slices.size == math.prod(shape), "the slices must fill the shape {}", list(shape))
    return slices.reshape(shape)
