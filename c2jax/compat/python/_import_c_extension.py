"""`workspace.C`: the classes and facts that Caffe2 keeps in its compiled extension."""

from c2jax.compat.blobs import Blob, TensorCPU
from c2jax.compat.nets import BackgroundPlan, Net
from c2jax.compat.workspaces import Workspace

__all__ = ["BackgroundPlan", "Blob", "Net", "TensorCPU", "Workspace"]

use_mkldnn = has_mkldnn = True  # IDEEP means XLA, with oneDNN where jaxlib has it
is_asan = use_rocm = use_trt = has_fbgemm = False
cudnn_convolution_fwd_algo_count = 8
cudnn_convolution_bwd_data_algo_count = 6
cudnn_convolution_bwd_filter_algo_count = 7


class OpSchema:
    pass
