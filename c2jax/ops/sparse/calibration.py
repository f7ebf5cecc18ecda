"""Maps that bucket or calibrate raw features, each column by its own parameters."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from c2jax.errors import OperatorError
from c2jax.kernels.segments import take
from c2jax.ops.checks import require, require_in_range, require_same_dtype
from c2jax.ops.elementwise import clamp, pointwise
from c2jax.ops.registry import operator
from c2jax.ops.sparse.run_lengths import checked_lengths
from c2jax.ops.tensors import Concrete, Float, Int, Ints, as_matrix, widest

__all__ = [
    "batch_box_cox",
    "batch_bucketize",
    "bisect_percentile",
    "bucketize",
    "percentile",
    "piecewise_linear_transform",
    "stump_func",
    "stump_func_index",
]

_LEAST_BASE = 1e-6


@operator("BatchBoxCox")
def batch_box_cox(data: Float, lambda1: Float, lambda2: Float) -> Array:
    """((x + lambda2) ** lambda1 - 1) / lambda1 in each column, or log(x + lambda2) where lambda1 is 0."""
    require_same_dtype(data, lambda1, lambda2)
    if not data.size:
        return data
    x = as_matrix(data, 1)
    require(lambda1.size == lambda2.size == x.shape[1], "each lambda needs {} values, one for each column", x.shape[1])
    base, is_log = clamp(x + lambda2.reshape(1, -1), _LEAST_BASE, np.inf), lambda1.reshape(1, -1) == 0
    power = jnp.where(is_log, 1, lambda1.reshape(1, -1))
    return jnp.where(is_log, jnp.log(base), (base**power - 1) / power).reshape(data.shape)


@pointwise("StumpFunc", differentiable=False)
def stump_func(x: Float, *, threshold: float = 0.0, low_value: float = 0.0, high_value: float = 0.0) -> Array:
    """`low_value` where x is at most the threshold, and `high_value` elsewhere."""
    return jnp.where(x <= threshold, jnp.full_like(x, low_value), high_value)


@operator("StumpFuncIndex", host=True, differentiable=False)
def stump_func_index(x: Float, *, threshold: float = 0.0) -> tuple[Concrete, Concrete]:
    """The flat indices of the elements that are at most the threshold, and those of the others."""
    low = np.asarray(x <= threshold)
    return np.flatnonzero(low).astype(widest(np.int64)), np.flatnonzero(~low).astype(widest(np.int64))


def _knot_bounds(knots: Array, lengths: Array, columns: int) -> tuple[Array, Array]:
    """Where each column's knots start and end, as rows that broadcast against a batch."""
    require(lengths.shape == (columns,), "it needs a vector of {} lengths, one for each feature", columns)
    checked_lengths(lengths, len(knots), what="listed values")
    ends = jnp.cumsum(lengths, dtype=np.int32)
    return (ends - lengths.astype(np.int32))[None], ends[None]


def _bisect(knots: Array, starts: Array, ends: Array, x: Array) -> Array:
    """For each element, the index of the first knot of its column that is not below it."""
    steps = len(knots).bit_length()

    def halve(step: Array, low: Array) -> Array:
        probe = low + (1 << (steps - 1 - step)).astype(np.int32)
        return jnp.where((probe <= ends) & (take(knots, probe - 1) < x), probe, low)

    return lax.fori_loop(0, steps, halve, jnp.broadcast_to(starts, x.shape))


def _require_matrix(x: Array) -> None:
    require(x.ndim == 2, "its input must be a matrix, with one column for each feature")


@pointwise("Bucketize", differentiable=False)
def bucketize(x: Float, *, boundaries: Sequence[float] = ()) -> Array:
    """How many of the boundaries lie below each element, as int32."""
    require((np.diff(boundaries) >= 0).all(), "its boundaries must be in rising order")
    buckets = jnp.searchsorted(jnp.asarray(boundaries, x.dtype), x)
    return jnp.where(jnp.isnan(x), 0, buckets).astype(np.int32)


@operator("BatchBucketize", differentiable=False)
def batch_bucketize(features: Float, indices: Int, boundaries: Float, lengths: Int) -> Array:
    """Bucketize the columns that `indices` picks, each by its own run of `lengths` boundaries."""
    _require_matrix(features)
    require(indices.ndim == boundaries.ndim == 1, "its indices and boundaries must be vectors")
    require_in_range(indices, features.shape[1], "column")
    x, (starts, ends) = features[:, indices], _knot_bounds(boundaries, lengths, len(indices))
    rising = (jnp.diff(boundaries) >= 0) | jnp.isin(jnp.arange(len(boundaries))[1:], ends)
    require(rising.all(), "the boundaries of each feature must be in rising order")
    # NaN goes in the last bucket, though Bucketize puts it in the first.
    return jnp.where(jnp.isnan(x), ends, _bisect(boundaries, starts, ends, x)) - starts


