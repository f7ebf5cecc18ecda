"""A schema, less all that only building a net needs."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Self

import numpy as np

from c2jax.errors import Error, FormatError
from c2jax.proto import NetDef

SEPARATOR = ":"
_ARGUMENT = "c2jax.features"  # of a NetDef. Its JSON is a stored format


class SchemaError(Error, AssertionError):
    """A schema is malformed, or its values do not fit it. Caffe2 asserts these things."""


@dataclass(frozen=True)
class Column:
    path: str  # as in "tags:values"
    blob: str
    dtype: str = ""  # nothing, unless it holds numbers
    shape: tuple[int, ...] = ()  # of a row. An empty one says nothing
    lengths: str | None = None  # the path of the column that counts its rows, if it is in a list


@dataclass(frozen=True)
class Layout:
    """The lengths of a list come before its items."""

    columns: tuple[Column, ...] = ()

    def __iter__(self) -> Iterator[Column]:
        return iter(self.columns)

    @cached_property
    def by_path(self) -> dict[str, Column]:
        return {column.path: column for column in self}

    @cached_property
    def lists(self) -> dict[str, list[Column]]:
        """The path of each list's lengths, with the columns that have a row for each of its items."""
        found: dict[str, list[Column]] = {}
        for column in self:
            if column.lengths is not None:
                found.setdefault(column.lengths, []).append(column)
        return found

    @cached_property
    def ragged(self) -> dict[str, str]:
        """The blob of each list's items, with the blob of its lengths."""
        return {column.blob: self.by_path[column.lengths].blob for column in self if column.lengths is not None}

    def children(self, path: str) -> list[str]:
        """The names of the fields of a struct."""
        prefix = joined(path, "")
        inner = (column.path.removeprefix(prefix) for column in self if column.path.startswith(prefix))
        return list(dict.fromkeys(name.partition(SEPARATOR)[0] for name in inner))

    def store_in(self, net: NetDef) -> None:
        """As an argument of the net, it goes into every file that the net does. Caffe2 passes over it."""
        net.arg.add(name=_ARGUMENT, s=json.dumps([asdict(column) for column in self]).encode())

    @classmethod
    def stored_in(cls, net: NetDef) -> Self | None:
        if not (text := next((argument.s for argument in net.arg if argument.name == _ARGUMENT), None)):
            return None
        with suppress(KeyError, TypeError, ValueError, RecursionError):
            layout = cls(tuple(Column(**each | {"shape": tuple(each["shape"])}) for each in json.loads(text)))
            if all(map(layout._is_sound, layout)):
                return layout
        raise FormatError(f"The argument {_ARGUMENT!r} of net {net.name!r} is damaged. Save it again.")

    def _is_sound(self, column: Column) -> bool:
        is_named = isinstance(column.path, str) and isinstance(column.blob, str)
        is_typed = np.dtype((column.dtype or bool, column.shape)).base.kind in "biuf"
        return is_named and is_typed and column.lengths in (None, *self.by_path)


def joined(path: str, name: str) -> str:
    return f"{path}{SEPARATOR}{name}" if path else name
