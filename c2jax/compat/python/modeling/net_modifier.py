"""`caffe2.python.modeling.net_modifier`."""

from c2jax.build.clipping import NetModifier

__all__ = ["NetModifier"]
