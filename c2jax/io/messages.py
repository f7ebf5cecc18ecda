"""Single protocol buffers to and from arrays, dicts and files, under the names of `caffe2.python.utils`."""

from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import text_format
from google.protobuf.message import DecodeError

from c2jax.io.atomic import replacing
from c2jax.io.tensors import decode_tensor, encode_chunks
from c2jax.ir.signature import argument_value
from c2jax.proto import Argument, OperatorDef, TensorProto


def ArgsToDict(args: Iterable[Argument]) -> dict[str, Any]:
    values = {argument.name: argument_value(argument) for argument in args}
    return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}


def OpAlmostEqual(op_a: OperatorDef, op_b: OperatorDef, ignore_fields: Any = None) -> bool:
    """Whether two operators are equal but for the fields named."""
    a, b = deepcopy(op_a), deepcopy(op_b)
    for field in [ignore_fields] if isinstance(ignore_fields, str) else ignore_fields or ():
        a.ClearField(field)
        b.ClearField(field)
    return a == b


def NumpyArrayToCaffe2Tensor(arr: np.ndarray, name: str | None = None) -> TensorProto:
    (tensor,) = encode_chunks(np.asarray(arr))
    tensor.ClearField("segment")
    tensor.ClearField("device_detail")
    if name:
        tensor.name = name
    return tensor


def Caffe2TensorToNumpyArray(tensor: TensorProto) -> np.ndarray:
    return decode_tensor(tensor)


def CaffeBlobToNumpyArray(blob: Any) -> np.ndarray:
    """The data of the first Caffe's BlobProto, whose old files have four fields for a shape."""
    shape = (blob.num, blob.channels, blob.height, blob.width) if blob.num else tuple(blob.shape.dim)
    return np.asarray(blob.data, np.float32).reshape(shape)


def TryReadProtoWithClass(cls: Any, s: str | bytes) -> Any:
    """A message from its text or binary form."""
    try:
        return text_format.Parse(s, cls())
    except (text_format.ParseError, UnicodeDecodeError):
        return cls.FromString(s.encode() if isinstance(s, str) else s)


def GetContentFromProto(obj: Any, function_map: Mapping[type, Callable[[Any], Any]]) -> Any:
    return function_map[type(obj)](obj) if type(obj) in function_map else None


def GetContentFromProtoString(s: str | bytes, function_map: Mapping[type, Callable[[Any], Any]]) -> Any:
    for cls, function in function_map.items():
        try:
            message = TryReadProtoWithClass(cls, s)
        except DecodeError:
            continue
        return function(message)
    raise DecodeError(f"The data is none of {[cls.__name__ for cls in function_map]}.")


def ConvertProtoToBinary(proto_class: Any, filename: str, out_filename: str) -> None:
    message = TryReadProtoWithClass(proto_class, Path(filename).read_bytes())
    with replacing(Path(out_filename)) as file:
        file.write(message.SerializeToString())
