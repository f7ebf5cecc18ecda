"""`caffe2.python.control`."""

from c2jax.build.control import *  # noqa: F403
