"""`caffe2.python.utils`."""

import functools
import pdb
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np

from c2jax.build.core.arguments import MakeArgument
from c2jax.build.core.iteration import ITERATION_MUTEX_NAME, OPTIMIZER_ITERATION_NAME, BuildUniqueMutexIter
from c2jax.compat import current
from c2jax.io.messages import (
    ArgsToDict,
    Caffe2TensorToNumpyArray,
    CaffeBlobToNumpyArray,
    ConvertProtoToBinary,
    GetContentFromProto,
    GetContentFromProtoString,
    NumpyArrayToCaffe2Tensor,
    OpAlmostEqual,
    TryReadProtoWithClass,
)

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
    "GetGPUMemoryUsageStats",
    "MakeArgument",
    "NumpyArrayToCaffe2Tensor",
    "OpAlmostEqual",
    "ResetBlobs",
    "TryReadProtoWithClass",
    "debug",
    "raiseIfNotEqual",
]


def NHWC2NCHW(tensor: np.ndarray) -> np.ndarray:
    return np.moveaxis(tensor, -1, 1)


def NCHW2NHWC(tensor: np.ndarray) -> np.ndarray:
    return np.moveaxis(tensor, 1, -1)


def ResetBlobs(blobs: Iterable[Any]) -> None:
    """Free the blobs' memory. They stay in the workspace and hold nothing."""
    for blob in blobs:
        current.store().clear(str(blob))


def GetGPUMemoryUsageStats() -> dict[str, Any]:
    """The bytes that JAX has in use on each device, now and at most. It keeps no count for a CPU, which shows 0."""
    stats = [device.memory_stats() or {} for device in jax.local_devices()]
    now, peak = (np.array([each.get(key, 0) for each in stats]) for key in ("bytes_in_use", "peak_bytes_in_use"))
    return {"total_by_gpu": now, "max_by_gpu": peak, "total": now.sum(), "max_total": peak.sum()}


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
