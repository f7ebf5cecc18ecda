"""NCCL's operators, as the arithmetic that they stand for. Each takes one tensor from every replica of a net."""

from collections.abc import Sequence
from functools import reduce

import jax.numpy as jnp
from jax import Array

from c2jax.ops.checks import require, require_same_dtype, require_same_shape
from c2jax.ops.registry import operator

__all__ = ["nccl_all_gather", "nccl_allreduce", "nccl_broadcast", "nccl_reduce", "nccl_reduce_scatter"]


def _require_root(xs: Sequence[Array], root: int) -> None:
    require(0 <= root < len(xs), "root is {}, but must be the position of one of its {} inputs", root, len(xs))


@operator("NCCLReduce")
def nccl_reduce(*xs: Array, root: int = 0) -> Array:
    """The sum of the inputs."""
    _require_root(xs, root)
    require_same_shape(*xs)
    require_same_dtype(*xs)
    return reduce(jnp.add, xs)


@operator("NCCLAllreduce")
def nccl_allreduce(*xs: Array) -> tuple[Array, ...]:
    """The sum of the inputs, once for each."""
    return (nccl_reduce(*xs),) * len(xs)


@operator("NCCLBroadcast", mixes=True)
def nccl_broadcast(*xs: Array, root: int = 0) -> tuple[Array, ...]:
    """The input at position `root`, once for each input."""
    _require_root(xs, root)
    return (xs[root],) * len(xs)


@operator("NCCLAllGather")
def nccl_all_gather(*xs: Array) -> tuple[Array, ...]:
    """The inputs stacked along a new first axis, once for each."""
    require(len(xs) > 0, "it needs at least one input")
    require_same_shape(*xs)
    require_same_dtype(*xs)
    return (jnp.stack(xs),) * len(xs)


@operator("NCCLReduceScatter")
def nccl_reduce_scatter(*xs: Array) -> tuple[Array, ...]:
    """The rows of the sum of the inputs, of which there is one for each input."""
    total = nccl_reduce(*xs)
    require(total.shape[:1] == (len(xs),), "each of its {} inputs must have as many rows", len(xs))
    return tuple(total)
