"""Round filters to bfloat16 once, instead of in every call."""

import jax.numpy as jnp
import numpy as np

from c2jax.passes.dataflow import Constants
from c2jax.passes.layout import PACKED_CONV
from c2jax.proto import NetDef


def round_filters(net: NetDef, constants: Constants) -> tuple[NetDef, Constants]:
    """A depthwise filter is small, and its kernel works in float32."""
    filters = {op.input[1] for op in net.op if op.type == PACKED_CONV}
    dense = [name for name in filters if constants[name].dtype == np.float32 and constants[name].shape[-2] > 1]
    return net, {**constants, **{name: constants[name].astype(jnp.bfloat16) for name in dense}}
