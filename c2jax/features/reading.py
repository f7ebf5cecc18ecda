"""A batch's columns as blobs: checked against the layout, and cast to its types."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from c2jax.errors import near
from c2jax.features.layout import Column, Layout, SchemaError
from c2jax.features.unnesting import Found, is_missing, subject, unnest
from c2jax.values import Value, describe, is_traced, is_wide


class Batch(NamedTuple):
    blobs: dict[str, Value]
    padded: dict[str, str]  # the blobs that have surplus rows, each with the blob of its lengths
    others: dict[str, Any]  # what the layout does not know, by path


def read_batch(
    owner: str,
    layout: Layout,
    given: Any,
    needed: Collection[str],
    optional: Collection[str] = (),
    shapes: bool = True,
) -> Batch:
    """The blobs that are `needed`, and those of the `optional` ones that are there.

    Padding is cut off, except where the lengths are traced.
    """
    try:
        return _read(layout, {each.path: each for each in unnest(layout, given)}, needed, optional, shapes)
    except SchemaError as error:
        raise SchemaError(f"{owner}: {error}") from None


def _read(
    layout: Layout, found: Mapping[str, Found], needed: Collection[str], optional: Collection[str], shapes: bool
) -> Batch:
    given = {path: each.value for path, each in found.items() if each.value is not None}
    batch = Batch({}, {}, {path: x for path, x in given.items() if path not in layout.by_path})
    wanted = {column.path for column in layout if column.blob in needed or column.blob in optional}
    for column in reversed(layout.columns):  # only its lengths tell where a padded list ends
        if column.path in wanted and column.lengths in given and found[column.lengths].padded:
            wanted.add(column.lengths)
    for column in layout:
        if column.path not in given and column.blob in needed:
            raise SchemaError(f"{subject(column.path)} is missing{near(column.path, batch.others)}.")
        if column.path in given and column.path in wanted:
            batch.blobs[column.blob] = _checked(column, given[column.path], shapes)
    for column in layout:
        if column.lengths is not None and {column.blob, lengths := layout.ragged[column.blob]} <= batch.blobs.keys():
            rows, counts, padded = batch.blobs[column.blob], batch.blobs[lengths], found[column.lengths].padded
            batch.blobs[column.blob] = _items(column, rows, counts, padded)
            if padded and is_traced(counts):
                batch.padded[column.blob] = lengths
    return batch


def _items(column: Column, rows: Value, lengths: Value, padded: bool) -> Value:
    if not rows.ndim:
        raise SchemaError(f"{subject(column.path)} is a single value, but must have a row for each item.")
    if is_traced(lengths) or isinstance(lengths, jax.ShapeDtypeStruct):
        return rows
    if (total := int(np.asarray(lengths).sum())) == rows.shape[0]:
        return rows
    if not padded or not 0 <= total < len(rows):
        raise SchemaError(f"{subject(column.path)} has {len(rows)} rows, but its lengths add up to {total}.")
    return (rows if is_traced(rows) else np.asarray(rows))[:total]


def _checked(column: Column, value: Any, shapes: bool) -> Value:
    if isinstance(value, jax.ShapeDtypeStruct):  # for a plan
        return value
    where = subject(column.path)
    try:
        array = value if isinstance(value, jax.Array) else np.asarray(value)
        if column.dtype and array.dtype == object:  # a table's column of vectors
            array = np.array(array.tolist())
    except ValueError:
        raise SchemaError(f"{where} has rows of unequal lengths. Only a List's rows may vary.") from None
    if not column.dtype:
        return array
    dtype, shape = np.dtype(column.dtype), column.shape
    if dtype == np.int64 and array.dtype.kind in "fO" and isinstance(value, list) and all(map(_is_hash, value)):
        array = np.array([x % 2**64 for x in value], np.uint64)  # NumPy has no one type for them
    if not array.size and array.ndim == 1 and shape != (1,):  # an empty list tells nothing of its rows
        array = array.reshape(0, *shape)
    # Schemas give labels and weights the row shape (1,), and those are fed as vectors.
    fits = not (shapes and shape) or array.shape[1:] == shape or (shape, array.ndim) == ((1,), 1)
    casts = np.can_cast(array.dtype, dtype, "same_kind") or (array.dtype.kind in "iu" and not is_traced(array))
    if not fits or (array.size and not casts):
        gaps = (
            isinstance(array, np.ndarray) and array.dtype.kind in "fO" and any(map(is_missing, array.ravel().tolist()))
        )
        wanted, cause = f"{dtype}[{','.join(['batch', *map(str, shape)])}]", " Some of its values are missing." * gaps
        raise SchemaError(f"{where} must be {wanted}, but is {describe(array)}.{cause}")
    return _cast(where, array, dtype)


def _is_hash(x: Any) -> bool:
    return isinstance(x, int) and -(2**63) <= x < 2**64


def _cast(where: str, array: Value, dtype: np.dtype) -> Value:
    """A traced array that JAX's 32-bit mode has narrowed stays so, which shows that it may have lost bits."""
    if is_traced(array):
        held = dtype if is_wide(array) else jax.dtypes.canonicalize_dtype(dtype)
        with jax.enable_x64(True):
            return array.astype(held)
    if array.dtype == dtype:
        return array
    cast = np.asarray(array).astype(dtype)
    keeps_bits = dtype.itemsize == array.dtype.itemsize == 8  # an unsigned hash is as good an id with a sign
    if dtype.kind in "biu" and not keeps_bits and not np.array_equal(cast, array):
        raise SchemaError(f"{where} has values that do not fit in its {dtype}. Give it a wider type in the schema.")
    return cast
