"""`caffe2.python.dataio`."""

from c2jax.build.data.dataio import Pipe, Reader, ReaderBuilder, Writer
from c2jax.build.data.readers import (
    CompositeReader,
    CompositeReaderBuilder,
    CounterReader,
    CountUntil,
    PipedReaderBuilder,
    ReaderWithDelay,
    ReaderWithLimit,
    ReaderWithLimitBase,
    ReaderWithTimeLimit,
)

__all__ = [
    "CompositeReader",
    "CompositeReaderBuilder",
    "CountUntil",
    "CounterReader",
    "Pipe",
    "PipedReaderBuilder",
    "Reader",
    "ReaderBuilder",
    "ReaderWithDelay",
    "ReaderWithLimit",
    "ReaderWithLimitBase",
    "ReaderWithTimeLimit",
    "Writer",
]
