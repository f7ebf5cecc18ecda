"""`caffe2.python.cached_reader`."""

from c2jax.build.data.files import CachedReader

__all__ = ["CachedReader"]
