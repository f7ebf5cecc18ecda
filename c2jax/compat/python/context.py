"""`caffe2.python.context`."""

from c2jax.build.context import DefaultManaged, Managed

__all__ = ["DefaultManaged", "Managed"]
