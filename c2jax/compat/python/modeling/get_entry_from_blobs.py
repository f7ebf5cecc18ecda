"""`caffe2.python.modeling.get_entry_from_blobs`."""

from c2jax.build.monitoring.summaries import GetEntryFromBlobs

__all__ = ["GetEntryFromBlobs"]
