"""`caffe2.python.net_builder`."""

from c2jax.build.net_builder import *  # noqa: F403
