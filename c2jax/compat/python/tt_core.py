"""`caffe2.python.tt_core`."""

from c2jax.build.models.tensor_train import init_tt_cores, matrix_to_tt

__all__ = ["init_tt_cores", "matrix_to_tt"]
