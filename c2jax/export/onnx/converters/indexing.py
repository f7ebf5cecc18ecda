"""Index arithmetic for lists whose length depends on the data: runs, sorting and searching.

Indices are int64, and a size is a vector of one. All of it holds for empty lists too.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from c2jax.export.onnx.builder import END, Builder, Tensor


def places(g: Builder, x: Tensor) -> Tensor:
    """The number of each row."""
    return g.arange(g.dim(x, 0))


def numbered(g: Builder, x: Tensor) -> Tensor:
    """The number of each element, in the shape of x."""
    return g.reshape(g.arange(g("Size", x)), g("Shape", x))


def nonzero(g: Builder, mask: Tensor) -> Tensor:
    """Where a vector is true."""
    return g("Squeeze", g("NonZero", mask), [0])


def take(g: Builder, x: Any, *indices: Any) -> Tensor:
    """x[indices[0]][indices[1]]..., along the first axis."""
    for each in indices:
        x = g("Gather", x, np.int64(each) if isinstance(each, int) else each)
    return x


def take_or(g: Builder, x: Tensor, rows: Tensor, fill: Any) -> Tensor:
    """x[rows], with `fill` for a row of -1."""
    fill = fill if isinstance(fill, Tensor) else np.array(fill, x.dtype)
    return take(g, g("Concat", x, g("Expand", fill, g.join([1], g("Shape", x, start=1))), axis=0), rows)


def columns(g: Builder, x: Tensor, start: int, stop: int = END) -> Tensor:
    """x[..., start:stop]."""
    return g("Slice", x, [start], [stop], [-1])


def stack(g: Builder, *xs: Tensor) -> Tensor:
    """Along a new last axis."""
    return g("Concat", *(g.unsqueeze(x, [-1]) for x in xs), axis=-1)


def scatter(g: Builder, rows: Tensor, ids: Tensor, shape: Tensor, start: float = 0, reduction: str = "add") -> Tensor:
    """The rows that share an id, reduced. ScatterND would need no Expand, but ONNX Runtime's threads race in it."""
    empty = g("Expand", np.array(start, rows.dtype), shape)
    return g("ScatterElements", empty, g("Expand", ids, g("Shape", rows)), rows, reduction=reduction)


def overwrite(g: Builder, x: Tensor, indices: Tensor, rows: Tensor) -> Tensor:
    """x with these rows at these indices. Of a repeated index the last counts, which ONNX's scatters leave open."""
    sources = g("ScatterElements", places(g, x), indices, places(g, indices) + g.dim(x, 0), reduction="max")
    return take(g, g("Concat", x, rows, axis=0), sources)


def put(g: Builder, x: Tensor, pick: Callable[[Tensor], Tensor], values: Tensor, *, add: bool = False) -> Tensor:
    """x with the values written, or added, to the elements that `pick` would read from it."""
    at = pick(numbered(g, x))
    values = g.vector(g("Expand", g.cast(values, x.dtype), g("Shape", at)))
    flat = g.vector(x), g.vector(at), values
    return g.reshape(g("ScatterElements", *flat, reduction="add") if add else overwrite(g, *flat), g("Shape", x))


def counts(g: Builder, ids: Tensor, size: Tensor) -> Tensor:
    """How often each id below `size` occurs."""
    return scatter(g, g("Expand", np.int64(1), g("Shape", ids)), ids, size)


def largest(g: Builder, x: Tensor, least: int) -> Tensor:
    """The maximum of a vector of integers and `least`, as a size."""
    return g("ReduceMax", g.join([least], x))


def lengths_of(g: Builder, lengths: Tensor, rows: Tensor) -> Tensor:
    """The lengths as int64. The run fails unless they add up to the number of rows."""
    lengths = g.nonnegative(lengths)
    return g.fail_if(g("Not", g("Equal", g("ReduceSum", lengths), g.dim(rows, 0))), lengths)


