"""LMDB databases, through the optional `lmdb` package. Records come in the order of their keys."""

import errno
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any

from c2jax.errors import Error, FormatError
from c2jax.io.databases.freelist import are_free

_LEAST_ROOM = 2**22  # bytes
_lock = threading.RLock()  # a process may have a database open only once at a time


def _lmdb(path: Path, module: str = "lmdb") -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise Error(f"{path} is an LMDB database. Install the package for those: pip install 'c2jax[lmdb]'") from None


@contextmanager
def _opened(path: Path, **options: Any) -> Iterator[Any]:
    lmdb = _lmdb(path)
    try:
        with _lock, lmdb.open(str(path), **options) as environment:
            _require_whole(path, environment)
            yield environment
    except lmdb.MemoryError as error:
        raise Error(f"{path} does not fit in this process's address space ({error}). Raise `ulimit -v`.") from None
    except lmdb.Error as error:
        if "already open" in str(error):
            raise Error(f"{path} is open elsewhere in this program. Call close() on that environment first.") from None
        if options.get("readonly") or isinstance(error, lmdb.InvalidError | lmdb.CorruptedError):
            raise FormatError(f"{path} is not a usable LMDB database ({error}).") from None
        # LMDB reports a write that a full disk cuts short as an I/O error.
        full = any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO))
        raise Error(f"Cannot write to {path} ({error}).{' Make room on its disk.' * full}") from None


def _require_whole(path: Path, environment: Any) -> None:
    """LMDB maps the file, so a page past its end would kill the process. Only free pages may be missing.

    Those are never written if one transaction both fills and frees them.
    """
    info, page_size, data = environment.info(), environment.stat()["psize"], path / "data.mdb"
    status = data.stat()
    missing = range(status.st_size // page_size, info["last_pgno"] + 1)
    if missing and not _are_free(data, missing, page_size, info["last_txnid"], status.st_mtime_ns):
        size = missing.stop * page_size
        raise FormatError(f"{path} is cut short: its data.mdb should have {size:,} bytes. Fetch it again.")


@lru_cache(maxsize=64)  # a reader opens its database for each batch
def _are_free(data: Path, pages: range, page_size: int, transaction: int, modified: int) -> bool:
    return are_free(data, pages, page_size, transaction)


def scan(path: Path, start: bytes = b"") -> Iterator[tuple[bytes, bytes, bytes]]:
    """The position, key and value of each record from `start` on. A position is a key."""
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    with _opened(path, readonly=True, lock=False) as environment, environment.begin() as transaction:
        cursor = transaction.cursor()
        for key, value in cursor if cursor.set_range(start) else ():
            yield key, key, value


def verify(path: Path) -> None:
    """Check every page of the tree. LMDB itself follows a damaged pointer to older records, or to a crash."""
    if not (path / "data.mdb").is_file():
        return  # `scan` says what is wrong
    verifier = _lmdb(path, "lmdb.verify")
    try:
        problems = verifier.verify(str(path))
    except verifier.VerifyError as error:
        problems = [error]
    if problems:
        raise FormatError(f"{path} is damaged or cut short ({problems[0]}). Fetch or save it again.")


def write(path: Path, records: Iterable[tuple[bytes, bytes]]) -> None:
    """Replace the database's records, in one transaction."""
    records = list(records)
    _commit(path, records, clear=True)
    # LMDB keeps the last two states, and one flipped bit in a counter would bring back the older. So make them equal.
    _commit(path, sorted(records, key=lambda record: len(record[1]))[:1])


def reopen(path: Path) -> None:
    """Make the database if it is missing."""
    _commit(path, [])


def append(path: Path, records: Iterable[tuple[bytes, bytes]]) -> None:
    """Add all of the records or, after a failure or a kill, none."""
    _commit(path, list(dict(records).items()))  # a value that shrinks in its transaction would fail `verify`


def _commit(path: Path, records: Sequence[tuple[bytes, bytes]], clear: bool = False) -> None:
    """One transaction. It maps only about what it needs, since `ulimit -v` counts the whole map, and grows if full."""
    lmdb, room = _lmdb(path), _LEAST_ROOM + sum(len(key) + len(value) for key, value in records) * 5 // 4
    with _opened(path) as environment:
        while True:
            environment.set_mapsize((path / "data.mdb").stat().st_size + room)
            try:
                main = environment.open_db()
                with environment.begin(write=True) as transaction:
                    if clear:
                        transaction.drop(main, delete=False)
                    for key, value in records:
                        transaction.put(key, value)
                return
            except (lmdb.MapFullError, lmdb.MapResizedError):
                room *= 2
