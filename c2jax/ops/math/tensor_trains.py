"""Weight matrices and embedding tables that are stored in tensor-train form, as a chain of small cores."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from c2jax.kernels.precision import matmul_precision
from c2jax.kernels.segments import take
from c2jax.ops.checks import require, require_in_range
from c2jax.ops.registry import operator
from c2jax.ops.sparse.segments import lengths_sum
from c2jax.ops.tensors import Float, Int, Weight, as_matrix, widest

__all__ = ["tt", "tt_sparse_lengths_sum"]


@operator("TT")
def tt(
    x: Float, b: Weight, cores: Weight, *, inp_sizes: Sequence[int], out_sizes: Sequence[int], tt_ranks: Sequence[int]
) -> Array:
    """FC with a weight matrix in tensor-train form. The vector `cores` holds the last core first."""
    depth, features, outputs = len(inp_sizes), math.prod(inp_sizes), math.prod(out_sizes)
    require(len(out_sizes) == depth == len(tt_ranks) - 1, "it needs as many out_sizes as inp_sizes, and one rank more")
    require(tt_ranks[0] == tt_ranks[-1] == 1, "its first and last rank must be 1")
    require(x.ndim > 1 and as_matrix(x, 1).shape[1] == features, "its input must have rows of {}", features)
    require(b.shape == (outputs,), "its bias must be a vector of {}, one for each output", outputs)
    shapes = [(inp_sizes[i] * tt_ranks[i + 1], tt_ranks[i], out_sizes[i]) for i in reversed(range(depth))]
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    require(cores.ndim == 1 and cores.size >= ends[-1], "its cores must be a vector of {}", ends[-1])
    y = x
    for core, shape in zip(jnp.split(cores, ends), shapes, strict=False):
        rows = y.reshape(y.size // shape[0], shape[0])
        y = jnp.einsum("ni,iro->onr", rows, core.reshape(shape), precision=matmul_precision())
    # y is [outputs, examples], but Caffe2 transposes it as [examples, outputs], which shuffles a batch of several.
    return y.reshape(x.shape[0], outputs).T.reshape(x.shape[0], outputs) + b[None]


@operator("TTSparseLengthsSum")
def tt_sparse_lengths_sum(
    core0: Weight,
    core1: Weight,
    core2: Weight,
    indices: Int,
    lengths: Int,
    *,
    factor_i: Sequence[int] = (1, 1, 1),
    factor_j: Sequence[int] = (1, 1, 1),
    ranks: Sequence[int] = (1, 1, 1, 1),
    emb_size: int = 64,
) -> tuple[Array, Array, Array, Array]:
    """SparseLengthsSum over a table of three cores; also both partial products, and each id's three digits."""
    require(len(factor_i) == len(factor_j) == len(ranks) - 1 == 3, "it needs 3 factor_i, 3 factor_j and 4 ranks")
    require(ranks[0] == ranks[3] == 1, "its first and last rank must be 1")
    require(math.prod(factor_j) == emb_size, "its factor_j must multiply to its emb_size, {}", emb_size)
    require(indices.ndim == 1, "its indices must be a vector")
    require_in_range(indices, math.prod(factor_i))
    digits = [indices // math.prod(factor_i[:k]) % factor_i[k] for k in range(3)]
    products = [jnp.ones((indices.shape[0], 1, 1), core0.dtype)]
    for k, core in enumerate((core0, core1, core2)):
        shape = (factor_i[k], ranks[k], factor_j[k], ranks[k + 1])
        require(core.size == math.prod(shape), "its core {} must have the shape {}", k, shape)
        slices = take(core.reshape(shape), digits[k])
        product = jnp.einsum("nar,nrjs->najs", products[-1], slices, precision=matmul_precision())
        products.append(product.reshape(indices.shape[0], math.prod(factor_j[: k + 1]), ranks[k + 1]))
    return (
        lengths_sum(products[3][..., 0], lengths),
        products[1],
        products[2],
        jnp.stack(digits, 1).astype(widest(np.int64)),
    )
