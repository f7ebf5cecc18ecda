"""Caffe2's key-value databases by the name of their type, and the reader that a net draws examples from.

Each type has a module here. `cursors` has the classes with which scripts read and write records.
"""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from types import ModuleType

from c2jax.errors import Error, FormatError
from c2jax.io.databases import leveldb_backend, lmdb_backend, minidb
from c2jax.values import HostObject

BACKENDS = {
    "minidb": minidb,
    "MiniDB": minidb,
    "lmdb": lmdb_backend,
    "LMDB": lmdb_backend,
    "leveldb": leveldb_backend,
    "LevelDB": leveldb_backend,
}
"""Each has `scan`, `write`, `reopen` and `append`."""


def backend(db_type: str) -> ModuleType:
    if db_type not in BACKENDS:
        raise Error(f"c2jax has no database of type {db_type!r}. Use db_type 'minidb', 'lmdb' or 'leveldb'.")
    return BACKENDS[db_type]


@dataclass(frozen=True)
class DBReader(HostObject):
    """A place in a database. It holds no open file, so a workspace that has one can be copied and saved."""

    source: str
    db_type: str
    position: bytes = b""  # empty at the start
    num_shards: int = 1
    shard_id: int = 0
    seed: int | None = None  # of the next batch's random crops, drawn a step early so that it can be decoded ahead

    def take(self, count: int) -> tuple[list[tuple[bytes, bytes]], "DBReader"]:
        """The next keys and values, starting over at the end, and the reader that comes after them."""
        with closing(self._cycle()) as records:
            *taken, (position, _, _) = islice(records, count + 1)
        return [(key, value) for _, key, value in taken], replace(self, position=position)

    def _cycle(self) -> Generator[tuple[bytes, bytes, bytes], None, None]:
        start = self.position
        while True:
            record = None
            with closing(backend(self.db_type).scan(Path(self.source), start)) as records:
                for record in islice(records, 0 if start else self.shard_id, None, self.num_shards):
                    yield record
            if record is None and not start:
                shard = f" for shard {self.shard_id} of {self.num_shards}" if self.shard_id else ""
                raise FormatError(f"{self.source} holds no records{shard}.")
            start = b""