def offsets(g: Builder, lengths: Tensor) -> Tensor:
    """Where each run starts."""
    return g("CumSum", lengths, np.int64(0), exclusive=1)


def run_ids(g: Builder, lengths: Tensor, rows: Tensor | None = None) -> Tensor:
    """The run of each row, or of each of `rows`: the number of runs that end at or before it."""
    size = g.dim(rows, 0) if rows else g("ReduceSum", lengths)
    ends = counts(g, g("CumSum", lengths, np.int64(0)), size + 1)
    return g("Slice", g("CumSum", ends, np.int64(0)), [0], [-1])


def places_in_runs(g: Builder, lengths: Tensor, ids: Tensor) -> Tensor:
    return places(g, ids) - take(g, offsets(g, lengths), ids)


def spans(g: Builder, starts: Tensor, lengths: Tensor) -> Tensor:
    """The ranges from each start to that start plus its length, joined."""
    ids = run_ids(g, lengths)
    return take(g, starts, ids) + places_in_runs(g, lengths, ids)


def padded_rows(g: Builder, lengths: Tensor, width: Tensor) -> Tensor:
    """For each run, the numbers of its first `width` rows, and -1 where it has no more."""
    place = g.arange(width)
    return g("Where", g("Less", place, g.unsqueeze(lengths, [1])), g.unsqueeze(offsets(g, lengths), [1]) + place, -1)


def changes(g: Builder, x: Tensor) -> Tensor:
    """Whether each element of a vector differs from the one before it. The first does."""
    at = places(g, x)
    return g("Or", g("Equal", at, 0), g("Not", g("Equal", x, take(g, x, at - 1))))


def run_lengths(g: Builder, x: Tensor) -> Tensor:
    """The length of each run of equal elements."""
    edges = g.join(nonzero(g, changes(g, x)), g("Shape", x))
    return g("Slice", edges, [1], [END]) - g("Slice", edges, [0], [-1])


def top(g: Builder, x: Tensor, k: Tensor, axis: int = -1, *, largest: bool = True) -> list[Tensor]:
    """TopK's values and places. Of an empty x it takes none, as any other k kills ONNX Runtime 1.21."""
    return g.with_outputs("TopK", [x.dtype, np.int64], x, g("Min", k, g("Size", x)), axis=axis, largest=int(largest))


def argsort(g: Builder, x: Tensor, *, descending: bool = False) -> Tensor:
    """The order of a vector. It is stable, as TopK puts the earlier of equals first."""
    return top(g, x, g("Shape", x), largest=descending)[1]


def sort_by(g: Builder, order: Tensor, keys: Tensor, *, descending: bool = False) -> Tensor:
    """`order`, which indexes `keys`, sorted stably by them."""
    return take(g, order, argsort(g, take(g, keys, order), descending=descending))


def bisect(g: Builder, knots: Tensor, x: Tensor, starts: Any = 0, ends: Tensor | None = None) -> Tensor:
    """For each element, the first of the sorted `knots[starts:ends]` that is not below it, or else `ends`."""
    steps = 31 if knots.value is None else knots.value.size.bit_length()
    ends = ends or g("Size", knots)
    knots = g("Concat", np.zeros(1, knots.dtype), knots, axis=0)  # so that an empty list has something to read
    low = g("Expand", starts or np.int64(0), g("Shape", x))
    for step in reversed(range(steps)):
        probe = g("Min", low + 2**step, ends)
        low = g("Where", g("Less", take(g, knots, probe), x), probe, low)
    return low


def place_among(g: Builder, listed: Any, x: Tensor) -> Tensor:
    """The last place of each integer in a constant list, or -1."""
    values = np.asarray(listed, np.int64).ravel()
    distinct, from_end = np.unique(values[::-1], return_index=True)
    x, knots = g.cast(x, np.int64), g.constant(distinct)
    at = bisect(g, knots, x)
    found = take(g, np.append(len(values) - 1 - from_end, -1), at)
    return g("Where", g("Equal", take(g, np.append(distinct, 0), at), x), found, -1)
