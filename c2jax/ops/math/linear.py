"""Matrix products and affine maps."""

import math
from itertools import zip_longest

import jax
import jax.numpy as jnp
from jax import Array, lax

from c2jax.kernels.precision import downcast, matmul_precision
from c2jax.kernels.segments import per_row
from c2jax.kernels.target import on_cpu
from c2jax.ops.checks import require, require_in_range, require_same_dtype
from c2jax.ops.registry import operator, past_first_axis
from c2jax.ops.tensors import Float, Int, Weight, as_matrix, axis_of, matrix_at

__all__ = [
    "batch_mat_mul",
    "concat_batch_mat_mul_batch_gather_op",
    "elementwise_linear",
    "fb_fc_packed",
    "fb_gemm_pack",
    "fb_gemm_pack_transpose",
    "fc",
    "fc_transposed",
    "mat_mul",
    "row_mul",
    "square_root_divide",
]


def _product(a: Array, b: Array, trans_a: bool, trans_b: bool) -> Array:
    """The product of two matrices, of which neither is copied to transpose it."""
    require_same_dtype(a, b)
    i, j = int(not trans_a), int(bool(trans_b))
    require(a.shape[i] == b.shape[j], "its inputs' inner sizes differ: {} and {}", a.shape[i], b.shape[j])
    if a.shape[1 - i] == 1 and j == 1 and on_cpu():  # one row times a transposed matrix is far slower than this
        return jnp.matmul(b, a.ravel(), precision=matmul_precision())[None]
    y = lax.dot_general(downcast(a), downcast(b), (((i,), (j,)), ((), ())), precision=matmul_precision())
    return y.astype(a.dtype)


@jax.custom_jvp
def _add_to_rows(y: Array, b: Array) -> Array:
    """y + b, with b's gradient computed as a product with ones.

    As a sum, XLA would move it before the reshape that follows, where it is 30 times slower.
    """
    return y + b[None]


@_add_to_rows.defjvp
def _add_to_rows_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    dy, db = tangents
    return _add_to_rows(*primals), dy + jnp.tensordot(jnp.ones(dy.shape[0], db.dtype), db, 0, precision="highest")


def _affine(x: Array, w: Array, b: Array, axis: int, axis_w: int, *, outputs_first: bool) -> Array:
    require_same_dtype(x, w, b)
    width, w = math.prod(x.shape[axis_of(axis, x.ndim) :]), matrix_at(w, axis_w)
    outputs, features = w.shape if outputs_first else w.shape[::-1]
    message = "its weights take {} features, but its input has {} from axis {} on; check the input's size"
    require(width == features, message, features, width, axis)
    require(b.shape == (outputs,), "its bias must be a vector of {}, one for each output", outputs)
    y = _product(matrix_at(x, axis), w, False, outputs_first)
    y = _add_to_rows(y, b) if len(x.shape[:axis]) > 1 and on_cpu() else y + b[None]
    return y.reshape(*x.shape[:axis], outputs)


@operator("FC", rowwise=past_first_axis)
def fc(x: Float, w: Weight, b: Weight, *, axis: int = 1, axis_w: int = 1) -> Array:
    """x @ w.T + b, where x and w are flattened to matrices at `axis` and `axis_w`."""
    return _affine(x, w, b, axis, axis_w, outputs_first=True)


@operator("FCTransposed", rowwise=past_first_axis)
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
    y = _product(matrix_at(a, axis_a), matrix_at(b, axis_b), trans_a, trans_b)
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
    return jnp.atleast_1d(jnp.matmul(downcast(a), downcast(b), precision=matmul_precision())).astype(a.dtype)


@operator("ElementwiseLinear")
def elementwise_linear(x: Float, w: Weight, b: Weight, *, axis: int = 1) -> Array:
    """x * w + b, with one weight and one bias for each element of the dimensions from `axis` on."""
    require_same_dtype(x, w, b)
    rows = matrix_at(x, axis)
    require(w.shape == b.shape == rows.shape[1:], "its weights and bias must be vectors of {}", rows.shape[1])
    return (rows * w[None] + b[None]).reshape(x.shape)


def _for_rows(values: Array, x: Array) -> Array:
    require(x.shape[:1] == (values.size,), "its second input needs one value for each row of the first")
    return per_row(values.ravel(), x)


@operator("RowMul")
def row_mul(x: Float, w: Float) -> Array:
    """Each row of x times its own element of w."""
    require_same_dtype(x, w)
    return x * _for_rows(w, x)


@operator("SquareRootDivide", constant=("scale",))
def square_root_divide(data: Float, scale: Array) -> Array:
    """Each row over the square root of its own scale. A scale of 0 leaves it as it is."""
    least = lax.stop_gradient(scale).min(initial=0)
    require((scale >= 0).all(), "its scales must not be negative, but one is {}", least)
    return data * lax.rsqrt(_for_rows(jnp.where(scale == 0, 1, scale), data).astype(data.dtype))


@operator("ConcatBatchMatMulBatchGatherOp")
def concat_batch_mat_mul_batch_gather_op(indices: Int, *xs: Float) -> Array:
    """For each example, the entries that `indices` picks from the flattened inner products of all inputs."""
    require(len({x.shape for x in xs}) == 1, "it needs inputs of one shape after its indices")
    vectors = jnp.stack([as_matrix(x, 1) for x in xs], 1)
    require_in_range(indices, len(xs) ** 2)
    return as_matrix(batch_mat_mul(vectors, vectors, trans_b=True), 1)[:, indices]


@operator("FbGemmPack", differentiable=False)
def fb_gemm_pack(w: Weight, *, axis_w: int = 1) -> Array:
    """FC's weights as FbFCPacked takes them: a float16 matrix, held within its finite range."""
    most = float(jnp.finfo(jnp.float16).max)
    return jnp.clip(matrix_at(w, axis_w), -most, most).astype(jnp.float16)


@operator("FbGemmPackTranspose", differentiable=False)
def fb_gemm_pack_transpose(w: Weight, *, axis_w: int = 1) -> Array:
    """FCTransposed's weights as FbFCPacked takes them."""
    return fb_gemm_pack(w, axis_w=axis_w).T


@operator("FbFCPacked", constant=("w",))
def fb_fc_packed(x: Float, w: Weight, b: Weight, *, axis: int = 1) -> Array:
    """FC with weights that are stored as float16."""
    return fc(x, w.astype(x.dtype), b, axis=axis)
