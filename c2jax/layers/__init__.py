"""Layers that are Flax modules and write Caffe2 nets. This is the only package that imports Flax.

A layer is reached through its model, as in `model.FC(...)`, and its class through `get_layer_class`.
`helper` and `stack` are the model, `base` is what all layers share, and `calling` runs their nets under Flax. The
layers themselves have a module for each family, such as `dense` and `losses`.
"""

from c2jax.layers import (  # noqa: F401  (importing these registers what they define)
    combining,
    dense,
    embeddings,
    features,
    losses,
    normalization,
    random_features,
    sampling,
    tasks,
    weighting,
)
from c2jax.layers.base import LayerError, ModelLayer, get_layer_class
from c2jax.layers.helper import LayerModelHelper
from c2jax.layers.imported import ImportedModel
from c2jax.layers.instantiator import (
    generate_eval_net,
    generate_predict_net,
    generate_training_nets,
    generate_training_nets_forward_only,
)
from c2jax.layers.parameters import Buffer
from c2jax.layers.sparse import sparse_step
from c2jax.layers.tags import InstantiationContext, Tags

__all__ = [
    "Buffer",
    "ImportedModel",
    "InstantiationContext",
    "LayerError",
    "LayerModelHelper",
    "ModelLayer",
    "Tags",
    "generate_eval_net",
    "generate_predict_net",
    "generate_training_nets",
    "generate_training_nets_forward_only",
    "get_layer_class",
    "sparse_step",
]
