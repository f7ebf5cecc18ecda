"""`caffe2.python.crf_predict`."""

from c2jax.build.models.crf import CRFWithLoss, apply_crf, crf_update_predictions

__all__ = ["CRFWithLoss", "apply_crf", "crf_update_predictions"]
