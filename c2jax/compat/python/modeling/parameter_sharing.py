"""`caffe2.python.modeling.parameter_sharing`."""

from types import SimpleNamespace

from c2jax.build.parameters import ParameterSharing, parameter_name

__all__ = ["ParameterSharing", "parameter_sharing_context"]

parameter_sharing_context = SimpleNamespace(get_parameter_name=parameter_name)
