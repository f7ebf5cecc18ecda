"""`caffe2.python.predictor_constants`: the keys of a MetaNetDef."""

from c2jax.io.predictors import CONSTANTS as predictor_constants

__all__ = ["predictor_constants"]
