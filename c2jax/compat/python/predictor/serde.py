"""`caffe2.python.predictor.serde`."""

from typing import TypeVar

from google.protobuf.message import Message

M = TypeVar("M", bound=Message)


def serialize_protobuf_struct(protobuf_struct: Message) -> bytes:
    return protobuf_struct.SerializeToString()


def deserialize_protobuf_struct(serialized_protobuf: bytes, struct_type: type[M]) -> M:
    return struct_type.FromString(serialized_protobuf)
