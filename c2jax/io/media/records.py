"""The labels and other numbers that a record holds beside its image or video. A bad one raises `ValueError`."""

from collections.abc import Sequence, Sized
from enum import IntEnum

import numpy as np
from google.protobuf.message import DecodeError

from c2jax.io.tensors import decode_chunk
from c2jax.proto import TensorProto
from c2jax.proto.caffe2_pb2 import TensorProtos


class LabelType(IntEnum):
    SINGLE = 0
    SPARSE = 1  # the indices of the labels that apply
    DENSE = 2
    WEIGHTED_SPARSE = 3
    WEIGHTED_SINGLE = 4  # its weight is for sampling, and is no output
    EMBEDDING = 5

    @property
    def is_single(self) -> bool:
        return self in (LabelType.SINGLE, LabelType.WEIGHTED_SINGLE)

    @property
    def tensors(self) -> int:
        """How many a record holds for it."""
        return 2 if self in (LabelType.WEIGHTED_SPARSE, LabelType.WEIGHTED_SINGLE) else 1


def tensors_in(record: bytes, least: int, hint: str = "") -> Sequence[TensorProto]:
    try:
        protos = TensorProtos.FromString(record).protos
    except DecodeError:
        raise ValueError(f"it is no TensorProtos{hint}") from None
    if len(protos) < least:
        raise ValueError(
            f"it has {len(protos)} of the {least} tensors that the arguments call for{'' if protos else hint}"
        )
    return protos


def numbers(proto: TensorProto, what: str, count: int | None = None) -> np.ndarray:
    """A tensor's elements, whatever its `dims` say. Most scripts that write datasets leave those out."""
    if proto.data_type == TensorProto.STRING:
        raise ValueError(f"it has text where its {what} should be")
    stored: list[Sized] = [proto.float_data, proto.int32_data, proto.int64_data, proto.double_data]
    flat = TensorProto()
    flat.CopyFrom(proto)
    flat.segment.begin, flat.segment.end = 0, len(proto.byte_data) or max(map(len, stored))
    try:
        values = decode_chunk(flat)[1]
    except ValueError:
        kind = TensorProto.DataType.Name(proto.data_type)
        raise ValueError(f"the data_type of its {what} is {kind}, but its values are stored as another") from None
    if count not in (None, values.size):
        raise ValueError(f"it has {values.size} numbers for its {what}, not {count}")
    return values


def label(protos: Sequence[TensorProto], kind: LabelType, classes: int) -> np.ndarray:
    """One number, or one for each class, from the tensors that follow an image or a video."""
    if kind.is_single:
        return numbers(protos[0], "label", 1).reshape(())
    if kind in (LabelType.DENSE, LabelType.EMBEDDING):
        return numbers(protos[0], "label", classes)
    indices = numbers(protos[0], "label")
    if (outside := indices[~((indices >= 0) & (indices < classes))]).size:
        raise ValueError(f"its label {outside[0]} is not among the {classes} classes")
    weights = numbers(protos[1], "weights", indices.size) if kind.tensors == 2 else np.ones_like(indices)
    dense = np.zeros(classes, weights.dtype)
    dense[indices.astype(np.intp)] = weights
    return dense
