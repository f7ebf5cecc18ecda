"""`caffe2.python.attention`."""

from c2jax.build.rnn.attention import *  # noqa: F403
