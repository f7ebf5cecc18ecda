"""LMDB's list of free pages, which the `lmdb` package does not show. The layout is that of 64-bit builds."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_MAGIC = struct.pack("=I", 0xBEEFC0DE)  # follows the header of a meta page
_ROOT = 64  # where a meta page has the list's root, from the magic number on
_BRANCH, _OVERFLOWS = 1, 1  # a flag of pages, and one of nodes


def are_free(data: Path, pages: range, page_size: int, transaction: int) -> bool:
    """Whether all these pages of a `data.mdb` are free as of a transaction. False if the list is cut off too."""
    with data.open("rb") as file:
        try:
            return len({page for page in _free_pages(file, page_size, transaction) if page in pages}) == len(pages)
        except (EOFError, ValueError, struct.error):
            return False


def _free_pages(file: BinaryIO, page_size: int, transaction: int) -> Iterator[int]:
    """Walk the B-tree whose values are a count and then that many page numbers."""
    file_size = file.seek(0, 2)

    def read(page: int, size: int = page_size) -> bytes:
        if page * page_size + size > file_size:
            raise EOFError
        file.seek(page * page_size)
        return file.read(size)

    meta = read(transaction % 2)
    header = meta.index(_MAGIC)
    base = 0 if header == 16 else header  # LMDB 1.0 has a longer header, and counts offsets from its end
    waiting, seen = [*struct.unpack_from("=Q", meta, header + _ROOT)], set()
    while waiting:
        if (number := waiting.pop()) in seen:
            raise ValueError("the tree has a cycle")
        seen.add(number)
        page = read(number)
        kind, lower = struct.unpack_from("=HH", page, header - 6)
        for (node,) in struct.iter_unpack("=H", page[header : base + lower]):
            size, flags, key_size = struct.unpack_from("=IHH", page, base + node)
            if kind & _BRANCH:
                waiting.append(size | flags << 32)
                continue
            value = page[base + node + 8 + key_size :]
            if flags & _OVERFLOWS:
                value = read(struct.unpack_from("=Q", value)[0], header + size)[header:]
            (count,) = struct.unpack_from("=Q", value)
            yield from struct.unpack_from(f"={count}Q", value, 8)
