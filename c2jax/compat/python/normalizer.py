"""`caffe2.python.normalizer`."""

from c2jax.layers.normalization import BatchNormalizer, LayerNormalizer, Normalizer

__all__ = ["BatchNormalizer", "LayerNormalizer", "Normalizer"]
