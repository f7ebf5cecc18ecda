"""`caffe2.python.regularizer`."""

from c2jax.build.regularizers import *  # noqa: F403
