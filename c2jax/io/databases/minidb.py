"""minidb: records of two little-endian int32 lengths, a key and a value, one after the other.

While records are being added, the file ends in a mark that says where the earlier ones end. Readers stop there, so
a writer that is killed spoils nothing, and a file that is merely cut short can still be refused.
"""

import os
import struct
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from c2jax.errors import Error, FormatError
from c2jax.io.atomic import replacing
from c2jax.io.locks import lock

_HEADER = struct.Struct("<ii")
_MARK = struct.Struct("<16sQQ")  # `_UNFINISHED`, the size of the file before the append, and the mark's own offset
_UNFINISHED = b"c2jax:unfinished"


def scan(path: Path, start: bytes = b"") -> Generator[tuple[bytes, bytes, bytes], None, None]:
    """The position, key and value of each record from `start` on. A position is an offset, in decimal."""
    with path.open("rb") as file:
        with path.open("rb") as holder:
            lock(holder, shared=True)  # an append that is under way would move the end
            size = _committed_size(file)
        for offset, key, value in _headers(path, file, int(start or 0), size):
            yield b"%d" % offset, file.read(key), file.read(value)


def _headers(path: Path, file: BinaryIO, offset: int, size: int) -> Iterator[tuple[int, int, int]]:
    """Each record's offset and the lengths of its key and value, with the file at the key."""
    while offset < size:
        file.seek(offset)
        header = file.read(min(_HEADER.size, size - offset))
        if offset and header in (b"\n", b"\r\n"):  # published files have had a final newline added to them
            return
        key, value = _HEADER.unpack(header) if len(header) == _HEADER.size else (0, 0)
        end = offset + _HEADER.size + key + value
        if key <= 0 or value < 0 or end > size:
            claim = f": it claims {key + value:,} bytes, and the file's size is the limit" if value > 0 else ""
            keep = f", or truncate a dataset to {offset} bytes to keep the records before it" if offset else ""
            raise FormatError(
                f"{path} is not a whole minidb: the record at byte {offset:,} of {size:,} is damaged{claim}. "
                f"The file may be cut short: fetch or save it again{keep}."
            )
        yield offset, key, value
        offset = end


def _committed_size(file: BinaryIO) -> int:
    size = os.fstat(file.fileno()).st_size
    if size >= _MARK.size:
        last = file.seek(size - _MARK.size)
        text, before, offset = _MARK.unpack(file.read(_MARK.size))
        if (text, offset) == (_UNFINISHED, last) and before <= last:
            return before
    return size


def pack(key: bytes, value: bytes) -> bytes:
    if not key or max(len(key), len(value)) >= 2**31:
        raise Error("A minidb record needs a key, and holds less than 2 GB.")
    return b"".join([_HEADER.pack(len(key), len(value)), key, value])


def write(path: Path, records: Iterable[tuple[bytes, bytes]]) -> None:
    """Replace the file, all at once."""
    with replacing(path) as file:
        file.writelines(pack(key, value) for key, value in records)


def reopen(path: Path) -> None:
    """Make the file if it is missing, and make sure that it ends with a whole record, so that more can follow."""
    with path.open("a+b") as file:
        lock(file)
        end = 0
        for offset, key, value in _headers(path, file, 0, _committed_size(file)):
            end = offset + _HEADER.size + key + value
        file.truncate(end)


def append(path: Path, records: Iterable[tuple[bytes, bytes]]) -> None:
    """Add all of the records or, after a failure or a kill, none."""
    data = memoryview(b"".join(pack(key, value) for key, value in records))
    with path.open("r+b", buffering=0) as file:
        lock(file)
        end = start = _committed_size(file)
        mark = -(-(start + len(data)) // _MARK.size) * _MARK.size  # aligned, so that one page holds it
        try:
            file.truncate(start)
            _write_at(file, mark, memoryview(_MARK.pack(_UNFINISHED, start, mark)))
            # Caffe2 knows no mark, but it stops at a header of zeros. So the first header goes last.
            _write_at(file, start + _HEADER.size, data[_HEADER.size :])
            _write_at(file, start, data[: _HEADER.size])
            end += len(data)
        finally:
            file.truncate(end)


def _write_at(file: BinaryIO, offset: int, data: memoryview) -> None:
    file.seek(offset)
    while data:  # a disk that fills up first takes a part, and fails only the next write
        data = data[file.write(data) :]
