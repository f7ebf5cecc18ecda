"""`caffe2.python.utils`."""

import functools
import pdb
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import text_format
from google.protobuf.message import DecodeError

from c2jax.build.arguments import MakeArgument
from c2jax.build.iteration import ITERATION_MUTEX_NAME, OPTIMIZER_ITERATION_NAME, BuildUniqueMutexIter
from c2jax.compat import current
from c2jax.io.tensors import decode_tensor, encode_chunks
from c2jax.ops.signature import argument_value
from c2jax.proto import Argument, OperatorDef, TensorProto

__all__ = [
    "ITERATION_MUTEX_NAME",
    "NCHW2NHWC",
    "NHWC2NCHW",
    "OPTIMIZER_ITERATION_NAME",
    "ArgsToDict",
    "BuildUniqueMutexIter",
    "Caffe2TensorToNumpyArray",
    "CaffeBlobToNumpyArray",
    "ConvertProtoToBinary",
    "DebugMode",
    "EnumClassKeyVals",
    "GetContentFromProto",
    "GetContentFromProtoString",
    "MakeArgument",
    "NumpyArrayToCaffe2Tensor",
    "OpAlmostEqual",
    "ResetBlobs",
    "TryReadProtoWithClass",
    "debug",
    "raiseIfNotEqual",
]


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


def NHWC2NCHW(tensor: np.ndarray) -> np.ndarray:
    return np.moveaxis(tensor, -1, 1)


def NCHW2NHWC(tensor: np.ndarray) -> np.ndarray:
    return np.moveaxis(tensor, 1, -1)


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
    Path(out_filename).write_bytes(message.SerializeToString())


def ResetBlobs(blobs: Iterable[Any]) -> None:
    """Free the blobs' memory. They stay in the workspace and hold nothing."""
    for blob in blobs:
        current.store().clear(str(blob))


def EnumClassKeyVals(cls: type) -> dict[str, str]:
    """The upper-case attributes of a class that are strings."""
    return {key: value for key in dir(cls) if key.isupper() and isinstance(value := getattr(cls, key), str)}


def raiseIfNotEqual(a: Any, b: Any, msg: str) -> None:
    if a != b:
        raise ValueError(f"{msg}. {a} != {b}")


class DebugMode:
    @classmethod
    def run(cls, func: Callable[[], Any]) -> Any:
        """Call `func`, and open the debugger if it raises."""
        try:
            return func()
        except Exception:
            pdb.post_mortem()
            raise


def debug(f: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(f)
    def debugged(*args: Any, **kwargs: Any) -> Any:
        return DebugMode.run(functools.partial(f, *args, **kwargs))

    return debugged
