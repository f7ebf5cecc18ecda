"""`caffe2.python.cnn`."""

from c2jax.build.cnn import CNNModelHelper
from c2jax.build.model_helper import ModelHelper
from c2jax.compat.python import brew, workspace
from c2jax.proto import caffe2_pb2

__all__ = ["CNNModelHelper", "ModelHelper", "brew", "caffe2_pb2", "workspace"]
