"""`caffe2.python.functional`."""

from c2jax.build.functional import Functional

__all__ = ["Functional"]
