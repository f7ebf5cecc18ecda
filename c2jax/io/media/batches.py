"""Decoding records on threads, one batch ahead of the net that reads them.

A batch depends only on its records, its decoder and its seed. The reader holds the next seed beside its position, so
work that is done ahead is a mere cache: a reader that is restored or copied gives the same batches without it.
"""

import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol, TypeAlias, runtime_checkable

import jax
import numpy as np
from google.protobuf.message import DecodeError

from c2jax.errors import Error, FormatError
from c2jax.io.databases import DBReader
from c2jax.values import describe

Example: TypeAlias = Sequence[np.ndarray]
"""What one record adds to each output, as one or more rows."""
Decoder: TypeAlias = Callable[[bytes, np.random.Generator], Example]
"""It raises `ValueError` for a bad record. Decoders that do the same compare equal."""


@runtime_checkable
class Reader(Protocol):
    """A reader of a database or of a queue."""

    @property
    def source(self) -> str: ...

    def take(self, count: int) -> tuple[list[tuple[bytes, bytes]], "Reader"]: ...


Batch: TypeAlias = tuple[Reader | np.ndarray, ...]


@dataclass(frozen=True)
class _Order:
    decoder: Decoder
    seed: int
    records: list[tuple[bytes, bytes]]


class _Work:
    """Its threads end with its last record, and dropping it cancels the records that they have not begun."""

    def __init__(self, order: _Order, threads: int) -> None:
        pool = ThreadPoolExecutor(threads, thread_name_prefix="c2jax-decode")
        self.order = order
        self.results: list[Callable[[], Example]] = [
            partial(order.decoder, value, np.random.default_rng([order.seed, index]))
            for index, (_, value) in enumerate(order.records)
        ]
        with suppress(RuntimeError):  # Python starts no threads once its main one has ended, so the caller decodes
            for index, decode in enumerate(self.results):
                self.results[index] = pool.submit(decode).result
        pool.shutdown(wait=False)
        weakref.finalize(self, pool.shutdown, wait=False, cancel_futures=True)


_ahead: weakref.WeakKeyDictionary[DBReader, _Work] = weakref.WeakKeyDictionary()


def next_batch(reader: Reader, key: jax.Array, decoder: Decoder, size: int, threads: int) -> Batch:
    """The reader after `size` records, and then each output for those."""
    first_seed, next_seed = np.asarray(jax.random.key_data(key)).tolist()
    if not isinstance(reader, DBReader):  # to look ahead in a queue would be to take from it
        return reader, *_outputs(reader, _Work(_Order(decoder, first_seed, reader.take(size)[0]), threads))
    records, after = reader.take(size)
    order = _Order(decoder, first_seed if reader.seed is None else reader.seed, records)
    work = _ahead.pop(reader, None)
    if work is None or work.order != order:  # another operator shares the reader, or the database has changed
        work = _Work(order, threads)
    outputs, after = _outputs(reader, work), replace(after, seed=next_seed)
    # Only this thread opens the database, which the script may open too. Its faults can wait for the next batch.
    with suppress(Error, OSError):
        _ahead[after] = _Work(_Order(decoder, next_seed, after.take(size)[0]), threads)
    return after, *outputs


def _outputs(reader: Reader, work: _Work) -> list[np.ndarray]:
    names = [f"record {key!r} of {reader.source}" for key, _ in work.order.records]
    return [_joined(names, rows) for rows in zip(*map(_result, names, work.results), strict=True)]


def _result(name: str, result: Callable[[], Example]) -> Example:
    try:
        return result()
    except (DecodeError, ValueError, FormatError) as error:
        raise FormatError(f"{name} cannot be used: {error}") from None


def _joined(names: Sequence[str], rows: Sequence[np.ndarray]) -> np.ndarray:
    for name, row in zip(names, rows, strict=True):
        if row.dtype != rows[0].dtype:
            raise FormatError(f"{name} gives {describe(row)}, but its batch began with {describe(rows[0])}")
    return np.concatenate(rows)
