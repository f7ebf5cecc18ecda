"""Caffe2, rebuilt on JAX: run, train and differentiate Caffe2 nets."""

from importlib import import_module as _import_module
from types import ModuleType as _ModuleType

from c2jax import control as _control  # noqa: F401  (it fills the table of operators)
from c2jax import ops
from c2jax.autodiff.check import check_gradients
from c2jax.autodiff.gradients import gradients
from c2jax.errors import BlobError, DeviceError, Error, FormatError, OperatorError
from c2jax.export.comparing import compare
from c2jax.export.onnx import export_onnx
from c2jax.io.checkpoints import load_blobs, save_blobs
from c2jax.io.compile_cache import use_compile_cache
from c2jax.io.nets import load_net
from c2jax.model import Model, load_model
from c2jax.runtime.custom import operator
from c2jax.runtime.function import as_function
from c2jax.runtime.run import plan, run
from c2jax.training import train
from c2jax.workspace import Workspace

__all__ = [
    "BlobError",
    "DeviceError",
    "Error",
    "FormatError",
    "Model",
    "OperatorError",
    "Workspace",
    "as_function",
    "check_gradients",
    "compare",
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


def __getattr__(name: str) -> _ModuleType:
    """`c2jax.compat` is imported on first use."""
    if name == "compat":
        return _import_module("c2jax.compat")
    raise AttributeError(f"module 'c2jax' has no attribute {name!r}")
