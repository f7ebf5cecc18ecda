"""`caffe2.python.modeling.compute_histogram_for_blobs`."""

from c2jax.build.monitoring.summaries import ComputeHistogramForBlobs

__all__ = ["ComputeHistogramForBlobs"]
