"""Reading and writing a database record by record, with the classes that scripts get from `workspace.C.create_db`."""

import weakref
from collections import deque
from contextlib import closing
from enum import IntEnum
from itertools import islice
from pathlib import Path
from types import ModuleType

from c2jax.errors import Error
from c2jax.io.databases import BACKENDS, backend

Records = list[tuple[bytes, bytes]]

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
        with closing(self._store.scan(self._path, position)) as records:
            return deque(islice(records, _READ_AHEAD))

    def _current(self) -> tuple[bytes, bytes, bytes]:
        if not self._ahead:
            raise Error(f"The cursor is past the end of {self._path}. Check valid() first.")
        return self._ahead[0]


class Transaction:
    """As in Caffe2, dropping it commits it."""

    def __init__(self, store: ModuleType, path: Path) -> None:
        self._pending: Records = []
        self._size = 0
        self._target = store, path, self._pending
        weakref.finalize(self, _flush, *self._target)

    def put(self, key: str | bytes, value: str | bytes) -> None:
        if not key:
            raise Error("A record's key may not be empty.")
        self._pending.append((_as_bytes(key), _as_bytes(value)))
        self._size += len(value)
        if self._size > _MOST_PENDING:
            self.commit()

    def commit(self) -> None:
        self._size = 0
        _flush(*self._target)


def _flush(store: ModuleType, path: Path, pending: Records) -> None:
    if pending:
        store.append(path, pending)
        pending.clear()


def _as_bytes(text: str | bytes) -> bytes:
    return text.encode() if isinstance(text, str) else bytes(memoryview(text))


class DB:
    def __init__(self, db_type: str, name: str, mode: Mode) -> None:
        self._store, self._path, self._mode = backend(db_type), Path(name).absolute(), mode
        self._transactions = weakref.WeakSet[Transaction]()
        try:
            if mode == Mode.read:
                Cursor(self._store, self._path)
            else:
                (self._store.write if mode == Mode.new else self._store.append)(self._path, [])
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


def create_db(db_type: str, name: str, mode: Mode) -> DB:
    return DB(db_type, name, mode)


def registered_dbs() -> list[str]:
    return list(BACKENDS)
