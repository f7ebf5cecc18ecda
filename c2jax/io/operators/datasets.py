"""The operators that find and open databases, and read batches of examples from them."""

import os
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

from c2jax.control.queues.channels import BlobsQueue
from c2jax.errors import FormatError, OperatorError
from c2jax.io.databases import DBReader, backend
from c2jax.io.files import locate
from c2jax.io.tensors import decode_tensor
from c2jax.ops.checks import require, require_made
from c2jax.ops.registry import operator
from c2jax.proto.caffe2_pb2 import TensorProtos
from c2jax.runtime.waiting import Channel
from c2jax.values import Value, describe, is_strings


@operator("DBExists", host=True, unsafe=True, differentiable=False)
def db_exists(*, db_name: str, db_type: str, absolute_path: bool = False) -> np.ndarray:
    """Whether there is such a database."""
    inside = {"lmdb": "data.mdb", "leveldb": "CURRENT"}.get(db_type.lower(), "")
    return np.array((locate(db_name, absolute_path) / inside).is_file())


@operator("CreateDB", host=True, unsafe=True, differentiable=False)
def create_db(*, db: str, db_type: str = "leveldb", num_shards: int = 1, shard_id: int = 0) -> DBReader:
    """A reader at the start of a database, which takes every `num_shards`-th record from `shard_id` on."""
    require(0 <= shard_id < num_shards, "shard_id must lie in [0, {}), but is {}", num_shards, shard_id)
    with closing(backend(db_type).scan(Path(db))) as records:
        next(records, None)  # so that a missing file is reported here
    return DBReader(os.path.abspath(db), db_type, b"", num_shards, shard_id)


@dataclass(frozen=True)
class QueueReader(Channel):
    """Reads a queue as if it were a database. Unlike a `DBReader`, it cannot go back."""

    queue: BlobsQueue
    key_index: int
    value_index: int
    timeout: float
    source = "a queue"

    def take(self, count: int) -> tuple[list[tuple[bytes, bytes]], "QueueReader"]:
        records = self.queue.get(count, self.timeout)
        try:
            require(len(records) == count, "its queue is closed, and holds {} of {} records", len(records), count)
            keys = [_text(record[self.key_index]) if self.key_index >= 0 else b"" for record in records]
            return list(zip(keys, (_text(record[self.value_index]) for record in records), strict=True)), self
        except OperatorError:
            self.queue.put_back(records)
            raise


def _text(value: Value) -> bytes:
    is_text = isinstance(value, bytes) or (is_strings(value) and value.size == 1)
    require(is_text, "a key or a value in its queue must be one string, not {}", describe(value))
    return value if isinstance(value, bytes) else bytes(value.item())


@operator("CreateBlobsQueueDB", host=True, unsafe=True, differentiable=False)
def create_blobs_queue_db(
    queue: BlobsQueue, *, key_blob_index: int = -1, value_blob_index: int = 0, timeout_secs: float = 0.0
) -> QueueReader:
    """A reader for TensorProtosDBInput that takes serialized examples from a queue."""
    require_made(queue, BlobsQueue)
    fits = value_blob_index >= 0 and max(key_blob_index, value_blob_index) < queue.num_blobs
    require(fits, "its indices must name blobs of a record, which has {}", queue.num_blobs)
    return QueueReader(queue, key_blob_index, value_blob_index, timeout_secs)


@operator("TensorProtosDBInput", host=True, unsafe=True, differentiable=False, updates=("reader",))
def tensor_protos_db_input(
    reader: DBReader | QueueReader, *, batch_size: int = 0, num_outputs: int | None = None
) -> tuple[DBReader | QueueReader | np.ndarray, ...]:
    """The next `batch_size` examples, stacked, with one output for each field. With 0, one example as it is."""
    require(
        isinstance(reader, DBReader | QueueReader), "its input must come from CreateDB, not be {}", describe(reader)
    )
    require(batch_size >= 0, "batch_size may not be negative, but is {}", batch_size)
    records, after = reader.take(batch_size or 1)
    examples = [_example(reader, key, value) for key, value in records]
    for (key, _), example in zip(records, examples, strict=True):
        if len(example) != (num_outputs or len(examples[0])):
            raise FormatError(f"record {key!r} of {reader.source} has {len(example)} tensors; name an output for each")
        if any((x.shape, x.dtype) != (y.shape, y.dtype) for x, y in zip(example, examples[0], strict=True)):
            ours, theirs = (", ".join(map(describe, each)) for each in (example, examples[0]))
            raise FormatError(f"record {key!r} of {reader.source} holds {ours}, but its batch began with {theirs}")
    return after, *(map(np.stack, zip(*examples, strict=True)) if batch_size else examples[0])


def _example(reader: DBReader | QueueReader, key: bytes, value: bytes) -> list[np.ndarray]:
    try:
        return [decode_tensor(proto) for proto in TensorProtos.FromString(value).protos]
    except (DecodeError, ValueError) as error:
        raise FormatError(f"record {key!r} of {reader.source} is not a whole TensorProtos: {error}") from None
