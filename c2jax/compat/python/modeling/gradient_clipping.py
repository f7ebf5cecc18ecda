"""`caffe2.python.modeling.gradient_clipping`."""

from c2jax.build.clipping import GradientClipping, NetModifier

__all__ = ["GradientClipping", "NetModifier"]
