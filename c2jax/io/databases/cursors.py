"""Reading and writing a database record by record, with the classes that scripts get from `workspace.C.create_db`."""

import os
import sys
import weakref
from collections import deque
from contextlib import closing, suppress
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Self

from c2jax.errors import Error, FormatError
from c2jax.io.databases import BACKENDS, backend

_READ_AHEAD = 64  # records
_MOST_PENDING = 2**24  # bytes, so that a transaction may hold a dataset larger than memory


class Mode(IntEnum):
    """`write` adds to a database, and `new` empties it first."""

    read = 0
    write = 1
    new = 2


class Cursor:
    def __init__(self, store: ModuleType, path: Path) -> None:
        self._store, self._path = store, path
        self.seek_to_first()

    def supports_seek(self) -> bool:
        return False

    def seek_to_first(self) -> None:
        self._ahead = self._read(b"")

    def valid(self) -> bool:
        return bool(self._ahead)

    def key(self) -> bytes:
        return self._current()[1]

    def value(self) -> bytes:
        return self._current()[2]

    def next(self) -> None:
        if len(self._ahead) == 1:
            self._ahead = self._read(self._ahead[0][0])
        if self._ahead:
            self._ahead.popleft()

    def _read(self, position: bytes) -> deque[tuple[bytes, bytes, bytes]]:
        """Damage is reported only once the intact records before it have been read."""
        ahead: deque[tuple[bytes, bytes, bytes]] = deque()
        try:
            with closing(self._store.scan(self._path, position)) as records:
                ahead.extend(islice(records, _READ_AHEAD))
        except FormatError:
            if len(ahead) <= bool(position):  # the record at `position` is the current one
                raise
        return ahead

    def _current(self) -> tuple[bytes, bytes, bytes]:
        if not self._ahead:
            raise Error(f"The cursor is past the end of {self._path}. Check valid() first.")
        return self._ahead[0]


@dataclass
class _Pending:
    """The records of a transaction that are not yet in its database. They outlive it, to be written when it goes."""

    store: ModuleType
    path: Path
    records: list[tuple[bytes, bytes]] = field(default_factory=list)
    size: int = 0
    reported: bool = False  # whether the caller was told that these could not be written

    def commit(self) -> None:
        """After a failure the records stay, for another try."""
        if not self.records:
            return
        self.reported = True
        try:
            self.store.append(self.path, self.records)
        except OSError as error:
            raise Error(f"Cannot write to {self.path} ({error.strerror}). Make room, or write elsewhere.") from error
        self.records, self.size = [], 0

    def commit_or_exit(self) -> None:
        """Python ignores what a finalizer raises, so the script would go on as if its records were safe."""
        reported = self.reported
        try:
            self.commit()
        except BaseException as error:
            if reported:
                return
            if hasattr(sys, "ps1"):  # a prompt or a notebook shows the error, and has more to lose
                raise
            for stream in sys.stdout, sys.stderr:
                with suppress(Exception):  # these may be on the same full disk
                    stream.flush()
            with suppress(OSError):
                lost = f"{len(self.records):,} records of a dropped transaction are lost"
                os.write(2, f"Error: {lost}. {error} Call commit() to get this as an exception.\n".encode())
            os._exit(1)


class Transaction:
    """As in Caffe2, dropping it commits it. If that fails, the process exits with status 1."""

    def __init__(self, store: ModuleType, path: Path) -> None:
        self._pending = _Pending(store, path)
        weakref.finalize(self, self._pending.commit_or_exit)

    def put(self, key: str | bytes, value: str | bytes) -> None:
        if not key:
            raise Error("A record's key may not be empty.")
        if self._pending.size > _MOST_PENDING:  # first, so that a put that raises has added nothing
            self.commit()
        record = _as_bytes(key), _as_bytes(value)
        self._pending.records.append(record)
        self._pending.size += sum(map(len, record))
        self._pending.reported = False

    def commit(self) -> None:
        self._pending.commit()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.commit()


def _as_bytes(text: str | bytes) -> bytes:
    return text.encode() if isinstance(text, str) else bytes(memoryview(text))


class DB:
    def __init__(self, db_type: str, name: str, mode: Mode) -> None:
        self._store, self._path, self._mode = backend(db_type), Path(name).absolute(), mode
        self._transactions = weakref.WeakSet[Transaction]()
        self._writer: object = None  # of a back end that keeps the database open between commits
        try:
            if mode == Mode.new:
                self._store.write(self._path, [])
            if mode == Mode.read:
                Cursor(self._store, self._path)
            else:
                self._writer = self._store.reopen(self._path)
        except OSError as error:
            raise Error(f"Cannot open the database {name}: {error.strerror}.") from error

    def new_cursor(self) -> Cursor:
        return Cursor(self._store, self._path)

    def new_transaction(self) -> Transaction:
        if self._mode == Mode.read:
            raise Error(f"{self._path} is open for reading. Open it with Mode.write or Mode.new.")
        self._transactions.add(transaction := Transaction(self._store, self._path))
        return transaction

    def close(self) -> None:
        for transaction in self._transactions:
            transaction.commit()
        self._writer = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def create_db(db_type: str, name: str, mode: Mode) -> DB:
    return DB(db_type, name, mode)


def registered_dbs() -> list[str]:
    return list(BACKENDS)
