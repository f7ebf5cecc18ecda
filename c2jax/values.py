"""What a blob can hold, and how values cross between a caller and c2jax.

A blob is a JAX array of one of Caffe2's dtypes, an object array of `bytes` (Caffe2's string tensor),
plain `bytes`, or one of the immutable objects that some operators keep their state in.

`admit` makes a blob of a caller's value, `adopt` makes one of an operator's result, and `release` hands one back.
"""

import math
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax._src.interpreters import pxla
from jax._src.sharding_impls import make_single_device_sharding
from jax.core import Tracer
from jax.sharding import Mesh, NamedSharding
from jaxlib.xla_client import batched_device_put

from c2jax.errors import BlobError
from c2jax.forks import require_own_threads
from c2jax.proto import TensorProto

Value: TypeAlias = Any

DTYPES: dict[int, np.dtype] = {
    TensorProto.FLOAT: np.dtype("float32"),
    TensorProto.INT32: np.dtype("int32"),
    TensorProto.BYTE: np.dtype("uint8"),
    TensorProto.STRING: np.dtype(object),
    TensorProto.BOOL: np.dtype(bool),
    TensorProto.UINT8: np.dtype("uint8"),
    TensorProto.INT8: np.dtype("int8"),
    TensorProto.UINT16: np.dtype("uint16"),
    TensorProto.INT16: np.dtype("int16"),
    TensorProto.INT64: np.dtype("int64"),
    TensorProto.FLOAT16: np.dtype("float16"),
    TensorProto.DOUBLE: np.dtype("float64"),
}
_HELD = {*DTYPES.values(), np.dtype(jnp.bfloat16)}
_NUMBERS = _HELD - {np.dtype(object)}
_WIDE = {np.dtype("int64"), np.dtype("float64")}
_LINE = 64  # bytes


class DeviceObject:
    """Base of immutable blobs that are pytrees of arrays, and so may pass through compiled code."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Int8Tensor(DeviceObject):
    """A quantized tensor, which stands for `scale * (data - zero_point)`. `data` is uint8, or int32 for a bias."""

    data: Any
    scale: float = field(default=1.0, metadata={"static": True})
    zero_point: int = field(default=0, metadata={"static": True})

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    def __iter__(self) -> Iterator[Any]:
        """Caffe2's `FetchInt8Blob` gives a named tuple, which scripts unpack."""
        return iter((self.data, self.scale, self.zero_point))


class HostObject:
    """Base of immutable blobs that only host operators understand."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Counter(DeviceObject):
    """What CreateCounter makes."""

    value: Value  # an int64 scalar


def is_strings(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == object


def on_host(value: Value) -> bool:
    """Whether XLA has no way to hold this value."""
    return isinstance(value, (bytes, HostObject)) or is_strings(value)


def is_float(value: Value) -> bool:
    return hasattr(value, "dtype") and jnp.issubdtype(value.dtype, jnp.floating)


def is_wide(value: Value) -> bool:
    """Whether it is a tensor of 64-bit numbers, which JAX's 32-bit mode would narrow."""
    return hasattr(value, "dtype") and value.dtype in _WIDE


def is_traced(tree: Any) -> bool:
    return any(issubclass(kind, Tracer) for kind in set(map(type, jax.tree.leaves(tree))))


def is_staging() -> bool:
    """Whether a caller's `jit` or `scan` is tracing this code. Under a bare `grad`, values are still at hand."""
    return isinstance(jax.lax.iota(np.int32, 1), Tracer)


def is_at_hand(value: Value) -> bool:
    """Whether this process holds all of a value."""
    return getattr(value, "is_fully_addressable", True) or value.is_fully_replicated


def describe(value: Value) -> str:
    """A value's type as messages show it: `float32[1,3,224,224]`."""
    if isinstance(value, Int8Tensor):
        return f"quantized {describe(value.data)}"
    if not hasattr(value, "dtype"):
        return type(value).__name__
    return f"{'string' if is_strings(value) else value.dtype}[{','.join(map(str, value.shape))}]"


def type_key(value: Value) -> Hashable:
    """Equal for values that JAX traces alike. Of a quantized tensor, that includes the scale."""
    if (dtype := getattr(value, "dtype", None)) is not None:
        return value.shape, dtype
    leaves, structure = jax.tree.flatten(value)
    return structure, *((np.shape(x), getattr(x, "dtype", type(x))) for x in leaves)


@contextmanager
def outermost() -> Iterator[None]:
    """The setting for c2jax's own calls into JAX: 64-bit types are kept, and no caller's trace or mesh is open."""
    require_own_threads()
    mesh = jax.sharding.get_abstract_mesh()
    meshless = mesh.empty or mesh.manual_axes  # inside `shard_map` and `pmap`, JAX lets nobody change it
    with jax.enable_x64(True), jax.core.eval_context(), nullcontext() if meshless else jax.set_mesh(None):
        yield


