"""`caffe2.python.dataio`."""

from c2jax.build.data.dataio import Reader, Writer

__all__ = ["Reader", "Writer"]
