"""`caffe2.python.dataio`."""

from c2jax.build.dataio import Reader, Writer

__all__ = ["Reader", "Writer"]
