"""Caffe2, rebuilt on JAX: run, train and differentiate Caffe2 nets."""

import typing as _typing
from importlib import import_module as _import_module

from c2jax.collector import importing as _importing

with _importing():
    from c2jax import control as _control  # noqa: F401  (it fills the table of operators)
    from c2jax import ops
    from c2jax.autodiff.gradients import gradients
    from c2jax.errors import BlobError, DeviceError, Error, FormatError, OperatorError
    from c2jax.io.checkpoints import load_blobs, save_blobs
    from c2jax.io.nets import load_net
    from c2jax.model import Model, load_model
    from c2jax.runtime.custom import operator
    from c2jax.runtime.debugging import debug
    from c2jax.runtime.function import as_function, as_step
    from c2jax.runtime.run import plan, run
    from c2jax.workspace import Workspace

if _typing.TYPE_CHECKING:
    from c2jax.autodiff.check import check_gradients
    from c2jax.export.comparing import compare
    from c2jax.export.onnx import export_onnx
    from c2jax.io.compile_cache import use_compile_cache
    from c2jax.training import train

# Running a model needs none of these, so each is imported on first use.
_LATER = {
    "check_gradients": "autodiff.check",
    "compare": "export.comparing",
    "export_onnx": "export.onnx",
    "train": "training",
    "use_compile_cache": "io.compile_cache",
}

__all__ = [
    "BlobError",
    "DeviceError",
    "Error",
    "FormatError",
    "Model",
    "OperatorError",
    "Workspace",
    "as_function",
    "as_step",
    "check_gradients",
    "compare",
    "debug",
    "export_onnx",
    "gradients",
    "load_blobs",
    "load_model",
    "load_net",
    "operator",
    "ops",
    "plan",
    "run",
    "save_blobs",
    "train",
    "use_compile_cache",
]


def __getattr__(name: str) -> _typing.Any:
    if name in _LATER:
        return getattr(_import_module(f"c2jax.{_LATER[name]}"), name)
    if name in ("compat", "export", "training"):
        return _import_module(f"c2jax.{name}")
    raise AttributeError(f"module 'c2jax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_LATER})
