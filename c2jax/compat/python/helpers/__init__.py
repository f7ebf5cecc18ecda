"""`caffe2.python.helpers`. A table makes its modules, which hold `brew`'s helpers without their default arguments."""

import sys
from inspect import unwrap
from types import ModuleType

from c2jax.build import brew
from c2jax.build.brew import scoping

_HELPERS = {
    "algebra": "arg_min batch_mat_mul mat_mul reduce_sum sparse_lengths_sum_4bit_rowwise_sparse sub sum transpose",
    "array_helpers": "concat depth_concat",
    "control_ops": "cond loop",
    "conv": "conv conv_nd conv_transpose group_conv group_conv_deprecated",
    "db_input": "db_input",
    "dropout": "dropout",
    "elementwise_linear": "elementwise_linear",
    "fc": "fc fc_decomp packed_fc",
    "nonlinearity": "prelu relu tanh",
    "normalization": "instance_norm layer_norm lrn moments_with_running_stats softmax spatial_bn spatial_gn",
    "pooling": "average_pool max_pool max_pool_with_index",
    "quantization": "fused_8bit_rowwise_quantized_to_float",
    "tools": "image_input video_input",
    "train": "accuracy add_weight_decay iter",
}
_MEMBERS = {module: {name: unwrap(getattr(brew, name)) for name in names.split()} for module, names in _HELPERS.items()}
_MEMBERS["arg_scope"] = {"arg_scope": scoping.arg_scope, "get_current_scope": scoping.get_current_scope}

for _name, _members in _MEMBERS.items():
    _module = globals()[_name] = ModuleType(f"caffe2.python.helpers.{_name}")
    vars(sys.modules.setdefault(_module.__name__, _module)).update(_members)
