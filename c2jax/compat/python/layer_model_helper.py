"""`caffe2.python.layer_model_helper`."""

from c2jax.compat.python import schema
from c2jax.layers import LayerModelHelper

__all__ = ["LayerModelHelper", "schema"]
