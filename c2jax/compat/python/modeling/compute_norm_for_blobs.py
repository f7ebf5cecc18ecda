"""`caffe2.python.modeling.compute_norm_for_blobs`."""

from c2jax.build.monitoring.summaries import ComputeNormForBlobs

__all__ = ["ComputeNormForBlobs"]
