"""The rewrites that Caffe2's users call by name. Unlike a pass, each gives a NetDef that keeps the user's names."""

from collections.abc import Callable

from c2jax.compat.transforms.elimination import eliminate_common_subexpressions, eliminate_dead_code
from c2jax.compat.transforms.fusion import fuse_nnpack_relu
from c2jax.compat.transforms.nnpack import add_nnpack, conv_to_nnpack
from c2jax.proto import NetDef

TRANSFORMS: dict[str, Callable[[NetDef], NetDef]] = {  # those that need no weights
    "AddNNPACK": add_nnpack,
    "CommonSubexpressionElimination": eliminate_common_subexpressions,
    "ConvToNNPack": conv_to_nnpack,
    "DeadCodeElim": eliminate_dead_code,
    "FuseNNPACKConvRelu": fuse_nnpack_relu,
}
