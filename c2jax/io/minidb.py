"""minidb: records of two little-endian int32 lengths, a key and a value, one after the other."""

import os
import struct
from collections.abc import Generator, Iterable
from pathlib import Path

from c2jax.errors import Error, FormatError
from c2jax.io.atomic import replacing

_HEADER = struct.Struct("<ii")


def scan(path: Path, start: bytes = b"") -> Generator[tuple[bytes, bytes, bytes], None, None]:
    """The position, key and value of each record from `start` on. A position is an offset, in decimal."""
    with path.open("rb") as file:
        size, offset = os.fstat(file.fileno()).st_size, file.seek(int(start or 0))
        while offset < size:
            header = file.read(_HEADER.size)
            if offset and header in (b"\n", b"\r\n"):  # published files have had a final newline added to them
                return
            key, value = _HEADER.unpack(header) if len(header) == _HEADER.size else (0, 0)
            end = offset + _HEADER.size + key + value
            if key <= 0 or value < 0 or end > size:
                claim = f": it claims {key + value:,} bytes, and the file's size is the limit" if value > 0 else ""
                raise FormatError(
                    f"{path} is not a whole minidb: the record at byte {offset:,} of {size:,} is damaged{claim}. "
                    "The file may be cut short: fetch or save it again."
                )
            yield b"%d" % offset, file.read(key), file.read(value)
            offset = end


def pack(key: bytes, value: bytes) -> bytes:
    if not key or max(len(key), len(value)) >= 2**31:
        raise Error("A minidb record needs a key, and holds less than 2 GB.")
    return b"".join([_HEADER.pack(len(key), len(value)), key, value])


def write(path: Path, records: Iterable[tuple[bytes, bytes]]) -> None:
    """Replace the file, all at once."""
    with replacing(path) as file:
        file.writelines(pack(key, value) for key, value in records)


def append(path: Path, records: Iterable[tuple[bytes, bytes]]) -> None:
    with path.open("ab") as file:
        file.writelines(pack(key, value) for key, value in records)
