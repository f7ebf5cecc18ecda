"""`caffe2.python.modeling.gradient_clipping`."""

from c2jax.build.clipping import GradientClipping

__all__ = ["GradientClipping"]
