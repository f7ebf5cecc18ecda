"""`caffe2.python.onnx.error`."""

from c2jax.build.onnx.writer import UnsupportedError as Unsupported
from c2jax.errors import Error as BaseException

__all__ = ["BaseException", "Unsupported"]
