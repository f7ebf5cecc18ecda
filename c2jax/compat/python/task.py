"""`caffe2.python.task`."""

from c2jax.build.task import *  # noqa: F403
