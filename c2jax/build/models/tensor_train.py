"""The vector of cores that the TT operator takes: random ones, or those of a given matrix."""

import math
from collections.abc import Sequence

import numpy as np

from c2jax.ops.checks import require


def _require_train(inp_sizes: Sequence[int], out_sizes: Sequence[int], tt_ranks: Sequence[int]) -> None:
    fits = len(inp_sizes) == len(out_sizes) == len(tt_ranks) - 1 and tt_ranks[0] == tt_ranks[-1] == 1
    require(fits, "Give as many out_sizes as inp_sizes, and one rank more, of which the first and the last are 1.")


def init_tt_cores(
    inp_sizes: Sequence[int], out_sizes: Sequence[int], tt_ranks: Sequence[int], seed: int = 1234
) -> np.ndarray:
    """Random cores, scaled so that the matrix which they stand for has Glorot's variance."""
    _require_train(inp_sizes, out_sizes, tt_ranks)
    size = sum(map(math.prod, zip(inp_sizes, out_sizes, tt_ranks[:-1], tt_ranks[1:], strict=True)))
    variance = 2 / (math.prod(inp_sizes) + math.prod(out_sizes)) / math.prod(tt_ranks)
    return np.random.default_rng(seed).normal(0, variance ** (0.5 / len(inp_sizes)), size).astype(np.float32)


def matrix_to_tt(
    W: np.ndarray, inp_sizes: Sequence[int], out_sizes: Sequence[int], tt_ranks: Sequence[int]
) -> np.ndarray:
    """Cores that approximate FC's weights, by one truncated SVD for each."""
    _require_train(inp_sizes, out_sizes, tt_ranks)
    shape, depth = (math.prod(out_sizes), math.prod(inp_sizes)), len(inp_sizes)
    require(np.shape(W) == shape, "These sizes need weights of shape {}, not {}.", shape, np.shape(W))
    pairs = [axis for i in range(depth) for axis in (i, depth + i)]
    rest, cores = np.asarray(W, np.float64).reshape(*out_sizes, *inp_sizes).transpose(pairs), []
    for i in range(depth):
        core = rest.reshape(tt_ranks[i] * out_sizes[i] * inp_sizes[i], -1)
        if i < depth - 1:
            u, s, v = np.linalg.svd(core, full_matrices=False)
            rank = tt_ranks[i + 1]
            require(rank <= len(s), "Rank {} of the train can be at most {}, but is {}.", i + 1, len(s), rank)
            core, rest = u[:, :rank], s[:rank, None] * v[:rank]
        cores.append(core.reshape(tt_ranks[i] * out_sizes[i], -1).T.ravel())
    return np.concatenate(cores[::-1]).astype(np.float32)