def admit(name: str, value: Any) -> Value:
    """A caller's value as a blob, sharing no memory that the caller could change or free."""
    if type(value) is np.ndarray and value.dtype in _NUMBERS and value.flags.c_contiguous:
        return from_numpy(value, copy=True)
    if isinstance(value, Int8Tensor):
        return Int8Tensor(admit(name, value.data), float(value.scale), int(value.zero_point))
    if isinstance(value, Tracer | bytes | DeviceObject | HostObject):
        return value
    if isinstance(value, str):
        return value.encode()
    if not isinstance(value, jax.Array):
        value = _as_native_numpy(name, value)
    if value.dtype not in _HELD:
        raise BlobError(f"Blob {name!r} has dtype {value.dtype}, which Caffe2 lacks. Cast it with astype().")
    if is_strings(value):
        return value
    if isinstance(value, np.ndarray):
        return from_numpy(value, copy=True)
    with outermost():
        return jax.device_put(value, may_alias=False)


def from_numpy(array: np.ndarray, copy: bool = False, weak_type: bool = False) -> jax.Array:
    """`jax.device_put`, less the 80 us that it spends on its arguments. A recommender feeds 50 blobs a step."""
    require_own_threads()
    device = pxla.get_default_device()
    aval = _aval(array.shape, array.dtype, weak_type)
    return batched_device_put(aval, _sharding(device), [array], [device], False, force_copy=copy, enable_x64=True)


_sharding = lru_cache(64)(make_single_device_sharding)


@lru_cache(1024)
def _aval(shape: tuple[int, ...], dtype: np.dtype, weak_type: bool) -> jax.core.ShapedArray:
    return jax.core.ShapedArray(shape, dtype, weak_type)


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """`np.empty`, at the start of a cache line. JAX takes such an array without a copy."""
    memory = np.empty(math.prod(shape) * dtype.itemsize + _LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _LINE)


def as_numpy(name: str, value: Any) -> np.ndarray:
    """Python floats become float32. An array is not copied, so a memory map stays on disk."""
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise BlobError(f"Blob {name!r} is not a rectangular array: {error}") from error
    return array.astype(np.float32) if array.dtype == np.float64 and not hasattr(value, "dtype") else array


def _as_native_numpy(name: str, value: Any) -> np.ndarray:
    array = as_numpy(name, value)
    if array.dtype.kind in "OSUT":
        items = np.asarray(value, object).ravel().tolist()
        if not all(isinstance(item, str | bytes) for item in items):
            raise BlobError(f"Blob {name!r} is a {type(value).__name__}, not an array of numbers or strings.")
        encoded = [item.encode() if isinstance(item, str) else item for item in items]
        return np.array(encoded, object).reshape(array.shape)
    return np.asarray(array, array.dtype if array.dtype.isnative else array.dtype.newbyteorder("="), order="C")


def is_repeated(value: Value) -> bool:
    """Whether it is a NumPy view of one element, many times over."""
    return isinstance(value, np.ndarray) and value.size > 1 and not any(value.strides)


def as_broadcast(value: Value) -> Value:
    """A repeated element as an XLA broadcast. JAX would store all of it as a constant."""
    return jnp.full(value.shape, value.flat[0]) if is_repeated(value) and not is_strings(value) else value


def adopt(value: Value) -> Value:
    """An operator's result as a blob. Unlike a caller's value, it needs no copy."""
    if isinstance(value, jax.Array):
        return value
    if isinstance(value, Int8Tensor):
        return replace(value, data=adopt(value.data))
    if isinstance(value, np.ndarray | np.generic) and not is_strings(value):
        return from_numpy(np.asarray(value))
    return value


def release(value: Value) -> Value:
    """A blob as a caller gets it. In 32-bit mode JAX would truncate a 64-bit array, so that goes as NumPy."""
    if isinstance(value, Tracer) or not isinstance(value, jax.Array):
        return value.copy() if is_strings(value) else value
    if is_wide(value) and not jax.config.jax_enable_x64 and is_at_hand(value):
        return np.array(value)
    return _on_ambient_mesh(value)


def _on_ambient_mesh(value: jax.Array) -> jax.Array:
    """c2jax makes a mesh's axes automatic, and under `jax.set_mesh` JAX refuses an array whose axes are not its own."""
    ambient = jax.sharding.get_abstract_mesh()
    if not ambient.explicit_axes or not isinstance(sharding := value.sharding, NamedSharding):
        return value
    if not isinstance(sharding.mesh, Mesh) or sharding.mesh.shape_tuple != ambient.shape_tuple:
        return value
    mesh = Mesh(sharding.mesh.devices, ambient.axis_names, axis_types=ambient.axis_types)
    with outermost():
        return jax.device_put(value, NamedSharding(mesh, sharding.spec))
