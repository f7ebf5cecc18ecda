"""`caffe2.python.crf`."""

from c2jax.build.models.crf import CRFWithLoss

__all__ = ["CRFWithLoss"]
