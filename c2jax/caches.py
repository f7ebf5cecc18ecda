"""Keeping memory bounded: a cache with a budget in bytes, and an estimate of the bytes that a value holds."""

import math
import sys
import threading
from collections.abc import Hashable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from cachetools import LRUCache

T = TypeVar("T")
KB, MB = 2**10, 2**20


class Cache(Generic[T]):
    """Drops the entries that were used least recently, until the rest fit in `budget` bytes. Threads may share it.

    The latest `least` entries stay whatever their size, or else a large one would be made again for every use.
    With a smaller cache for `probation`, a new entry stays in that until it is used again. So a script that builds a
    net for each batch pushes nothing out, and does not grow to the whole budget.
    """

    def __init__(self, budget: int, least: int = 1, probation: "Cache[tuple[T, int]] | None" = None) -> None:
        self.budget, self.least, self.probation = budget, least, probation
        self._entries: LRUCache[Hashable, tuple[T, int]] = LRUCache(math.inf, lambda entry: entry[1])
        self._seen: LRUCache[int, bool] = LRUCache(4096)  # the hashes of keys that have been on probation
        self._lock = threading.RLock()

    def get(self, key: Hashable) -> T | None:
        with self._lock:
            if entry := self._entries.get(key):
                return entry[0]
            entry = self.probation.pop(key) if self.probation else None
            return self.put(key, *entry, reused=True) if entry else None

    def put(self, key: Hashable, value: T, size: int, reused: bool = False) -> T:
        with self._lock:
            if self.probation and not reused and not self._seen.get(hash(key)):
                self._seen[hash(key)] = True
                return self.probation.put(key, (value, size), size)[0]
            self._entries[key] = value, size
            while self._entries.currsize > self.budget and len(self._entries) > self.least:
                self._entries.popitem()
        return value

    def pop(self, key: Hashable) -> T | None:
        with self._lock:
            return self._entries.pop(key, (None, 0))[0]

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self._seen.clear()
            if self.probation:
                self.probation.clear()


def bytes_in(value: Any) -> int:
    """Roughly the memory of an array, or of a container or dataclass with all that it holds."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        return value.nbytes + sum(map(sys.getsizeof, value.flat))
    if hasattr(value, "dtype") and hasattr(value, "size"):
        return value.size * value.dtype.itemsize
    if is_dataclass(value):
        return sum(bytes_in(getattr(value, field.name)) for field in fields(value))
    parts = value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ()
    return sys.getsizeof(value) + sum(map(bytes_in, parts))
