"""`caffe2.python.model_helper`."""

from c2jax.build.model_helper import ExtractPredictorNet, ModelHelper
from c2jax.compat.python import core, scope, workspace
from c2jax.compat.python.modeling import parameter_info

__all__ = ["ExtractPredictorNet", "ModelHelper", "core", "parameter_info", "scope", "workspace"]
