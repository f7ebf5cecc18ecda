"""Matrix products and affine maps."""

from itertools import zip_longest

import jax.numpy as jnp
from jax import Array, lax

from c2jax.kernels.precision import matmul_precision
from c2jax.ops.checks import require, require_same_dtype
from c2jax.ops.registry import operator
from c2jax.ops.tensors import Float, Weight, as_matrix, axis_of

__all__ = ["batch_mat_mul", "elementwise_linear", "fc", "fc_transposed", "mat_mul"]


def _matrix(x: Array, axis: int) -> Array:
    return as_matrix(x, axis_of(axis, x.ndim))


def _product(a: Array, b: Array, trans_a: bool, trans_b: bool) -> Array:
    """The product of two matrices, of which neither is copied to transpose it."""
    require_same_dtype(a, b)
    i, j = int(not trans_a), int(bool(trans_b))
    require(a.shape[i] == b.shape[j], "its inputs' inner sizes differ: {} and {}", a.shape[i], b.shape[j])
    if a.shape[1 - i] == 1 and j == 1:  # on a CPU, one row times a transposed matrix is far slower than this
        return jnp.matmul(b, a.ravel(), precision=matmul_precision())[None]
    return lax.dot_general(a, b, (((i,), (j,)), ((), ())), precision=matmul_precision())


def _affine(x: Array, w: Array, b: Array, axis: int, axis_w: int, *, outputs_first: bool) -> Array:
    require_same_dtype(x, w, b)
    rows, w = _matrix(x, axis), _matrix(w, axis_w)
    outputs, features = w.shape if outputs_first else w.shape[::-1]
    message = "its weights take {} features, but its input has {} from axis {} on; check the input's size"
    require(rows.shape[1] == features, message, features, rows.shape[1], axis)
    require(b.shape == (outputs,), "its bias must be a vector of {}, one for each output", outputs)
    return (_product(rows, w, False, outputs_first) + b[None]).reshape(*x.shape[:axis], outputs)


@operator("FC")
def fc(x: Float, w: Weight, b: Weight, *, axis: int = 1, axis_w: int = 1) -> Array:
    """x @ w.T + b, where x and w are flattened to matrices at `axis` and `axis_w`."""
    return _affine(x, w, b, axis, axis_w, outputs_first=True)


@operator("FCTransposed")
def fc_transposed(x: Float, w: Weight, b: Weight, *, axis: int = 1, axis_w: int = 1) -> Array:
    """x @ w + b, where x and w are flattened to matrices at `axis` and `axis_w`."""
    return _affine(x, w, b, axis, axis_w, outputs_first=False)


@operator("MatMul", constant=("like",))
def mat_mul(
    a: Float,
    b: Float,
    like: Array | None = None,
    *,
    axis_a: int = 1,
    axis_b: int = 1,
    trans_a: bool = False,
    trans_b: bool = False,
) -> Array:
    """a @ b, each flattened to a matrix at its axis and then transposed if asked, in the shape of `like`."""
    y = _product(_matrix(a, axis_a), _matrix(b, axis_b), trans_a, trans_b)
    if like is None:
        return y
    require(like.size == y.size, "its third input must have the product's {} elements", y.size)
    return y.reshape(like.shape)


@operator("BatchMatMul")
def batch_mat_mul(
    a: Float, b: Float, *, trans_a: bool = False, trans_b: bool = False, broadcast: bool = False
) -> Array:
    """a @ b over the last two dimensions, as in NumPy, except that two vectors give a vector of one."""
    require_same_dtype(a, b)
    require(a.ndim > 0 and b.ndim > 0, "its inputs cannot be scalars")
    a = a.mT if trans_a and a.ndim > 1 else a
    b = b.mT if trans_b and b.ndim > 1 else b
    inner = b.shape[-2 if b.ndim > 1 else 0]
    require(a.shape[-1] == inner, "its inputs' inner sizes differ: {} and {}", a.shape[-1], inner)
    if a.ndim > 1 and b.ndim > 1:
        unequal = [(m, n) for m, n in zip_longest(a.shape[-3::-1], b.shape[-3::-1], fillvalue=1) if m != n]
        require(all(1 in pair for pair in unequal), "its inputs' batch dimensions do not broadcast")
        require(broadcast or not unequal, "its inputs' batch dimensions differ; set broadcast=1")
    return jnp.atleast_1d(jnp.matmul(a, b, precision=matmul_precision()))


@operator("ElementwiseLinear")
def elementwise_linear(x: Float, w: Weight, b: Weight, *, axis: int = 1) -> Array:
    """x * w + b, with one weight and one bias for each element of the dimensions from `axis` on."""
    require_same_dtype(x, w, b)
    rows = _matrix(x, axis)
    require(w.shape == b.shape == rows.shape[1:], "its weights and bias must be vectors of {}", rows.shape[1])
    return (rows * w[None] + b[None]).reshape(x.shape)
