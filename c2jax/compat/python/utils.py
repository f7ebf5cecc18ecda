"""`caffe2.python.utils`."""

# ruff: noqa: F401

from c2jax.build.arguments import MakeArgument
from c2jax.build.iteration import ITERATION_MUTEX_NAME, OPTIMIZER_ITERATION_NAME, BuildUniqueMutexIter


def debug(f):  # type: ignore[no-untyped-def]
    return f
