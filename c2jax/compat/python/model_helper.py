"""`caffe2.python.model_helper`."""

from c2jax.build.model_helper import ExtractPredictorNet, ModelHelper

__all__ = ["ExtractPredictorNet", "ModelHelper"]
