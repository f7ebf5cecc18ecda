"""`caffe2.python.modeling.parameter_info`."""

from c2jax.build.parameters import ParameterInfo, ParameterTags

__all__ = ["ParameterInfo", "ParameterTags"]
