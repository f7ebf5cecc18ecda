"""NumPy arrays to and from TensorProtos. A proto that contradicts itself raises a `ValueError`."""

import math
from collections.abc import Iterable, Iterator, Sequence

import jax.numpy as jnp
import numpy as np

from c2jax.proto import TensorProto
from c2jax.proto.caffe2_pb2 import TensorProtos
from c2jax.values import DTYPES

Chunk = tuple[int, np.ndarray]
"""Where a run of a tensor's flattened elements begins, and those elements."""

DATA_TYPES = {dtype: code for code, dtype in DTYPES.items() if code != TensorProto.BYTE}
_FIELDS = {"float32": "float_data", "float64": "double_data", "int64": "int64_data", "object": "string_data"}


def encode_chunks(array: np.ndarray, chunk_size: int = 0, as_bfloat16: bool = False) -> Iterator[TensorProto]:
    """An array in pieces of `chunk_size` elements, or whole if that is 0. An empty array has one piece too."""
    if array.dtype == jnp.bfloat16:
        array, as_bfloat16 = array.astype(np.float32), True
    flat, step = array.reshape(-1), chunk_size or array.size or 1
    for begin in range(0, flat.size or 1, step):
        values = flat[begin : begin + step]
        proto = TensorProto(dims=array.shape, data_type=DATA_TYPES[array.dtype])  # type: ignore[arg-type]
        proto.segment.begin, proto.segment.end = begin, begin + values.size
        proto.device_detail.device_type = 0
        _fill(proto, values, as_bfloat16)
        yield proto


def _fill(proto: TensorProto, values: np.ndarray, as_bfloat16: bool) -> None:
    field = _FIELDS.get(values.dtype.name, "int32_data")
    if as_bfloat16 and values.dtype == np.float32:
        rounded = (values.view(np.uint32) + np.uint32(0x8000)) >> 16  # Caffe2 rounds a tie away from zero
        proto.data_format = TensorProto.FMT_BFLOAT16
        proto.raw_data = np.where(np.isnan(values), 0x7FC0, rounded).astype("<u2").tobytes()
    elif field in ("float_data", "double_data"):
        # Packed floats are a bytes field under another tag. `extend` would take 0.2 s for each million.
        packed = TensorProto(raw_data=values.astype(values.dtype.newbyteorder("<")).tobytes()).SerializeToString()
        proto.MergeFromString(bytes([proto.DESCRIPTOR.fields_by_name[field].number << 3 | 2]) + packed[1:])
    else:
        stored = values.view(np.uint16) if values.dtype == np.float16 else values
        getattr(proto, field).extend((stored.astype(np.int32) if field == "int32_data" else stored).tolist())


def decode_chunk(proto: TensorProto) -> Chunk:
    if proto.data_type not in DTYPES:
        raise ValueError(f"it has the data type {TensorProto.DataType.Name(proto.data_type)}")
    values = _values(proto, DTYPES[proto.data_type])
    begin, end = (proto.segment.begin, proto.segment.end) if proto.HasField("segment") else (0, _size(proto.dims))
    if values.size != end - begin:
        raise ValueError(f"it holds {values.size} values where it should have {end - begin}")
    return begin, values


def _size(dims: Sequence[int]) -> int:
    if len(dims) > 64:  # NumPy's limit. The product of very many would take hours
        raise ValueError(f"it has {len(dims):,} axes")
    return math.prod(dims)


def _values(proto: TensorProto, dtype: np.dtype) -> np.ndarray:
    if proto.data_format == TensorProto.FMT_BFLOAT16 and dtype == np.float32:
        return (np.frombuffer(proto.raw_data, "<u2").astype(np.uint32) << 16).view(np.float32)
    if proto.data_format:
        raise ValueError(f"it has the unknown data format {proto.data_format}")
    if proto.data_type == TensorProto.STRING:
        return np.array(list(proto.string_data), object)
    if proto.byte_data:
        stored = np.uint8 if dtype.kind == "b" else dtype.newbyteorder("<")
        return np.frombuffer(proto.byte_data, stored).astype(dtype)
    values = np.asarray(getattr(proto, _FIELDS.get(dtype.name, "int32_data")))
    return values.astype(np.uint16).view(dtype) if dtype == np.float16 else values.astype(dtype)


def join_chunks(dims: Sequence[int], chunks: Iterable[Chunk]) -> np.ndarray:
    """Memory is taken only for the values that are there, whatever `dims` claims."""
    ordered, size, end = sorted(chunks, key=lambda chunk: chunk[0]), _size(dims), 0
    for begin, values in ordered:
        if begin != end:
            raise ValueError(f"its elements from {min(begin, end)} are {'missing' if begin > end else 'there twice'}")
        end += values.size
    if end != size or any(dim < 0 for dim in dims):
        raise ValueError(f"it has {end} elements, but its shape is {list(dims)}")
    if len({values.dtype for _, values in ordered}) > 1:
        raise ValueError("its chunks differ in type")
    return np.concatenate([values for _, values in ordered]).reshape(dims)


def decode_tensor(proto: TensorProto) -> np.ndarray:
    return join_chunks(tuple(proto.dims), [decode_chunk(proto)])


def encode_tensors(arrays: Iterable[np.ndarray]) -> bytes:
    """Several arrays as one serialized TensorProtos."""
    return TensorProtos(protos=[next(encode_chunks(array)) for array in arrays]).SerializeToString()


def decode_tensors(data: bytes) -> list[np.ndarray]:
    return [decode_tensor(proto) for proto in TensorProtos.FromString(data).protos]
