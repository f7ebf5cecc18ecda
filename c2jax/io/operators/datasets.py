"""The operators that find and open databases, and read batches of examples from them."""

import os
from contextlib import closing
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

from c2jax.errors import FormatError
from c2jax.io.databases import DBReader, backend
from c2jax.io.files import locate
from c2jax.io.tensors import decode_tensor
from c2jax.ops.checks import require
from c2jax.ops.registry import operator
from c2jax.proto.caffe2_pb2 import TensorProtos
from c2jax.values import describe


@operator("DBExists", host=True, unsafe=True, differentiable=False)
def db_exists(*, db_name: str, db_type: str, absolute_path: bool = False) -> np.ndarray:
    """Whether there is such a database."""
    path = locate(db_name, absolute_path)
    return np.array((path / "data.mdb" if db_type.lower() == "lmdb" else path).is_file())


@operator("CreateDB", host=True, unsafe=True, differentiable=False)
def create_db(*, db: str, db_type: str = "leveldb", num_shards: int = 1, shard_id: int = 0) -> DBReader:
    """A reader at the start of a database, which takes every `num_shards`-th record from `shard_id` on."""
    require(0 <= shard_id < num_shards, "shard_id must lie in [0, {}), but is {}", num_shards, shard_id)
    with closing(backend(db_type).scan(Path(db))) as records:
        next(records, None)  # so that a missing file is reported here
    return DBReader(os.path.abspath(db), db_type, b"", num_shards, shard_id)


@operator("TensorProtosDBInput", host=True, unsafe=True, differentiable=False, updates=("reader",))
def tensor_protos_db_input(
    reader: DBReader, *, batch_size: int = 0, num_outputs: int | None = None
) -> tuple[DBReader | np.ndarray, ...]:
    """The next `batch_size` examples, stacked, with one output for each field. With 0, one example as it is."""
    require(isinstance(reader, DBReader), "its input must come from CreateDB, not be {}", describe(reader))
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


def _example(reader: DBReader, key: bytes, value: bytes) -> list[np.ndarray]:
    try:
        return [decode_tensor(proto) for proto in TensorProtos.FromString(value).protos]
    except (DecodeError, ValueError) as error:
        raise FormatError(f"record {key!r} of {reader.source} is not a whole TensorProtos: {error}") from None