def _rank(x: Array, knots: Array, lengths: Array, at: Array, lower: Array, upper: Array) -> Array:
    """Each element's percentile among the knots of its column.

    On a knot that is the knot's `at`. Between two it runs from the left one's `upper` to the right one's `lower`.
    Below all it is 0, and above all 1.
    """
    _require_matrix(x)
    starts, ends = _knot_bounds(knots, lengths, x.shape[1])
    i = _bisect(knots, starts, ends, x)
    left, right, inside = take(knots, i - 1), take(knots, i), (starts < i) & (i < ends)
    share = jnp.where(inside, x - left, 0) / jnp.where(inside, right - left, 1)
    line = (1 - share) * take(upper, i - 1) + share * take(lower, i)
    return jnp.where((i < ends) & (x == right), take(at, i), jnp.where(inside, line, i > starts))


@operator("Percentile", constant=("value_to_pct",))
def percentile(x: Float, value_to_pct: Float, lengths: Ints) -> Array:
    """Each element's percentile, interpolated in its column's run of sorted (value, percentile) rows."""
    require(value_to_pct.shape[1:] == (2,), "its second input must have two columns: values and percentiles")
    knots, ranks = value_to_pct.T
    return _rank(x, knots, lengths, ranks, ranks, ranks)


@operator("BisectPercentile")
def bisect_percentile(
    x: Float,
    *,
    percentile_raw: Sequence[float],
    percentile_mapping: Sequence[float],
    percentile_lower: Sequence[float],
    percentile_upper: Sequence[float],
    lengths: Sequence[int],
) -> Array:
    """Percentile, where each sampled value also has a lower and an upper percentile to interpolate from."""
    lists = (percentile_raw, percentile_mapping, percentile_lower, percentile_upper)
    require(len(set(map(len, lists))) == 1, "its four percentile arguments must be equally long")
    knots, at, lower, upper = (jnp.asarray(np.asarray(each, x.dtype)) for each in lists)
    return jnp.where(jnp.isnan(x), x, _rank(x, knots, jnp.asarray(lengths, np.int32), at, lower, upper))


@operator("PiecewiseLinearTransform")
def piecewise_linear_transform(
    x: Float,
    bounds_input: Float | None = None,
    slopes_input: Float | None = None,
    intercepts_input: Float | None = None,
    *,
    bounds: Sequence[float] = (),
    slopes: Sequence[float] = (),
    intercepts: Sequence[float] = (),
    binary: bool = False,
) -> Array:
    """A piecewise linear function of each column, constant beyond its bounds.

    With `binary`, one function maps the last column, and the first of two becomes its complement.
    """
    inputs = [each for each in (bounds_input, slopes_input, intercepts_input) if each is not None]
    given = [*inputs, *filter(len, (bounds, slopes, intercepts))]
    if len(given) != 3 or len(inputs) not in (0, 3):
        raise OperatorError("it needs bounds, slopes and intercepts, either all as inputs or all as arguments")
    knots, scale, shift = (jnp.asarray(each, x.dtype).ravel() for each in given)
    if binary:
        require(x.ndim > 0 and x.shape[1:] in ((), (1,), (2,)), "with binary its input must have one or two columns")
    columns = as_matrix(x, 1)[:, -1:] if binary else x
    _require_matrix(columns)
    groups, pieces = columns.shape[1], len(scale) // max(columns.shape[1], 1)
    fits = len(scale) == len(shift) == groups * pieces and len(knots) == groups * (pieces + 1)
    require(fits, "each of its {} functions needs as many slopes as intercepts, and one bound more", groups)
    table = knots.reshape(groups, pieces + 1)
    require((jnp.diff(table) >= 0).all(), "the bounds of each function must be in rising order")
    held, group = jnp.clip(columns, table[None, :, 0], table[None, :, -1]), jnp.arange(groups, dtype=np.int32)[None]
    piece = _bisect(table[:, 1:].ravel(), group * pieces, (group + 1) * pieces - 1, held)
    y = take(scale, piece) * held + take(shift, piece)
    return jnp.hstack([1 - y, y]) if binary and x.shape[1:] == (2,) else y.reshape(x.shape)
