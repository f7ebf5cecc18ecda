"""Schemas, and moving a record's values into and out of a workspace."""

from typing import Any

from c2jax.build.blobs import BlobReference
from c2jax.build.schema import *  # noqa: F403
from c2jax.build.schema import Field, SchemaError, from_blob_list
from c2jax.compat.python import workspace


def FetchRecord(blob_record: Field, ws: Any = None, throw_on_type_mismatch: bool = False) -> Field:
    """The record with arrays for blobs, from the `workspace.C.Workspace` `ws` or else the current workspace."""
    arrays = [workspace.FetchBlob(name) if ws is None else ws.blobs[name].fetch() for name in _names(blob_record)]
    return from_blob_list(blob_record, arrays, throw_on_type_mismatch)


def FeedRecord(blob_record: Field, arrays: Any, ws: Any = None) -> None:
    """Feed the record's blobs from a record of arrays, or from a list with an array for each column."""
    names, arrays = _names(blob_record), arrays.field_blobs() if isinstance(arrays, Field) else arrays
    if len(names) != len(arrays):
        raise SchemaError(
            f"The record has the columns {blob_record.field_names()}, but there are {len(arrays)} arrays."
        )
    for name, array in zip(names, arrays, strict=True):
        if ws is None:
            workspace.FeedBlob(name, array)
        else:
            ws.create_blob(name).feed(array)


def _names(record: Field) -> list[str]:
    if not all(isinstance(blob, BlobReference) for blob in record.field_blobs()):
        raise SchemaError("The record holds arrays where it needs blobs. Make one with NewRecord.")
    return [str(blob) for blob in record.field_blobs()]
