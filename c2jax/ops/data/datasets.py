"""Datasets held in blobs, one for each field, and the cursors that read them record by record.

A field named `a:lengths` opens a domain: the later fields under `a:` have as many rows as those lengths add
up to. Domain 0 holds the other fields, with one row for each record.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jax import Array

from c2jax.kernels import prng
from c2jax.kernels.gather import array_module
from c2jax.ops.checks import (
    num_rows,
    require,
    require_alike,
    require_in_range,
    require_made,
    require_positive,
    require_vector,
)
from c2jax.ops.control.counters import Mutex
from c2jax.ops.registry import operator
from c2jax.ops.sizes import require_room, require_rows, total
from c2jax.ops.sparse.run_lengths import known_lengths, spans
from c2jax.ops.tensors import Concrete, Int, widest
from c2jax.values import HostObject

__all__ = [
    "append",
    "atomic_append",
    "check_dataset_consistency",
    "compute_offset",
    "create_tree_cursor",
    "get_cursor_offset",
    "read_next_batch",
    "read_random_batch",
    "reset_cursor",
    "sort_and_shuffle",
    "trim_dataset",
]


@dataclass(frozen=True, eq=False)
class TreeCursor(HostObject):
    fields: tuple[str, ...]
    offsets: tuple[int, ...] = ()  # the next row of each domain; none before the first read

    @cached_property
    def length_fields(self) -> list[int]:
        """The field that holds the lengths of domain 1, of domain 2, and so on."""
        return [i for i, name in enumerate(self.fields) if name.rpartition(":")[2] == "lengths"]

    @cached_property
    def domains(self) -> list[int]:
        """The domain of each field."""
        opened = {self.fields[i].rpartition(":")[0]: (i, domain) for domain, i in enumerate(self.length_fields, 1)}
        found = []
        for i, name in enumerate(self.fields):
            prefixes = [name[:end] for end, letter in enumerate(name + ":") if letter == ":"]
            around = [opened[prefix] for prefix in prefixes if prefix in opened and opened[prefix][0] != i]
            opener, domain = around[-1] if around else (-1, 0)
            require(opener < i, "its field {!r} must come after {!r}", name, self.fields[opener])
            found.append(domain)
        return found

    def limits(self, data: Sequence[Concrete]) -> np.ndarray:
        """How many rows each domain has in all of its fields."""
        require(len(data) == len(self.fields), "it has {} fields, but {} tensors", len(self.fields), len(data))
        limits = np.full(len(self.length_fields) + 1, np.iinfo(np.int64).max)
        np.minimum.at(limits, self.domains, [num_rows(x) for x in data])
        return limits

    def edges(self, data: Sequence[Concrete], records: int | None = None) -> np.ndarray:
        """For each domain, the rows where the next `records` start and where the last ends. None takes all the rest."""
        limits, starts = self.limits(data), self.offsets or (0,) * (len(self.length_fields) + 1)
        require(len(starts) == len(limits), "its cursor was used for random batches; reset it")
        left = max(limits[0] - starts[0], 0)
        taken = left if records is None else min(left, records)
        require_room(len(starts), taken)
        edges = [starts[0] + np.arange(taken + 1)]
        for start, limit, i in zip(starts[1:], limits[1:], self.length_fields, strict=True):
            outer = edges[self.domains[i]]
            require(data[i].dtype.kind in "iu", "its field {!r} must hold integers", self.fields[i])
            ends = np.append(0, known_lengths(data[i][outer[0] : outer[-1]]).cumsum())
            edges.append(start + ends[outer - outer[0]])
            require(start + ends[-1] <= limit, "its field {!r} adds up to more rows than there are", self.fields[i])
        return np.array(edges)

    def rows(self, data: Sequence[Concrete], starts: np.ndarray, ends: np.ndarray) -> tuple[Concrete, ...]:
        """Each field between the start and the end of its domain."""
        return tuple(x[starts[domain] : ends[domain]].copy() for x, domain in zip(data, self.domains, strict=True))


def _cursor(value: TreeCursor) -> TreeCursor:
    require_made(value, TreeCursor)
    return value


@operator("Append", host=True, differentiable=False)
def append(dataset: Array, rows: Array) -> Array:
    """The rows of both. A dataset without rows takes on the dtype and shape of the new ones."""
    parts = [dataset, rows] if num_rows(dataset) else [rows]
    require_alike(parts)
    return array_module(parts).concatenate(parts)


@operator("AtomicAppend", host=True, differentiable=False)
def atomic_append(mutex: Mutex, *datasets_then_rows: Array) -> tuple[Array, ...]:
    """Append for several fields at once."""
    require_made(mutex, Mutex)
    half, odd = divmod(len(datasets_then_rows), 2)
    require(half and not odd, "its mutex must be followed by some fields, then by new rows for each")
    return tuple(map(append, datasets_then_rows[:half], datasets_then_rows[half:]))


@operator("CreateTreeCursor", host=True, differentiable=False)
def create_tree_cursor(*, fields: Sequence[str]) -> TreeCursor:
    """A cursor at the start of a dataset with these fields."""
    cursor = TreeCursor(tuple(fields))
    require(cursor.domains, "it needs at least one field")
    return cursor


@operator("ResetCursor", host=True, updates=("cursor",), differentiable=False)
def reset_cursor(cursor: TreeCursor) -> TreeCursor:
    """The cursor, back at the start."""
    return replace(_cursor(cursor), offsets=())


@operator("GetCursorOffset", host=True, differentiable=False)
def get_cursor_offset(cursor: TreeCursor) -> Concrete:
    """The next row of each domain. Before the first read it is empty."""
    return np.array(_cursor(cursor).offsets, np.int32)


@operator("CheckDatasetConsistency", host=True, differentiable=False)
def check_dataset_consistency(*data: Concrete, fields: Sequence[str]) -> None:
    """Fail unless every field has exactly the rows that the lengths call for."""
    cursor = create_tree_cursor(fields=fields)
    ends = cursor.edges(data)[:, -1]
    for name, x, domain in zip(fields, data, cursor.domains, strict=True):
        require(len(x) == ends[domain], "its field {!r} has {} rows instead of {}", name, len(x), ends[domain])


@operator("TrimDataset", host=True, differentiable=False)
def trim_dataset(*data: Concrete, fields: Sequence[str], multiple_of: int = 1) -> tuple[Concrete, ...]:
    """The first records, as many as can be had in a multiple of `multiple_of`."""
    require_positive(multiple_of=multiple_of)
    cursor = create_tree_cursor(fields=fields)
    edges = cursor.edges(data)[:, ::multiple_of]
    return cursor.rows(data, edges[:, 0], edges[:, -1])


@operator("ReadNextBatch", host=True, updates=("cursor",), differentiable=False)
def read_next_batch(
    cursor: TreeCursor, *data: Concrete, batch_size: int = 1, enforce_batch_size: bool = False
) -> tuple[TreeCursor | Concrete, ...]:
    """Each field of the next records. With `enforce_batch_size`, a last short batch is passed over."""
    require_positive(batch_size=batch_size)
    starts, ends = _cursor(cursor).edges(data, batch_size)[:, [0, -1]].T
    short = enforce_batch_size and ends[0] - starts[0] < batch_size
    return replace(cursor, offsets=tuple(ends.tolist())), *cursor.rows(data, ends if short else starts, ends)


@operator("ComputeOffset", host=True, updates=("cursor",), differentiable=False)
def compute_offset(cursor: TreeCursor, *data: Concrete) -> tuple[TreeCursor, Concrete]:
    """A row for each record and one for the end, with its place in each domain. The cursor goes back to the start."""
    edges = reset_cursor(cursor).edges(data)
    return replace(cursor, offsets=(0,) * len(edges)), edges.T.astype(widest(np.int64), order="C")


@operator("SortAndShuffle", host=True, random=True, differentiable=False)
def sort_and_shuffle(
    cursor: TreeCursor,
    *data: Concrete,
    key: Array,
    sort_by_field_idx: int = -1,
    batch_size: int = 1,
    shuffle_size: int = 1,
) -> Concrete:
    """An order of the records: sorted by a field, shuffled within `shuffle_size` batches, then batch by batch."""
    require_positive(batch_size=batch_size, shuffle_size=shuffle_size)
    records, rng = _cursor(cursor).limits(data)[0], prng.numpy_generator(key)
    order = np.arange(records)
    if sort_by_field_idx != -1:
        flat = 0 <= sort_by_field_idx < len(data) and cursor.domains[sort_by_field_idx] == 0
        require(flat and data[sort_by_field_idx].ndim == 1, "sort_by_field_idx must name a field of one value a record")
        order = data[sort_by_field_idx][:records].argsort(stable=True)
    order = order[np.lexsort((rng.random(records), np.arange(records) // (batch_size * shuffle_size)))]
    rng.shuffle(order[: records - records % batch_size].reshape(-1, batch_size))  # a short batch stays last
    return order.astype(widest(np.int64))


@operator("ReadRandomBatch", host=True, updates=("cursor",), differentiable=False)
def read_random_batch(
    cursor: TreeCursor,
    order: Int,
    places: Int,
    *data: Concrete,
    batch_size: int = 1,
    enforce_batch_size: bool = False,
    loop_over: bool = False,
) -> tuple[TreeCursor | Concrete, ...]:
    """Each field of the records that come next in `order`. `places` is what ComputeOffset gives."""
    require_positive(batch_size=batch_size)
    require_vector(order, "order")
    limits = _cursor(cursor).limits(data)
    require(places.ndim == 2 and places.shape[1] == len(limits), "its third input must come from ComputeOffset")
    at = first = cursor.offsets[0] if cursor.offsets else 0
    if enforce_batch_size and at + batch_size > len(order):
        first = len(order)
    if loop_over and first >= len(order):
        at = first = 0
    chosen = order[first : first + batch_size]
    require_in_range(chosen, len(places) - 1, "record")
    starts, ends = np.asarray(places[chosen]), np.asarray(places[chosen + 1])
    require(((starts >= 0) & (starts <= ends) & (ends <= limits)).all(), "its offsets do not fit; compute them anew")
    for x, domain in zip(data, cursor.domains, strict=True):
        require_rows(x, total(ends[:, domain] - starts[:, domain]))
    batch = [x[spans(starts[:, d], ends[:, d] - starts[:, d])] for x, d in zip(data, cursor.domains, strict=True)]
    return replace(cursor, offsets=(at + batch_size,)), *batch
