"""LevelDB databases, through the optional `plyvel` package. Records come in the order of their keys.

LevelDB locks a database and rewrites some of its files even to read it. So readers open a view in a temporary folder,
with links to the tables and copies of the rest. A dataset may then be read-only, or in use by other programs.
"""

import errno
import os
import re
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any

import psutil

from c2jax.errors import Error, FormatError

_TABLE = re.compile(r"(\d+)\.(?:ldb|sst)")  # a table never changes
_JOURNAL = re.compile(r"CURRENT|MANIFEST-\d+|\d+\.log")
_lock = threading.RLock()  # a write deletes tables that a scan may be about to open


def _plyvel(path: Path) -> Any:
    try:
        return import_module("plyvel")
    except ImportError:
        raise Error(
            f"{path} is a LevelDB database. Install the package for those: pip install 'c2jax[leveldb]'"
        ) from None


def _damaged(path: Path, cause: object) -> FormatError:
    return FormatError(f"{path} is a damaged or incomplete LevelDB database ({cause}). Fetch or save it again.")


def _cause(error: Exception) -> str:
    return os.fsdecode(error.args[0])


class _View:
    def __init__(self, path: Path) -> None:
        folder = Path(tempfile.mkdtemp(prefix="c2jax-leveldb-"))
        opened: list[Any] = []
        weakref.finalize(self, _discard, folder, opened, os.getpid())
        for name in os.listdir(path):
            if table := _TABLE.fullmatch(name):
                # LevelDB reads this old suffix but never writes it, so no write can follow a link.
                (folder / f"{table[1]}.sst").symlink_to(path / name)
            elif _JOURNAL.fullmatch(name):
                shutil.copyfile(path / name, folder / name)
        self.database = _plyvel(path).DB(str(folder), paranoid_checks=True, max_open_files=100)
        opened.append(self.database)


def _discard(folder: Path, opened: list[Any], owner: int) -> None:
    if os.getpid() == owner:  # a forked child leaves the view to its parent
        with _lock:  # at exit, a daemon thread may be reading
            for database in opened:
                database.close()
        shutil.rmtree(folder, ignore_errors=True)


@lru_cache(maxsize=8)
def _view(path: Path, version: frozenset[tuple[str, int, int]]) -> _View:
    return _View(path)


def _version(path: Path) -> frozenset[tuple[str, int, int]]:
    """Each write changes a journal."""
    journals = {name: (path / name).stat() for name in os.listdir(path) if _JOURNAL.fullmatch(name)}
    return frozenset((name, status.st_size, status.st_mtime_ns) for name, status in journals.items())


def scan(path: Path, start: bytes = b"") -> Iterator[tuple[bytes, bytes, bytes]]:
    """The position, key and value of each record from `start` on. A position is a key."""
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    if not (path / "CURRENT").is_file():
        other = "minidb" if path.is_file() else "lmdb" if (path / "data.mdb").is_file() else None
        advice = f"Try db_type {other!r}." if other else "Name the folder that holds one."
        raise FormatError(f"{path} is no LevelDB database, since it has no file CURRENT. {advice}")
    plyvel = _plyvel(path)
    try:
        with _lock:
            _writer(path).close()  # it merges tables in the background
            view = _view(path.absolute(), _version(path))
            # The ordinary iterator takes damage in the last records for the end of the database.
            with view.database.raw_iterator(verify_checksums=True, fill_cache=False) as cursor:
                cursor.seek(start)
                while cursor.valid():
                    key, value = cursor.item()
                    yield key, key, value
                    cursor.next()
    except plyvel.Error as error:
        raise _damaged(path, re.sub(r"\S*c2jax-leveldb-\w+/", "", _cause(error))) from None


class _Writer:
    """Keeps a database open from one commit to the next, since each opening adds a file to it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._database: Any = None

    def close(self) -> None:
        """The next commit opens it again."""
        if self._database is not None:
            self._database.close()
            self._database = None

    @contextmanager
    def opened(self) -> Iterator[Any]:
        path, plyvel = self._path, _plyvel(self._path)
        with _lock:
            try:
                _view.cache_clear()
                if self._database is None:
                    _require_writable(path)
                    self._database = plyvel.DB(str(path), create_if_missing=True, paranoid_checks=True)
                yield self._database
            except plyvel.Error as error:
                self.close()  # or it would refuse all further writes
                if isinstance(error, plyvel.CorruptionError):
                    raise _damaged(path, _cause(error)) from None
                if _cause(error).startswith("IO error: lock "):
                    raise Error(f"{path} is open in another program. Close it there first.") from None
                raise Error(f"Cannot write to {path} ({_cause(error)}).") from None


def _require_writable(path: Path) -> None:
    if path.is_dir() and not (path / "CURRENT").exists() and any(map(_TABLE.fullmatch, os.listdir(path))):
        raise _damaged(path, "it has no file CURRENT")  # LevelDB would start a new one, and delete the tables
    # LevelDB's own lock misses a database that this process has open under another spelling of its path.
    if str(path.resolve() / "LOCK") in (file.path for file in psutil.Process().open_files()):
        raise Error(f"{path} is open elsewhere in this program. Call close() on that database first.")


_writers = weakref.WeakValueDictionary[tuple[int, Path], _Writer]()


def _writer(path: Path) -> _Writer:
    """A forked child must not write through its parent's."""
    with _lock:
        return _writers.setdefault((os.getpid(), path.resolve()), _Writer(path.absolute()))


def write(path: Path, records: Iterable[tuple[bytes, bytes]]) -> None:
    """Replace the database's records, all at once."""
    with _lock, closing(_writer(path)) as writer:
        writer.close()  # its folder may have been deleted since
        with writer.opened() as database:
            with database.write_batch(transaction=True, sync=True) as batch:
                with database.iterator(include_value=False) as keys:
                    for key in keys:
                        batch.delete(key)
                for key, value in records:
                    batch.put(key, value)
            database.compact_range()  # frees the old records' space, and leaves readers no long journal to copy


def reopen(path: Path) -> _Writer:
    """Make the database if it is missing. It stays open for `append` until the result is dropped."""
    with _lock:
        (writer := _writer(path)).close()
        with writer.opened():
            return writer


def append(path: Path, records: Iterable[tuple[bytes, bytes]]) -> None:
    """Add all of the records or, after a failure or a kill, none."""
    with _writer(path).opened() as database, database.write_batch(transaction=True) as batch:
        for key, value in records:
            batch.put(key, value)
