"""`caffe2.python.text_file_reader`."""

from c2jax.build.data.dataio import TextFileReader

__all__ = ["TextFileReader"]
