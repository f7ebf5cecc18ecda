"""Hypothesis strategies for tensors. Further keywords (`min_value`, `max_value`) bound each dimension."""

from collections.abc import Callable, Sequence
from typing import Any

import hypothesis.strategies as st
import numpy as np
from hypothesis.extra import numpy as numpy_strategies
from hypothesis.strategies import SearchStrategy as Strategy

__all__ = [
    "arrays",
    "dims",
    "elements_of_type",
    "floats",
    "lengths",
    "lengths_tensor",
    "segment_ids",
    "segmented_tensor",
    "sparse_lengths_tensor",
    "sparse_segmented_tensor",
    "tensor",
    "tensor1d",
    "tensors",
    "tensors1d",
    "to_float32",
]


def to_float32(x: float) -> float:
    return float(np.float32(x))


def floats(min_value: float | None = None, max_value: float | None = None, **kwargs: Any) -> Strategy:
    """Floats that float32 holds exactly, unless `width` says otherwise. The bounds are rounded to fit."""
    width = kwargs.pop("width", 32)
    low, high = (None if x is None else float(np.array(x, f"float{width}")) for x in (min_value, max_value))
    return st.floats(low, high, width=width, **kwargs)


def dims(min_value: int = 1, max_value: int = 5) -> Strategy:
    return st.integers(min_value, max_value)


def elements_of_type(dtype: Any = np.float32, filter_: Callable[[Any], bool] | None = None) -> Strategy:
    """Floats between -1 and 1, integers from 0 up, or booleans."""
    dtype = np.dtype(dtype)
    if dtype.kind not in "fiub":
        raise ValueError(f"There are no default elements for {dtype}. Pass a strategy as `elements`.")
    if dtype.kind == "f":
        elements = floats(-1, 1, width=8 * dtype.itemsize)
    else:
        elements = st.booleans() if dtype.kind == "b" else st.integers(0, np.iinfo(dtype).max)
    return elements.filter(filter_) if filter_ else elements


def arrays(
    dims: Sequence[int], dtype: Any = np.float32, elements: Strategy | None = None, unique: bool = False
) -> Strategy:
    elements = elements_of_type(dtype) if elements is None else elements
    return numpy_strategies.arrays(dtype, tuple(dims), elements=elements, unique=unique)


def _shapes(min_dim: int, max_dim: int, **kwargs: int) -> Strategy:
    return st.lists(dims(**kwargs), min_size=min_dim, max_size=max_dim)


def tensor(
    min_dim: int = 1,
    max_dim: int = 4,
    dtype: Any = np.float32,
    elements: Strategy | None = None,
    unique: bool = False,
    **kwargs: int,
) -> Strategy:
    return _shapes(min_dim, max_dim, **kwargs).flatmap(lambda shape: arrays(shape, dtype, elements, unique))


def tensor1d(
    min_len: int = 1, max_len: int = 64, dtype: Any = np.float32, elements: Strategy | None = None
) -> Strategy:
    return tensor(1, 1, dtype, elements, min_value=min_len, max_value=max_len)


def tensors(
    n: int, min_dim: int = 1, max_dim: int = 4, dtype: Any = np.float32, elements: Strategy | None = None, **kwargs: int
) -> Strategy:
    """Lists of `n` tensors of one shape."""
    shapes = _shapes(min_dim, max_dim, **kwargs)
    return shapes.flatmap(lambda shape: st.lists(arrays(shape, dtype, elements), min_size=n, max_size=n))


def tensors1d(
    n: int, min_len: int = 1, max_len: int = 64, dtype: Any = np.float32, elements: Strategy | None = None
) -> Strategy:
    return tensors(n, 1, 1, dtype, elements, min_value=min_len, max_value=max_len)


def segment_ids(size: int, is_sorted: bool) -> Strategy:
    """A segment for each of `size` rows. Sorted ids start at 0 and skip none."""
    ids = arrays([size], np.int32, st.integers(0, 2 * size))
    return ids.map(lambda x: np.sort(np.unique(x, return_inverse=True)[1]).astype(np.int32)) if is_sorted else ids


def lengths(size: int, min_segments: int | None = None, max_segments: int | None = None, **kwargs: Any) -> Strategy:
    """Lengths, some perhaps 0, that add up to `size`."""
    least = max(min_segments or 0, min(size, 1))
    most = max(size, least) if max_segments is None else max_segments

    def cut(count: int) -> Strategy:
        cuts = st.lists(st.integers(0, size), min_size=max(count - 1, 0), max_size=max(count - 1, 0))
        return cuts.map(lambda inner: np.diff([0, *sorted(inner), size])[:count].astype(np.int32))

    return st.integers(least, most).flatmap(cut)


def segmented_tensor(
    min_dim: int = 1,
    max_dim: int = 4,
    dtype: Any = np.float32,
    is_sorted: bool = True,
    elements: Strategy | None = None,
    segment_generator: Callable[..., Strategy] = segment_ids,
    allow_empty: bool = False,
    **kwargs: int,
) -> Strategy:
    """Pairs of a tensor and the segments of its rows."""
    shapes = _shapes(min_dim, max_dim, **kwargs)
    shapes = shapes | shapes.map(lambda shape: [0, *shape[1:]]) if allow_empty else shapes
    return shapes.flatmap(
        lambda shape: st.tuples(arrays(shape, dtype, elements), segment_generator(shape[0], is_sorted=is_sorted))
    )


def lengths_tensor(
    min_segments: int | None = None, max_segments: int | None = None, *args: Any, **kwargs: Any
) -> Strategy:
    """Pairs of a tensor and lengths that share out its rows."""
    kwargs["segment_generator"] = lambda size, is_sorted: lengths(size, min_segments, max_segments)
    return segmented_tensor(*args, **kwargs)


def sparse_segmented_tensor(
    min_dim: int = 1,
    max_dim: int = 4,
    dtype: Any = np.float32,
    is_sorted: bool = True,
    elements: Strategy | None = None,
    allow_empty: bool = False,
    segment_generator: Callable[..., Strategy] = segment_ids,
    itype: Any = np.int64,
    **kwargs: int,
) -> Strategy:
    """Triples of a table, indices of its rows, and the segments of those."""

    def lookups(table: np.ndarray) -> Strategy:
        counts = st.integers(0 if allow_empty else 1, len(table)) if len(table) else st.just(0)
        rows = st.integers(0, max(len(table) - 1, 0))
        return counts.flatmap(
            lambda n: st.tuples(st.just(table), arrays([n], itype, rows), segment_generator(n, is_sorted=is_sorted))
        )

    return tensor(min_dim, max_dim, dtype, elements, False, **kwargs).flatmap(lookups)


def sparse_lengths_tensor(**kwargs: Any) -> Strategy:
    return sparse_segmented_tensor(segment_generator=lengths, **kwargs)
