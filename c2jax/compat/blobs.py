"""Feeding and fetching, and the handles through which scripts reach one blob."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from c2jax.build.scopes import CurrentDeviceScope
from c2jax.compat import devices
from c2jax.compat.protos import message
from c2jax.compat.store import Store, copied
from c2jax.devices import move
from c2jax.errors import BlobError
from c2jax.io import pytorch
from c2jax.io.blobs import deserialize_blob, serialize_blob
from c2jax.proto import DeviceOption
from c2jax.runtime.waiting import COPYING
from c2jax.values import DTYPES, DeviceObject, HostObject, Int8Tensor, admit, describe, is_strings


@dataclass(eq=False)
class _ArrayView:
    array: np.ndarray

    def read(self) -> np.ndarray:
        return self.array

    def write(self, value: jax.Array) -> bool:
        if fits := (value.size, value.dtype) == (self.array.size, self.array.dtype):
            self.array = self.array.reshape(value.shape)
            self.array[...] = value
        return fits


def feed(store: Store, name: str, value: Any, device_option: Any = None) -> None:
    if pytorch.is_tensor(value):
        view = pytorch.SharedTensor(value)
        store.put(name, admit(name, view.read()), view)
    elif pytorch.is_script_module(value):
        store.put(name, pytorch.ScriptModule(value))
    else:
        option = CurrentDeviceScope() if device_option is None else message(DeviceOption, device_option)
        with COPYING:
            copy = admit(name, value)
            if option and (gpu := devices.gpu_for([option])):
                copy = move(copy, gpu)
        store.put(name, copy, is_new=True)


def fetch(store: Store, name: str) -> Any:
    with store.lock:
        if (value := store.peek(name)) is None:  # scripts fetch every blob and skip those that come as bytes
            return f"{name}, a blob that holds nothing yet (uninitialized).".encode()
        if isinstance(value, pytorch.ScriptModule):
            return value.module
        if isinstance(value, DeviceObject | HostObject) and not isinstance(value, Int8Tensor):  # and pickle the rest
            return f"{name}, a blob that holds no tensor ({describe(value)}).".encode()
        return copied(value)


def fetch_int8(store: Store, name: str) -> Int8Tensor:
    value = store.fetch(name)
    if not isinstance(value, Int8Tensor):
        raise BlobError(f"Blob {name!r} is {describe(value)}, not a quantized tensor. Use FetchBlob.")
    return value


def fetch_torch(store: Store, name: str) -> Any:
    with store.lock:
        view = store.view(name)
        if not isinstance(view, pytorch.SharedTensor):
            held = store.peek(name)
            # JAX's default device may be a GPU. Only a blob that was put there on purpose becomes a CUDA tensor.
            on_gpu = isinstance(held, jax.Array) and held.committed and pytorch.can_take(held)
            array = held if on_gpu else store.fetch(name)
            view = pytorch.SharedTensor.of(name, array)
            store.put(name, admit(name, array), view)
        return view.tensor


def size_in_bytes(store: Store, name: str) -> int:
    with store.lock:
        value: Any = store.peek(name)
        if is_strings(value):
            return value.nbytes + sum(map(len, value.flat))
        return sum(len(x) if isinstance(x, bytes) else getattr(x, "nbytes", 0) for x in jax.tree.leaves(value))


@dataclass(frozen=True)
class Blob:
    """A name in a workspace."""

    _store: Store
    _name: str

    def feed(self, arg: Any, device_option: Any = None) -> bool:
        feed(self._store, self._name, arg, device_option)
        return True

    def fetch(self) -> Any:
        return fetch(self._store, self._name)

    def is_tensor(self) -> bool:
        return isinstance(self._store.peek(self._name), jax.Array | np.ndarray)

    def tensor(self) -> "TensorCPU":
        """The blob's tensor. A blob that holds nothing gets an empty one."""
        if self._store.peek(self._name) is None:
            self.feed(np.zeros(0, np.float32))
        return self.as_tensor()

    def as_tensor(self) -> "TensorCPU":
        if not self.is_tensor():
            raise BlobError(f"Blob {self._name!r} holds {describe(self._store.peek(self._name))}, not a tensor.")
        return TensorCPU(self._store, self._name)

    def to_torch(self) -> Any:
        return fetch_torch(self._store, self._name)

    def serialize(self, name: str) -> bytes:
        return serialize_blob(str(name), self._store.fetch(self._name))

    def deserialize(self, serialized: bytes) -> None:
        self.feed(deserialize_blob(serialized))


@dataclass(frozen=True)
class TensorCPU:
    """A blob's tensor, for changing it in place."""

    _store: Store
    _name: str

    @property
    def data(self) -> np.ndarray:
        """The blob as a writable array. It stays the blob until that is fed, or changes its size or dtype."""
        with self._store.lock:
            if not isinstance(self._store.view(self._name), _ArrayView):
                array = self.fetch()
                self._store.put(self._name, admit(self._name, array), _ArrayView(array))
            return np.asarray(self._store.peek(self._name))

    @property
    def shape(self) -> list[int]:
        return list(getattr(self._store.peek(self._name), "shape", ()))

    def feed(self, arg: np.ndarray) -> None:
        feed(self._store, self._name, arg)

    def fetch(self) -> np.ndarray:
        return self._store.fetch(self._name)

    def to_torch(self) -> Any:
        return fetch_torch(self._store, self._name)

    def init(self, dims: Sequence[int], data_type: int) -> None:
        """Make it zeros of this shape and `core.DataType`."""
        if DTYPES.get(data_type, np.dtype(object)).kind == "O":
            raise BlobError(f"init makes tensors of numbers, and data type {data_type} is none. Use feed instead.")
        self.feed(np.zeros(dims, DTYPES[data_type]))

    def reshape(self, dims: Sequence[int]) -> None:
        self.feed(self.fetch().reshape(dims))
