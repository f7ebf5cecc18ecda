"""Where the largest and smallest elements are. Of equal elements, the earlier ranks first."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from c2jax.kernels.gather import select
from c2jax.ops.checks import require, require_in_range
from c2jax.ops.registry import operator
from c2jax.ops.tensors import Concrete, Float, Int, as_matrix, axis_of, widest
from c2jax.values import is_float

__all__ = ["arg_max", "arg_min", "flexible_top_k", "top_k"]


def _position(x: Array, axis: int, keepdims: bool, *, largest: bool) -> Array:
    axis = axis_of(axis, x.ndim)
    if x.shape[axis] == 0:
        return jnp.zeros(x.sum(axis, keepdims=keepdims).shape, widest(np.int64))
    if is_float(x):  # nothing compares with NaN, so in Caffe2 it wins only by coming first
        later = lax.broadcasted_iota(np.int32, x.shape, axis) > 0
        x = jnp.where(jnp.isnan(x) & later, -jnp.inf if largest else jnp.inf, x)
    return (jnp.argmax if largest else jnp.argmin)(x, axis, keepdims=bool(keepdims))


@operator("ArgMax", differentiable=False)
def arg_max(x: Array, *, axis: int = -1, keepdims: bool = True) -> Array:
    """The index of the largest element along `axis`."""
    return _position(x, axis, keepdims, largest=True)


@operator("ArgMin", differentiable=False)
def arg_min(x: Array, *, axis: int = -1, keepdims: bool = True) -> Array:
    """The index of the smallest element along `axis`."""
    return _position(x, axis, keepdims, largest=False)


@operator("TopK", static=("k_input",))
def top_k(x: Array, k_input: Concrete | None = None, *, k: int = -1, axis: int = -1) -> tuple[Array, Array, Array]:
    """The k largest along `axis` in falling order, their indices, and their indices in the flattened x.

    An axis shorter than k is padded with the value 0 and the index -1.
    """
    if k == -1 and k_input is not None:
        require(k_input.size == 1 and k_input.dtype.kind in "iu", "its second input must be a single integer")
        k = k_input.item()
    require(k >= 1, "it needs a k of at least 1, as an argument or a second input")
    axis = axis_of(axis, x.ndim)
    rows = jnp.moveaxis(x, axis, -1)
    found = min(k, rows.shape[-1])
    keys = lax.stop_gradient(jnp.where(rows == 0, jnp.zeros_like(rows), rows))  # XLA ranks -0.0 below 0.0
    indices = lax.top_k(keys, found)[1].astype(widest(np.int64))
    indices = jnp.moveaxis(indices, -1, axis)
    flat = jnp.zeros_like(indices)
    for i in range(x.ndim):
        along = indices if i == axis else lax.broadcasted_iota(indices.dtype, indices.shape, i)
        flat += along * math.prod(x.shape[i + 1 :])
    padding = [(0, k - found if i == axis else 0) for i in range(x.ndim)]
    return (
        jnp.pad(jnp.take_along_axis(x, indices, axis), padding),
        jnp.pad(indices, padding, constant_values=-1),
        jnp.pad(flat, padding, constant_values=-1).ravel(),
    )


@operator("FlexibleTopK", host=True)
def flexible_top_k(x: Float, k: Int) -> tuple[Array, Array]:
    """The largest of each row, as many as its own k says, and their indices in that row, joined into vectors."""
    require(x.ndim > 0 and x.shape[-1] > 0, "its first input needs a last dimension with elements")
    rows = as_matrix(x, -1)
    require(k.size == len(rows), "it needs a k for each of its {} rows, but has {}", len(rows), k.size)
    require_in_range(k, rows.shape[1] + 1, "k", low=1)
    values, indices, _ = _top_k_compiled(rows, k=rows.shape[1])
    wanted = np.arange(rows.shape[1]) < np.reshape(k, (-1, 1))
    return select(values, wanted), select(indices, wanted)


_top_k_compiled = jax.jit(top_k, static_argnames="k")
