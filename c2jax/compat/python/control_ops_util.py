"""`caffe2.python.control_ops_util`."""

from c2jax.build.execution.branches import add_if_op, add_while_op, get_external_blob_names

__all__ = ["add_if_op", "add_while_op", "get_external_blob_names"]
