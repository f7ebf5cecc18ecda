"""`caffe2.python.db_file_reader`."""

from c2jax.build.data.files import DBFileReader

__all__ = ["DBFileReader"]
