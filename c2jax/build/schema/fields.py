"""The tree that a schema is, and its leaves."""

from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import dataclass, field
from itertools import accumulate
from textwrap import indent
from typing import Any, Self

import jax
import numpy as np

from c2jax.build.blobs import BlobReference
from c2jax.build.schema.dtypes import column_type
from c2jax.build.schema.metadata import Metadata
from c2jax.features.layout import SEPARATOR
from c2jax.features.layout import SchemaError as SchemaError

FIELD_SEPARATOR = SEPARATOR

_Slice = slice  # `Field.slice` hides the builtin


@dataclass(frozen=True)
class _Layout:
    """A schema in the hashable form that the static half of a pytree needs."""

    text: str
    schema: "Field" = field(compare=False, repr=False)


def _flatten(record: "Field") -> tuple[list[tuple[Any, Any]], _Layout]:
    schema = record.clone_schema()
    leaves = [(jax.tree_util.DictKey(name), scalar._blob) for name, scalar in record._columns()]
    return leaves, _Layout(repr(schema), schema)


def _unflatten(layout: _Layout, blobs: Iterable[Any]) -> Any:
    record = layout.schema.clone()
    for scalar, blob in zip(record.all_scalars(), blobs, strict=True):
        scalar._hold(blob)
    return record


class Field:
    """A node of a schema. Each leaf is one column, and columns are numbered depth first.

    A record is a pytree whose leaves are its columns' blobs.
    """

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_with_keys(cls, _flatten, _unflatten)

    def __init__(self, children: Iterable["Field"]) -> None:
        children = list(children)
        self._parent: tuple[Field | None, int] = (None, 0)
        self._field_offsets = [0, *accumulate(len(child.all_scalars()) for child in children)]
        for position, child in enumerate(children):
            child._parent = (self, position)

    def _children(self) -> dict[str, "Field"]:
        raise NotImplementedError

    def clone(self, keep_blobs: bool = True) -> Self:
        raise NotImplementedError

    def clone_schema(self) -> Self:
        """A copy without blobs."""
        return self.clone(keep_blobs=False)

    def _columns(self) -> Iterator[tuple[str, "Scalar"]]:
        for name, child in self._children().items():
            for below, scalar in child._columns():
                yield (name + FIELD_SEPARATOR + below if below else name), scalar

    def all_scalars(self) -> list["Scalar"]:
        return [scalar for _, scalar in self._columns()]

    def field_names(self) -> list[str]:
        return [name for name, _ in self._columns()]

    def field_types(self) -> list[np.dtype]:
        return [scalar.dtype for scalar in self.all_scalars()]

    def field_metadata(self) -> list[Metadata | None]:
        return [scalar.metadata for scalar in self.all_scalars()]

    def field_blobs(self) -> list[Any]:
        return [scalar.get() for scalar in self.all_scalars()]

    def has_blobs(self) -> bool:
        return all(scalar._blob is not None for scalar in self.all_scalars())

    def slice(self) -> _Slice:
        """Where this field's columns lie among those of the whole schema."""
        parent, position = self._parent
        start = 0 if parent is None else parent.slice().start + parent._field_offsets[position]
        return _Slice(start, start + len(self.all_scalars()))

    def _at(self, path: str) -> "Field":
        """The field that a name such as "a:values:keys" leads to."""
        found = self
        for name in path.split(FIELD_SEPARATOR):
            if name not in found._children():
                raise KeyError(f"The schema has no field {path!r}. Its columns are {self.field_names()}.")
            found = found._children()[name]
        return found

    def _path(self) -> str:
        """The name that leads to this field from the top of its schema."""
        parent, position = self._parent
        names = [] if parent is None else [parent._path(), list(parent._children())[position]]
        return FIELD_SEPARATOR.join(filter(None, names))

    def _subject(self) -> str:
        """How a message begins."""
        return f"Field {path!r}" if (path := self._path()) else "This field"

    def __eq__(self, other: object) -> bool:
        """Names, types and metadata count. Blobs do not."""
        if not isinstance(other, Field):
            return NotImplemented
        return all(
            getattr(self, facts)() == getattr(other, facts)()
            for facts in ("field_names", "field_types", "field_metadata")
        )

    def __repr__(self) -> str:
        lines = "".join(f"{name}={child!r},\n" for name, child in self._children().items())
        return f"{type(self).__name__}(\n{indent(lines, '  ')})" if lines else f"{type(self).__name__}()"


