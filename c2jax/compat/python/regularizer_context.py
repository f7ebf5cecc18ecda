"""`caffe2.python.regularizer_context`."""

from c2jax.build.modifiers import RegularizerContext, UseRegularizer

__all__ = ["RegularizerContext", "UseRegularizer"]
