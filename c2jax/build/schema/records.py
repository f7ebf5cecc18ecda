"""Records: schemas whose columns are blobs of a net."""

from typing import Any

from c2jax.build.schema.conversions import from_blob_list
from c2jax.build.schema.dtypes import data_type_for_dtype
from c2jax.build.schema.fields import Field


def NewRecord(net: Any, schema: Field) -> Field:
    """A copy of `schema` with a new blob of `net` in each column."""
    names = [name or "unnamed_scalar" for name in schema.field_names()]
    return from_blob_list(schema, [net.NextScopedBlob(name) for name in names])


def ConstRecord(net: Any, array_record: Field) -> Field:
    """A record of blobs that `net` fills with the arrays of `array_record`."""
    record = NewRecord(net, array_record)
    for blob, array in zip(record.field_blobs(), array_record.field_blobs(), strict=True):
        net.Const(array, blob)
    return record


def InitEmptyRecord(net: Any, schema_or_record: Field, enforce_types: bool = False) -> Field:
    """A record of blobs that `net` fills with no rows. Without `enforce_types`, an unknown type is float."""
    record = schema_or_record if schema_or_record.has_blobs() else NewRecord(net, schema_or_record)
    for blob, dtype in zip(record.field_blobs(), record.field_types(), strict=True):
        try:
            typed = {"dtype": data_type_for_dtype(dtype)}
        except TypeError:
            if enforce_types:
                raise
            typed = {}
        net.ConstantFill([], blob, shape=[0, *dtype.shape], **typed)
    return record
