"""Blobs of every kind to and from BlobProtos."""

from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np
from google.protobuf.message import DecodeError

from c2jax.errors import BlobError, FormatError
from c2jax.io.databases import DBReader
from c2jax.io.pytorch import ScriptModule
from c2jax.io.tensors import (
    DATA_TYPES,
    Chunk,
    decode_chunk,
    decode_tensor,
    decode_tensors,
    encode_chunks,
    encode_tensors,
    join_chunks,
)
from c2jax.ops.control.counters import Mutex
from c2jax.ops.data.datasets import TreeCursor
from c2jax.ops.data.dictionaries import Index, Map
from c2jax.proto import TensorProto
from c2jax.proto.caffe2_pb2 import BlobProto, DBReaderProto
from c2jax.values import DTYPES, Counter, Int8Tensor, Value, admit, describe

TENSOR = "Tensor"
_STRING, _INT8, _READER = "std::string", "Int8TensorCPU", "DBReader"
_MUTEX, _COUNTER = "std::unique_ptr<std::mutex>", "std::unique_ptr<Counter<int64_t>>"
_SCRIPT_MODULE = "torch::jit::Module"
_INDEX, _CURSOR = "std::unique_ptr<caffe2::IndexBase>", "std::unique_ptr<TreeCursor>"
_MAP = "(std::unordered_map<{}_t, {}_t>)"
_MAPS = {_MAP.format(keys, values) for keys in ("int32", "int64") for values in ("int32", "int64")}


def serialize_blob(name: str, value: Any) -> bytes:
    """A blob as one serialized BlobProto."""
    (proto,) = encode_blob(name, value if isinstance(value, jax.Array) else admit(name, value))
    return proto.SerializeToString()


def deserialize_blob(data: bytes) -> Value:
    """The value in a serialized BlobProto. Tensors come as NumPy."""
    try:
        return decode_blob([BlobProto.FromString(data)])
    except (DecodeError, ValueError) as error:
        raise FormatError(f"The data is not a whole serialized blob: {error}.") from None


def encode_blob(name: str, value: Value, chunk_size: int = 0, as_bfloat16: bool = False) -> Iterator[BlobProto]:
    """Only tensors come in several chunks."""
    if isinstance(value, jax.Array | np.ndarray):
        for chunk in encode_chunks(np.asarray(value), chunk_size, as_bfloat16):
            chunk.name = name
            yield BlobProto(name=name, type=TENSOR, tensor=chunk)
    else:
        yield _encode_object(name, value)


def _encode_object(name: str, value: Value) -> BlobProto:
    match value:
        case bytes():
            return BlobProto(name=name, type=_STRING, content=value)
        case ScriptModule():
            return BlobProto(name=name, type=_SCRIPT_MODULE, content=value.archive())
        case Mutex():
            return BlobProto(name=name, type=_MUTEX, content=b"")
        case Counter():
            count = TensorProto(name=name, dims=[1], data_type=TensorProto.INT64, int64_data=[int(value.value)])
            return BlobProto(name=name, type=_COUNTER, tensor=count)
        case Int8Tensor():
            data = np.asarray(value.data)
            quantized = {"dims": data.shape, "data": data.ravel().tolist(), "data_type": DATA_TYPES[data.dtype]}
            quantized |= {"scale": value.scale, "bias": value.zero_point, "precision": 8, "is_signed": False}
            return BlobProto(name=name, type=_INT8, qtensor={"name": name, **quantized})
        case Index():
            content = b"%d %d" % (value.max_elements, value.frozen)
            return BlobProto(name=name, type=_INDEX, tensor=next(encode_chunks(value.keys)), content=content)
        case Map():
            kind = _MAP.format(value.keys.dtype, value.values.dtype)
            return BlobProto(name=name, type=kind, content=encode_tensors([value.keys, value.values]))
        case TreeCursor():
            offsets = next(encode_chunks(np.array(value.offsets, np.int64))) if value.offsets else None
            content = "".join(f"{field} " for field in value.fields).encode()
            return BlobProto(name=name, type=_CURSOR, tensor=offsets, content=content)
        case DBReader():
            # Caffe2 refuses a `key` for a minidb, but it never looks at a reader's `tensor`.
            content = DBReaderProto(name=name, source=value.source, db_type=value.db_type).SerializeToString()
            place = TensorProto(string_data=[value.position], int64_data=[value.num_shards, value.shard_id])
            place.double_data.extend([] if value.seed is None else [value.seed])  # earlier readers ignore it
            return BlobProto(name=name, type=_READER, content=content, tensor=place)
    raise BlobError(f"Blob {name!r} is a {describe(value)}, which cannot be saved. Leave it out.")


class Assembly:
    """One blob, as its records arrive in any order. Damage raises a `ValueError`."""

    def __init__(self) -> None:
        self._dims: tuple[int, ...] | None = None
        self._chunks: list[Chunk] = []
        self._object: Value = None

    def add(self, proto: BlobProto) -> None:
        dims = tuple(proto.tensor.dims) if proto.type == TENSOR else None
        if self._object is not None or (self._chunks and dims != self._dims):
            raise ValueError("it is there twice")
        if dims is None:
            self._object = _decode_object(proto)
        else:
            self._dims = dims
            self._chunks.append(decode_chunk(proto.tensor))

    def value(self) -> Value:
        return self._object if self._dims is None else join_chunks(self._dims, self._chunks)


def decode_blob(protos: Iterable[BlobProto]) -> Value:
    assembly = Assembly()
    for proto in protos:
        assembly.add(proto)
    return assembly.value()


def _decode_object(proto: BlobProto) -> Value:
    if proto.type == _STRING:
        return proto.content
    if proto.type == _SCRIPT_MODULE:
        return ScriptModule(proto.content)
    if proto.type == _MUTEX:
        return Mutex()
    if proto.type == _COUNTER:
        return Counter(admit(proto.name, decode_tensor(proto.tensor).astype(np.int64).reshape(())))
    if proto.type == _INT8:
        stored = proto.qtensor
        if stored.data_type not in (TensorProto.UINT8, TensorProto.INT32) or not abs(stored.bias) < 2**31:
            raise ValueError("it is a quantized tensor of an unknown kind")
        data = join_chunks(tuple(stored.dims), [(0, np.asarray(stored.data).astype(DTYPES[stored.data_type]))])
        return Int8Tensor(admit(proto.name, data), stored.scale, int(stored.bias))
    if proto.type == _INDEX:
        max_elements, frozen = map(int, proto.content.split())
        return Index.of(decode_tensor(proto.tensor).ravel(), max_elements, bool(frozen))
    if proto.type in _MAPS:
        keys, values = decode_tensors(proto.content)
        if keys.shape != values.shape:
            raise ValueError("it is a map whose keys and values differ in number")
        return Map(keys, values)
    if proto.type == _CURSOR:
        return TreeCursor(tuple(proto.content.decode().split()), tuple(proto.tensor.int64_data))
    if proto.type == _READER:
        reader, place = DBReaderProto.FromString(proto.content), proto.tensor
        (position,), (num_shards, shard_id) = place.string_data or [reader.key.encode()], place.int64_data or (1, 0)
        seed = int(place.double_data[0]) if place.double_data else None
        return DBReader(reader.source, reader.db_type, position, num_shards, shard_id, seed)
    raise ValueError(f"c2jax cannot read blobs of type {proto.type!r}")
