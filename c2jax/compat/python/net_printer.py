"""`caffe2.python.net_printer`."""

from c2jax.build.monitoring.analysis import analyze
from c2jax.build.monitoring.printing import debug_net, to_string

__all__ = ["analyze", "debug_net", "to_string"]
