"""`caffe2.python.layer_model_instantiator`."""

from c2jax.layers.instantiator import *  # noqa: F403
