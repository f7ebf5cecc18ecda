"""Lists of ids, for the kernels that take them."""

from dataclasses import replace

import numpy as np
from hypothesis import strategies as st

from c2jax.ir.graph import Var
from c2jax.passes import padding
from c2jax.runtime import buckets
from tests.passes.graphs import graph_of

ID_TYPES = st.sampled_from([np.int32, np.int64])
WIDTHS = st.sampled_from([251, 1, 3, 16, 64, 77])  # 251 takes every size of block, and a part of a vector


def padded(ops, blobs):
    """The graph that takes its one ragged axis padded, and its inputs."""
    graph = graph_of(ops)
    (axis,) = padding.ragged_axes(graph, ())
    fed = {var.name: blobs[var.name] for var in axis.variables if var in graph.inputs}
    count = len(next(iter(fed.values())))
    blobs = blobs | {name: buckets.pad(x, count + 5) for name, x in fed.items()} | {"count": np.int32(count)}
    return padding.pad(graph, [replace(axis, count=Var("count"))]), blobs
