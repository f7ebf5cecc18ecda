"""LMDB databases, through the optional `lmdb` package. Records come in the order of their keys."""

import errno
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from c2jax.errors import Error, FormatError

_MAP_SIZE = 2**40  # address space, not disk
_lock = threading.RLock()  # a process may have a database open only once at a time


@contextmanager
def _opened(path: Path, **options: Any) -> Iterator[Any]:
    try:
        import lmdb
    except ImportError:
        raise Error(f"{path} is an LMDB database. Install the package for those: pip install 'c2jax[lmdb]'") from None
    try:
        with _lock, lmdb.open(str(path), **options) as environment:
            yield environment
    except lmdb.Error as error:
        if "already open" in str(error):
            raise Error(f"{path} is open elsewhere in this program. Call close() on that environment first.") from None
        raise FormatError(f"{path} is not a usable LMDB database ({error}).") from None


def scan(path: Path, start: bytes = b"") -> Iterator[tuple[bytes, bytes, bytes]]:
    """The position, key and value of each record from `start` on. A position is a key."""
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    with _opened(path, readonly=True, lock=False) as environment:
        # LMDB maps the file, so a page past its end would kill the process.
        size = (environment.info()["last_pgno"] + 1) * environment.stat()["psize"]
        if (path / "data.mdb").stat().st_size < size:
            raise FormatError(f"{path} is cut short: its data.mdb should have {size:,} bytes. Fetch it again.")
        with environment.begin() as transaction:
            cursor = transaction.cursor()
            for key, value in cursor if cursor.set_range(start) else ():
                yield key, key, value


def write(path: Path, records: Iterable[tuple[bytes, bytes]], *, clear: bool = True) -> None:
    """Replace the database's records, in one transaction."""
    with _opened(path, map_size=_MAP_SIZE) as environment:
        main = environment.open_db()
        with environment.begin(write=True) as transaction:
            if clear:
                transaction.drop(main, delete=False)
            for key, value in records:
                transaction.put(key, value)


def append(path: Path, records: Iterable[tuple[bytes, bytes]]) -> None:
    write(path, records, clear=False)
