"""`caffe2.python.cnn`."""

from c2jax.build.cnn import CNNModelHelper

__all__ = ["CNNModelHelper"]
