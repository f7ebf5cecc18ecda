"""`caffe2.python.layers.tags`."""

from c2jax.layers import Tags

__all__ = ["Tags"]
