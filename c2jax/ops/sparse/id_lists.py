"""Lists of ids, one run for each example: making, merging, hashing and dropping them."""

from contextlib import nullcontext

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from c2jax.ir.interpret import site
from c2jax.kernels import prng
from c2jax.kernels.gather import pick
from c2jax.ops.checks import known, require, require_same_dtype, require_vector
from c2jax.ops.ragged import Count, real_rows
from c2jax.ops.registry import operator
from c2jax.ops.sparse.run_lengths import checked_lengths, host_run_ids, known_lengths, offsets, spans
from c2jax.ops.tensors import Concrete, Float, Int
from c2jax.values import is_traced

__all__ = [
    "dense_vector_to_id_list",
    "index_hash",
    "merge_id_lists",
    "sparse_dropout_with_replacement",
    "sparse_itemwise_dropout_with_replacement",
]

_MAYBE_NARROWED = (
    "its ids may be int64 that JAX's 32-bit mode has narrowed, and would then hash differently. Turn on "
    "jax_enable_x64, pass them into jit inside a c2jax.Workspace, or give the operator as_int64=True or False"
)


@operator("IndexHash", ragged=("ids",), ragged_outputs=(0,), wide=True, differentiable=False)
def index_hash(ids: Int, *, modulo: int, seed: int = 0, as_int64: bool | None = None) -> Array:
    """A hash of each id's bytes, below `modulo`.

    int32 and int64 ids hash differently. In JAX's 32-bit mode, traced int32 ids may have been either, and `as_int64`
    says which.
    """
    if as_int64 is None and not jax.config.jax_enable_x64:
        require(not (is_traced(ids) or site.get()), _MAYBE_NARROWED)
    require(ids.dtype in (np.int32, np.int64), "its ids must be int32 or int64; cast them")
    require(0 < modulo <= np.iinfo(ids.dtype).max, "modulo must be positive and fit in {}, not {}", ids.dtype, modulo)
    with jax.enable_x64(True) if as_int64 else nullcontext():
        wide = ids.astype(np.int64) if as_int64 else ids
        hashed = jnp.asarray(np.uint64(0xDEADBEEF * seed % 2**64).astype(wide.dtype))
        for shift in range(0, 8 * wide.dtype.itemsize, 8):
            hashed = hashed * 65537 + (wide >> shift).astype(np.int8).astype(wide.dtype)
        return (hashed % modulo).astype(ids.dtype)


@operator("MergeIdLists", host=True, differentiable=False)
def merge_id_lists(*lengths_and_ids: Int) -> tuple[Concrete, Concrete]:
    """For each example, the distinct ids of all the lists in rising order: their lengths, then the ids."""
    lengths, lists = lengths_and_ids[::2], [known(ids, "ids").ravel() for ids in lengths_and_ids[1::2]]
    require(len(lengths) == len(lists) > 0, "its inputs must be pairs of lengths and ids")
    require(len({sizes.shape for sizes in lengths}) == 1, "all its lists must have equally many examples")
    require_same_dtype(*lengths_and_ids[1::2])
    examples = np.concatenate([host_run_ids(known_lengths(n, len(ids))) for n, ids in zip(lengths, lists, strict=True)])
    ids = np.concatenate(lists)
    order = np.lexsort((ids, examples))
    examples, ids = examples[order], ids[order]
    new = np.diff(examples, prepend=-1) != 0
    new[1:] |= ids[1:] != ids[:-1]
    return np.bincount(examples[new], minlength=len(lengths[0])).astype(np.int32), ids[new]


@operator("DenseVectorToIdList", host=True, differentiable=False)
def dense_vector_to_id_list(dense: Float) -> tuple[Concrete, Concrete]:
    """For each row, the columns that are not about zero: their lengths, then the columns."""
    require(dense.ndim == 2, "its input must be a matrix")
    values = known(dense, "dense")
    present = ~((values > -1.5) & (values < 0.5))  # Caffe2 adds a half and rounds towards zero, so it misses -1
    return present.sum(1, dtype=np.int32), np.nonzero(present)[1].astype(np.int32)


def _require_probability(ratio: float) -> None:
    require(0 <= ratio <= 1, "ratio must lie between 0 and 1, not {}", ratio)


@operator("SparseDropoutWithReplacement", host=True, random=True, differentiable=False)
def sparse_dropout_with_replacement(
    ids: Int, lengths: Int, *, key: Array, ratio: float = 0.0, replacement_value: int = 0
) -> tuple[Array, Concrete]:
    """With probability `ratio`, an example's whole list becomes the one id `replacement_value`."""
    _require_probability(ratio)
    require_vector(ids, "ids")
    sizes = known_lengths(lengths, len(ids))
    dropped = np.asarray(prng.uniform(key, sizes.shape)) < ratio
    kept = np.where(dropped, 1, sizes)
    return pick([ids], spans(np.where(dropped, -1, offsets(sizes)), kept), replacement_value), kept


@operator(
    "SparseItemwiseDropoutWithReplacement",
    random=True,
    wide=True,
    ragged=("ids",),
    ragged_outputs=(0,),
    differentiable=False,
)
def sparse_itemwise_dropout_with_replacement(
    ids: Int, lengths: Int, *, key: Array, ratio: float = 0.0, replacement_value: int = 0, count: Count = None
) -> tuple[Array, Array]:
    """With probability `ratio`, an id becomes `replacement_value`. The lengths stay."""
    _require_probability(ratio)
    require_vector(ids, "ids")
    checked_lengths(lengths, real_rows(ids.shape[0], count))
    return jnp.where(prng.uniform(key, ids.shape) < ratio, replacement_value, ids), lengths
