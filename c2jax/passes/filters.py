"""Transform filters for Winograd convolution, or round them to bfloat16, once instead of in every call."""

import jax.numpy as jnp
import numpy as np

from c2jax.kernels import winograd
from c2jax.passes.dataflow import Constants, Namer, arguments_of, rewired, with_ops
from c2jax.passes.layout import PACKED_CONV
from c2jax.proto import NetDef, OperatorDef


def transform_filters(net: NetDef, constants: Constants) -> tuple[NetDef, Constants]:
    """The plain filter stays too, because the choice of kernel also depends on the size of the image."""
    fresh, made = Namer(net, constants), dict(constants)

    def prepared(op: OperatorDef) -> OperatorDef:
        if op.type != PACKED_CONV or arguments_of(op)["group"] != 1 or not winograd.suits_filter(made[op.input[1]]):
            return op
        x, w, *bias = op.input
        if not bias:
            bias = [fresh(w)]
            made[bias[0]] = np.zeros(made[w].shape[-1], made[w].dtype)
        transformed = fresh(w)
        made[transformed] = winograd.transform_filter(made[w])
        return rewired(op, [x, w, *bias, transformed])

    return with_ops(net, [prepared(op) for op in net.op]), made


def round_filters(net: NetDef, constants: Constants) -> tuple[NetDef, Constants]:
    """A depthwise filter is small, and its kernel works in float32."""
    filters = {op.input[1] for op in net.op if op.type == PACKED_CONV}
    dense = [name for name in filters if constants[name].dtype == np.float32 and constants[name].shape[-2] > 1]
    return net, {**constants, **{name: constants[name].astype(jnp.bfloat16) for name in dense}}
