"""Reading a file of tab-separated fields, a batch of lines at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from c2jax.errors import OperatorError
from c2jax.ops.checks import require, require_made
from c2jax.ops.registry import operator
from c2jax.ops.tensors import Concrete, dtype_of
from c2jax.values import HostObject


@dataclass(frozen=True)
class TextFileReader(HostObject):
    filename: str
    dtypes: tuple[np.dtype, ...]
    passes: int  # those that are left, the current one included
    position: int = 0


@operator("CreateTextFileReader", host=True, unsafe=True, differentiable=False)
def create_text_file_reader(*, filename: str, field_types: Sequence[int], num_passes: int = 1) -> TextFileReader:
    """A reader at the start of a file whose lines hold fields of the given `TensorProto.DataType`s."""
    dtypes = tuple(map(dtype_of, field_types))
    require(dtypes and all(dtype.kind != "b" for dtype in dtypes), "its field_types must be strings or numbers")
    open(filename, "rb").close()
    return TextFileReader(filename, dtypes, num_passes)


@operator("TextFileReaderRead", host=True, unsafe=True, updates=("reader",), differentiable=False)
def text_file_reader_read(reader: TextFileReader, *, batch_size: int = 1) -> tuple[TextFileReader | Concrete, ...]:
    """A vector for each field of the next lines. After the last pass they are empty."""
    require_made(reader, TextFileReader)
    require(batch_size > 0, "batch_size must be positive, not {}", batch_size)
    lines: list[bytes] = []
    with open(reader.filename, "rb") as file:
        file.seek(reader.position)
        while reader.passes > 0 and len(lines) < batch_size:
            lines += islice(file, batch_size - len(lines))
            if len(lines) < batch_size:
                reader = replace(reader, passes=reader.passes - 1 if file.tell() else 0)
                file.seek(0)
        reader = replace(reader, position=file.tell())
    rows = [line.removesuffix(b"\n").split(b"\t") for line in lines]
    for line, row in zip(lines, rows, strict=True):
        require(len(row) == len(reader.dtypes), "the line {!r:.80} does not have {} fields", line, len(reader.dtypes))
    columns = np.array(rows, object).reshape(len(rows), len(reader.dtypes)).T
    try:
        return reader, *(column.astype(dtype) for column, dtype in zip(columns, reader.dtypes, strict=True))
    except (ValueError, OverflowError) as error:
        raise OperatorError(f"a field of {reader.filename!r} is not of its type: {error}") from None
