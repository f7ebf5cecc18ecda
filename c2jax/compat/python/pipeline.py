"""`caffe2.python.pipeline`."""

from c2jax.build.data.pipeline import *  # noqa: F403
