"""`caffe2.python.normalizer_context`."""

from c2jax.build.modifiers import NormalizerContext, UseNormalizer

__all__ = ["NormalizerContext", "UseNormalizer"]
