"""`caffe2.python.parallel_workers`."""

from c2jax.build.data.workers import *  # noqa: F403
