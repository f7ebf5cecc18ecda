"""Schemas from other descriptions, and comparisons between schemas."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from c2jax.build.schema.containers import List, ListWithEvicted, Struct, Tuple
from c2jax.build.schema.fields import FIELD_SEPARATOR, Field, Scalar, SchemaError, _normalize_field
from c2jax.build.schema.metadata import Metadata


def as_record(value: Any) -> Field:
    """A field as it is; a mapping or a list of pairs as a struct; another list as a tuple; a blob as a scalar."""
    if isinstance(value, Field):
        return value
    if isinstance(value, Mapping):
        return Struct(*((name, as_record(each)) for name, each in value.items()))
    if not isinstance(value, list | tuple):
        return _normalize_field(value)
    if all(isinstance(each, tuple) and len(each) == 2 and isinstance(each[0], str) for each in value):
        return Struct(*((name, as_record(each)) for name, each in value))
    return Tuple(*map(as_record, value))


def from_dtype(dtype: Any, _outer_shape: tuple[int, ...] = ()) -> Field:
    """A struct for a structured dtype, and otherwise a scalar."""
    dtype = np.dtype(dtype)
    base, shape = dtype.base, (*_outer_shape, *dtype.shape)
    if base.names:
        return Struct(*((name, from_dtype(base[name], shape)) for name in base.names))
    return Scalar((base, shape) if shape else base)


def from_column_list(
    col_names: Sequence[str],
    col_types: Sequence[Any] | None = None,
    col_blobs: Sequence[Any] | None = None,
    col_metadata: Sequence[Metadata | None] | None = None,
) -> Field:
    """The schema whose `field_names()` these are, in any order."""
    facts: list[Sequence[Any]] = [
        [None] * len(col_names) if given is None else given for given in (col_types, col_blobs, col_metadata)
    ]
    if any(len(each) != len(col_names) for each in facts):
        raise SchemaError(f"There are {len(col_names)} names, so types, blobs and metadata need as many entries.")
    return _assemble([(name, Scalar(*rest)) for name, *rest in zip(col_names, *facts, strict=True)])


def _assemble(columns: Sequence[tuple[str, Scalar]]) -> Field:
    if len(columns) == 1 and not columns[0][0]:
        return columns[0][1]
    groups: dict[str, list[tuple[str, Scalar]]] = {}
    for path, scalar in columns:
        if not path:
            raise SchemaError("Two columns have one name, or one's name is the start of another's.")
        name, _, below = path.partition(FIELD_SEPARATOR)
        groups.setdefault(name, []).append((below, scalar))
    children = {name: _assemble(group) for name, group in groups.items()}
    if children.keys() == {"lengths", "values"}:
        return List(children["values"], children["lengths"])
    if children.keys() == {"lengths", "values", "_evicted_values"}:
        return ListWithEvicted(children["values"], children["lengths"], children["_evicted_values"])
    if "lengths" in children:  # a map whose keys and values were written without the "values:" between
        lengths = children.pop("lengths")
        return List(Struct(*children.items()), lengths)
    return Struct(*children.items())


def from_blob_list(schema: Field, values: Sequence[Any], throw_on_type_mismatch: bool = False) -> Field:
    """A copy of `schema` with one of `values` in each column."""
    record = schema.clone_schema()
    values = values if isinstance(values, list | tuple) else [values]
    if len(values) != len(scalars := record.all_scalars()):
        raise SchemaError(f"The schema has the columns {record.field_names()}, but there are {len(values)} values.")
    for scalar, value in zip(scalars, values, strict=True):
        scalar.set_value(value, throw_on_type_mismatch)
    return record


def equal_schemas(
    schema: Field,
    original_schema: Field,
    check_field_names: bool = True,
    check_field_types: bool = True,
    check_field_metas: bool = False,
) -> bool:
    return (
        (not check_field_names or schema.field_names() == original_schema.field_names())
        and (not check_field_types or schema.field_types() == original_schema.field_types())
        and (not check_field_metas or schema.field_metadata() == original_schema.field_metadata())
    )


def is_schema_subset(schema: Field, original_schema: Field) -> bool:
    """Whether `original_schema` has a column for each name in `schema`."""
    return set(schema.field_names()) <= set(original_schema.field_names())


def schema_check(schema: Any, previous: Field | None = None) -> Field:
    """`as_record(schema)`, which must have the names and types of `previous`."""
    record = as_record(schema)
    if previous is not None and not equal_schemas(record, previous):
        raise SchemaError(f"The schema must be {previous!r}, but it is {record!r}.")
    return record


def attach_metadata_to_scalars(field: Field, metadata: Metadata) -> None:
    for scalar in field.all_scalars():
        scalar.set_metadata(metadata)
