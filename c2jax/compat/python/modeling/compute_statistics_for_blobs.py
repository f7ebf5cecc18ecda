"""`caffe2.python.modeling.compute_statistics_for_blobs`."""

from c2jax.build.monitoring.summaries import ComputeStatisticsForBlobs

__all__ = ["ComputeStatisticsForBlobs"]
