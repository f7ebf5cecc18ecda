"""The kinds of record that sparse layers take, and what their metadata says."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from c2jax.build import schema
from c2jax.build.schema import FeatureSpec, Field, Metadata, Scalar, SchemaError
from c2jax.features.layout import Column, Layout
from c2jax.features.unnesting import fields_of

IdList = schema.List(np.int64)
IdScoreList = schema.Map(np.int64, np.float32)
IdListWithEvicted = schema.ListWithEvicted(np.int64)
IdScoreListWithEvicted = schema.MapWithEvicted(np.int64, np.float32)


class AccessedFeatures(NamedTuple):
    """The features of one type that a layer reads from a column."""

    type: str | None
    ids: set[int]


def almost_equal_schemas(
    record: Field,
    original_schema: Field,
    check_field_names: bool = True,
    check_field_types: bool = True,
    check_field_metas: bool = False,
) -> bool:
    """`schema.equal_schemas`, except that a list may also have evicted ids."""
    if isinstance(record, schema.ListWithEvicted) and not isinstance(original_schema, schema.ListWithEvicted):
        record = schema.List(record["values"], record.lengths)
    return schema.equal_schemas(record, original_schema, check_field_names, check_field_types, check_field_metas)


def has_scores(record: Field) -> bool:
    return almost_equal_schemas(record, IdScoreList, check_field_types=False)


def is_id_list(record: Field) -> bool:
    """Whether it is a list of ids, with or without scores."""
    return has_scores(record) or almost_equal_schemas(record, IdList, check_field_types=False)


def get_key(record: Any) -> Scalar:
    """The ids of an `IdList` or an `IdScoreList`."""
    if not is_id_list(record):
        raise SchemaError(f"A record with the columns {record.field_names()} is not a list of ids.")
    return record["values:keys" if has_scores(record) else "values"]


def metadata_of(scalar: Scalar) -> Metadata:
    return scalar.metadata or Metadata()


def specs_of(scalar: Scalar) -> FeatureSpec:
    return metadata_of(scalar).feature_specs or FeatureSpec()


def update_specs(scalar: Scalar, **facts: Any) -> None:
    scalar.set_metadata(metadata_of(scalar)._replace(feature_specs=specs_of(scalar)._replace(**facts)))


def get_categorical_limit(record: Field) -> int | None:
    return metadata_of(get_key(record)).categorical_limit


def get_avg_length(record: schema.List) -> Any:
    return metadata_of(record.lengths).expected_value


def is_request_only_scalar(scalar: Scalar) -> bool:
    """Whether the column is the same for all the candidates of one ranking request."""
    return bool(specs_of(scalar).feature_is_request_only)


def set_request_only(field: Field) -> None:
    for scalar in field.all_scalars():
        update_specs(scalar, feature_is_request_only=True)


def lists_in(field: Field) -> Iterator[tuple[Scalar, Scalar]]:
    """The lengths of each list, with each column that has a row for each of its items."""
    if isinstance(field, schema.List):
        yield from ((field.lengths, items) for items in _row_columns(field["values"]))
    for child in field._children().values():
        yield from lists_in(child)


def _row_columns(field: Field) -> list[Scalar]:
    if isinstance(field, schema.List):
        return [field.lengths]
    if isinstance(field, Scalar):
        return [field]
    return [column for child in field._children().values() for column in _row_columns(child)]


def layout_of(record: Field) -> Layout:
    owners = {id(items): lengths for lengths, items in lists_in(record)}
    paths = {id(scalar): path for path, scalar in record._columns()}

    def column(path: str, scalar: Scalar) -> Column:
        dtype, lengths = scalar.dtype, owners.get(id(scalar))
        name = dtype.base.name if dtype.base.kind in "biuf" else ""
        return Column(path, str(scalar()), name, dtype.shape, None if lengths is None else paths[id(lengths)])

    return Layout(tuple(column(path, scalar) for path, scalar in record._columns()))


@fields_of.register
def _(record: Field) -> Any:
    """A record that holds arrays is a batch."""
    return record._blob if isinstance(record, Scalar) else record._children()


def subject(field: Field) -> str:
    """A field as messages name it: by its path, or else by its blob."""
    if path := field._path():
        return f"field {path!r}"
    return f"its input {str(field())!r}" if isinstance(field, Scalar) and field.has_blobs() else "its input"
