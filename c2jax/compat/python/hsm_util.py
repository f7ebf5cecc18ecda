"""`caffe2.python.hsm_util`."""

from c2jax.build.models.hierarchical_softmax import create_hierarchy, create_node_with_nodes, create_node_with_words
from c2jax.proto import hsm_pb2

__all__ = ["create_hierarchy", "create_node_with_nodes", "create_node_with_words", "hsm_pb2"]
