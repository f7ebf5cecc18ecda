"""From a batch in any form to its columns. pandas and Arrow are known by their methods, and never imported."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import singledispatch
from itertools import chain
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from c2jax.features.layout import Layout, SchemaError, joined


@jax.tree_util.register_pytree_with_keys_class
class Padded(dict[str, Any]):
    """A list whose `values` have more rows than its `lengths` add up to. The surplus belongs to no example."""

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], tuple[str, ...]]:
        return [(jax.tree_util.DictKey(name), self[name]) for name in sorted(self)], tuple(sorted(self))

    @classmethod
    def tree_unflatten(cls, names: tuple[str, ...], children: Iterable[Any]) -> Self:
        return cls(zip(names, children, strict=True))


class Found(NamedTuple):
    path: str
    value: Any
    padded: bool = False  # it holds the lengths of a `Padded` list


@singledispatch
def fields_of(given: Any) -> Any:
    """A table as a mapping from names to columns. Anything else stays as it is."""
    names = _names_in(given)
    return given if names is None else {name: _column(given[name]) for name in names}


def has_fields(given: Any) -> bool:
    """Whether `fields_of` gives a mapping. A table's columns are not converted to find out."""
    return _names_in(given) is not None or isinstance(fields_of(given), Mapping)


def _column(column: Any) -> Any:
    """A sequence of rows, without pandas' index."""
    if hasattr(getattr(column, "type", None), "index_type"):  # NumPy would fill the nulls of Arrow's dictionaries
        column = column.cast(column.type.value_type)
    return column if isinstance(column, list) else np.asarray(column)


def _names_in(table: Any) -> Iterable[Any] | None:
    return next((getattr(table, each) for each in ("column_names", "columns") if hasattr(type(table), each)), None)


def _as_declared(layout: Layout, path: str, column: Any) -> Any:
    """A table has no way to tell a number from a row of one number."""
    is_narrow = path in layout.by_path and layout.by_path[path].shape == (1,)
    return column[:, None] if is_narrow and getattr(column, "dtype", object) != np.dtype(object) else column


def unnest(layout: Layout, given: Any, path: str = "") -> Iterator[Found]:
    """The columns of the field at `path`, and whatever else a mapping has there."""
    is_table, given = _names_in(given) is not None, fields_of(given)
    if is_table:
        given = {name: _as_declared(layout, joined(path, str(name)), column) for name, column in given.items()}
    elif hasattr(given, "null_count"):
        given = _column(given)
    if isinstance(given, Mapping):
        for name, child in given.items():
            if isinstance(given, Padded) and name == "lengths":
                yield Found(joined(path, name), child, padded=True)
            else:
                yield from unnest(layout, child, joined(path, str(name)))
    elif given is None or path in layout.by_path or not (names := layout.children(path)):
        yield Found(path, given)
    elif joined(path, "lengths") in layout.lists:
        lengths, items = _lists(path, given)
        yield Found(joined(path, "lengths"), lengths)
        yield from unnest(layout, items, joined(path, "values"))
    else:
        yield from unnest(layout, _structs(path, given, names), path)


def _lists(path: str, given: Any) -> tuple[np.ndarray, Any]:
    """The lengths and the items of a list for each example. A missing list is empty, and a dict lists its pairs."""
    if not isinstance(given, jax.Array | Sequence):
        given = np.asarray(given)
    if getattr(given, "ndim", 0) > 1:
        return np.full(len(given), given.shape[1], np.int32), given.reshape(-1, *given.shape[2:])
    rows = [_items(path, row) for row in _rows(path, given)]
    lengths, filled = np.array([len(row) for row in rows], np.int32), [row for row in rows if len(row)]
    if all(isinstance(row, np.ndarray) for row in filled) and len({row.shape[1:] for row in filled}) == 1:
        return lengths, np.concatenate(filled)
    return lengths, list(chain.from_iterable(filled))


def _items(path: str, row: Any) -> Any:
    if isinstance(row, Mapping):
        return list(row.items())
    if is_missing(row):
        return ()
    if not _has_rows(row):
        cure = "Split the text into numbers first" if isinstance(row, str | bytes) else "Put a lone item in a list"
        raise SchemaError(f"{subject(path)} takes a list for each example, but one is {row!r:.40}. {cure}.")
    return row


def is_missing(x: Any) -> bool:
    return x is None or (isinstance(x, float) and math.isnan(x)) or type(x).__name__ == "NAType"


def _structs(path: str, given: Any, names: Sequence[str]) -> dict[str, Any]:
    """The columns of rows that are dicts or tuples. A struct with one field may be given as that field."""
    first = next(iter(given), None) if _has_rows(given) and not isinstance(given, jax.Array) else None
    if len(names) == 1 and not (isinstance(first, Mapping) and names[0] in first):
        return {names[0]: given}
    rows = list(_rows(path, given if isinstance(given, Sequence | jax.Array) else np.asarray(given)))
    if all(isinstance(row, Mapping) for row in rows):
        return {name: [row.get(name) for row in rows] for name in dict.fromkeys(chain(*rows)) or names}
    if not all(isinstance(row, tuple | list) and len(row) == len(names) for row in rows):
        raise SchemaError(f"{subject(path)} has the fields {', '.join(map(repr, names))}. Give them in a dict.")
    return dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))


def _rows(path: str, given: Any) -> Any:
    if not _has_rows(given):
        raise SchemaError(f"{subject(path)} is a single value, but must have a row for each example.")
    return given


def _has_rows(x: Any) -> bool:
    return hasattr(x, "__len__") and not isinstance(x, str | bytes) and getattr(x, "ndim", 1) > 0


def subject(path: str) -> str:
    return f"field {path!r}" if path else "its input"
