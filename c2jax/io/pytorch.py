"""PyTorch tensors and TorchScript modules as blobs. This module alone imports torch, and only when it is used."""

import io
import sys
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from c2jax.errors import BlobError, Error, FormatError
from c2jax.ops.checks import require
from c2jax.ops.registry import operator
from c2jax.values import HostObject, describe, is_strings, outermost


def _torch() -> ModuleType:
    try:
        import torch
    except ImportError as error:
        raise Error("This needs PyTorch. Install it with: pip install 'c2jax[torch]'") from error
    return torch


def is_tensor(value: Any) -> bool:
    """A program that has not imported torch holds none of its objects."""
    return "torch" in sys.modules and isinstance(value, _torch().Tensor)


def is_script_module(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, _torch().jit.ScriptModule)


def can_take(array: Array) -> bool:
    """Whether an array lies on a GPU that torch can use too."""
    return [device.platform for device in array.devices()] == ["gpu"] and _torch().cuda.is_available()


@dataclass(frozen=True, eq=False)
class SharedTensor:
    """A torch tensor that stands for a blob, so that each shows the other's changes."""

    tensor: Any

    @classmethod
    def of(cls, name: str, array: Any) -> "SharedTensor":
        if not isinstance(array, np.ndarray | Array) or is_strings(array):
            raise BlobError(f"Blob {name!r} is {describe(array)}, which no torch tensor can hold. Use FetchBlob.")
        return cls(_to_torch(array))

    def read(self) -> np.ndarray | Array:
        return _to_jax(self.tensor) if self.tensor.is_cuda else _to_numpy(self.tensor)

    def write(self, value: Array) -> bool:
        new, old = _to_torch(value).to(self.tensor.device), self.tensor.data
        if new.dtype != old.dtype:
            return False
        in_place = new.numel() == old.numel() and old.is_contiguous()
        self.tensor.data = old.view(new.shape).copy_(new) if in_place else new
        return True


def _to_torch(array: np.ndarray | Array) -> Any:
    """A copy. DLPack spares one on a GPU the way through the host."""
    on_gpu = isinstance(array, Array) and can_take(array)
    return _torch().from_dlpack(array).clone() if on_gpu else _torch().tensor(np.asarray(array))


def _to_jax(tensor: Any) -> Array:
    """A copy on the tensor's own device, in memory that is not torch's."""
    dense = tensor.detach().clone(memory_format=_torch().contiguous_format)
    with outermost():
        return jnp.copy(jnp.from_dlpack(dense)).block_until_ready()


def _to_numpy(tensor: Any) -> np.ndarray:
    """A copy, because torch refuses to resize a tensor once NumPy has seen its memory."""
    try:
        return tensor.detach().to("cpu", copy=True).numpy()
    except TypeError as error:
        raise BlobError(
            f"A {tensor.layout} tensor of {tensor.dtype} cannot be a blob. Make it dense float32."
        ) from error


@dataclass(frozen=True, eq=False)
class ScriptModule(HostObject):
    """A TorchScript module, or its archive. Opening an archive can run its code, so that waits for the first use."""

    source: Any

    @cached_property
    def module(self) -> Any:
        if not isinstance(self.source, bytes):
            return self.source
        torch = _torch()
        try:
            return torch.jit.load(io.BytesIO(self.source), map_location="cpu")
        except (RuntimeError, ValueError) as error:
            raise FormatError(f"The data is not an archive that torch.jit.save wrote: {error}") from error

    def archive(self) -> bytes:
        if isinstance(self.source, bytes):
            return self.source
        _torch().jit.save(self.source, buffer := io.BytesIO())
        return buffer.getvalue()


@operator("ScriptModuleLoad", host=True, unsafe=True, differentiable=False)
def script_module_load(*, serialized_binary: bytes) -> ScriptModule:
    """A TorchScript module, from the bytes that `torch.jit.save` wrote."""
    return ScriptModule(ScriptModule(serialized_binary).module)


@operator("ScriptModule", host=True, unsafe=True, differentiable=False)
def script_module(
    module: ScriptModule, *inputs: Array, method: str = "forward", pass_inputs_as_tensor_list: bool = False
) -> tuple[np.ndarray, ...]:
    """Call a method of a TorchScript module, on the host."""
    require(isinstance(module, ScriptModule), "its first input must be a TorchScript module, not {}", describe(module))
    require(hasattr(module.module, method), "the module has no method {!r}", method)
    torch = _torch()
    tensors = [torch.tensor(x) for x in inputs]
    with torch.no_grad():
        result = getattr(module.module, method)(*([tensors] if pass_inputs_as_tensor_list else tensors))
    results = result if isinstance(result, tuple | list) else [result]
    require(all(map(is_tensor, results)), "the method {!r} must return a tensor, or a tuple or list of them", method)
    return tuple(map(_to_numpy, results))
