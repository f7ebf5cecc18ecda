"""`caffe2.python.predictor.mobile_exporter`."""

from c2jax.build.deploy.mobile import Export, add_tensor

__all__ = ["Export", "add_tensor"]