class Scalar(Field):
    """One column. Its blob is a `BlobReference`, an array with one row for each record, or absent."""

    def __init__(self, dtype: Any = None, blob: Any = None, metadata: Metadata | None = None) -> None:
        super().__init__([])
        self._metadata: Metadata | None = None
        self.set(dtype, blob, metadata)

    def _children(self) -> dict[str, Field]:
        return {}

    def _columns(self) -> Iterator[tuple[str, "Scalar"]]:
        yield "", self

    def clone(self, keep_blobs: bool = True) -> "Scalar":
        clone = copy(self)
        clone._parent = (None, 0)
        clone._hold(self._blob if keep_blobs else None)
        return clone

    def field_type(self) -> np.dtype:
        return self.dtype

    def id(self) -> int:
        """The number of this column in the whole schema."""
        return self.slice().start

    def get(self) -> Any:
        """The blob."""
        if self._blob is None:
            raise SchemaError(f"{self._subject()} has no blob. Give the schema blobs with NewRecord or from_blob_list.")
        return self._blob

    __call__ = get

    @property
    def metadata(self) -> Metadata | None:
        return self._metadata

    def set_metadata(self, value: Metadata) -> None:
        if not isinstance(value, Metadata):
            raise SchemaError(f"Metadata must be a schema.Metadata, not {type(value).__name__}.")
        if value.categorical_limit is not None and not np.issubdtype(self.dtype.base, np.integer):
            raise SchemaError(f"Only a column of integers can have a categorical_limit, and this is {self.dtype}.")
        self._metadata = value

    def set_type(self, dtype: Any) -> None:
        self.dtype = self._declared = column_type(dtype)
        if self.dtype.base.names:
            raise SchemaError("A scalar cannot have a structured dtype. Use from_dtype, which makes a Struct.")
        if self._metadata is not None:
            self.set_metadata(self._metadata)

    def set_value(self, blob: Any, throw_on_type_mismatch: bool = False, unsafe: bool = False) -> None:
        """Replace the blob. An array is cast to the declared type unless `throw_on_type_mismatch` forbids it."""
        strict = throw_on_type_mismatch and isinstance(blob, np.ndarray) and self.dtype.base.kind != "V"
        if strict and blob.dtype.type != self.dtype.base.type:
            raise SchemaError(f"{self._subject()} holds {self.dtype.base}, not {blob.dtype}.")
        self.set(self._declared, blob)

    def set(self, dtype: Any = None, blob: Any = None, metadata: Metadata | None = None, unsafe: bool = False) -> None:
        """Replace the type and the blob, and the metadata if there is any."""
        if isinstance(blob, str | bytes):
            raise ValueError(f"{blob!r} may be a name or a value. Pass a BlobReference or an array.")
        self.set_type(dtype)
        self._hold(blob if blob is None or isinstance(blob, BlobReference) else self._as_column(blob))
        if metadata is not None:
            self.set_metadata(metadata)

    def _hold(self, blob: Any) -> None:
        """Take the blob as it is. An array's rows decide the shape in `dtype`."""
        self._blob, self.dtype = blob, self._declared
        if isinstance(blob, np.ndarray | jax.Array) and blob.ndim > 1 and self.dtype.base.kind not in "VUS":
            self.dtype = np.dtype((self.dtype.base, blob.shape[1:]))

    def _as_column(self, value: Any) -> Any:
        unknown = self.dtype.base.kind == "V"
        if isinstance(value, jax.Array):  # it may be traced
            return value if unknown else value.astype(jax.dtypes.canonicalize_dtype(self.dtype.base))
        if unknown:
            if not hasattr(value, "dtype"):
                raise SchemaError(f"The type of {value!r:.60} is unclear. State a dtype, or pass an array.")
            return np.atleast_1d(np.asarray(value))
        try:
            column = np.array(value, self.dtype.base, ndmin=1)
        except (TypeError, ValueError) as error:
            raise SchemaError(f"{self._subject()} holds {self.dtype.base}, and cannot take this: {error}") from error
        no_rows = column.size == 0 and not hasattr(value, "shape")
        return column.reshape(0, *self.dtype.shape) if no_rows else column

    def __repr__(self) -> str:
        return f"Scalar({self.dtype!r}, {self._blob!r}, {self._metadata!r})"


def _normalize_field(field_or_type_or_blob: Any, keep_blobs: bool = True) -> Field:
    """A field that no other schema holds, from a field, a type or a blob."""
    given = field_or_type_or_blob
    if isinstance(given, Field):
        return given.clone(keep_blobs)
    return Scalar(given) if isinstance(given, type | np.dtype) else Scalar(blob=given)
