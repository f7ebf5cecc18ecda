"""`caffe2.python.functional`."""

from c2jax.build.core.functional import Functional

__all__ = ["Functional"]
