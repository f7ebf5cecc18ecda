"""The rules of `optimizers`, applied only to the rows that `indices` names.

`grad` has one row for each index. A repeated index is updated once for each time that it occurs, in order.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array

from c2jax.kernels.rows import Arrays, update_rows
from c2jax.kernels.segments import per_row, take
from c2jax.ops.checks import require, require_in_range
from c2jax.ops.optim import optimizers
from c2jax.ops.optim.optimizers import adagrad_rule, adam_rule
from c2jax.ops.ragged import Count, is_real
from c2jax.ops.registry import operator
from c2jax.ops.tensors import Float, Int, Moment, Weight, scalar

__all__ = [
    "row_wise_counter",
    "row_wise_sparse_adagrad",
    "row_wise_sparse_adam",
    "smart_decay_sparse_adam",
    "sparse_adadelta",
    "sparse_adagrad",
    "sparse_adam",
    "sparse_ftrl",
    "sparse_momentum_sgd_update",
    "sparse_storm",
    "sparse_wngrad",
]

SPARSE: dict[str, Any] = {"differentiable": False, "ragged": ("indices", "grad")}


def at_indices(
    rule: Callable[..., Sequence[Array]],
    tables: Arrays,
    indices: Array,
    count: Count,
    grad: Array | None = None,
    *per_index: Array,
) -> Arrays:
    """The tables after `rule` has updated their rows, then its further results, each shaped like `grad`."""
    param, ids = tables[0], indices.ravel()
    for table in tables:
        require(table.ndim > 0, "its parameter and state must have at least one dimension")
        require(table.shape[0] == param.shape[0], "its state needs {} rows, not {}", param.shape[0], table.shape[0])
    if count is not None:
        count = count * math.prod(indices.shape[1:])
    require_in_range(ids, param.shape[0], where=is_real(ids.shape[0], count))
    if grad is None:
        return update_rows(rule, tables, ids, count=count)
    shape = (ids.shape[0], *param.shape[1:])
    require(grad.size == math.prod(shape), "its gradient must have a row of shape {} for each index", shape[1:])
    results = update_rows(rule, tables, ids, (grad.reshape(shape), *per_index), count)
    return *results[: len(tables)], *(x.reshape(grad.shape) for x in results[len(tables) :])


def _require_like(param: Array, **tables: Array) -> None:
    for name, table in tables.items():
        require(table.shape == param.shape, "its input {!r} must have the parameter's shape", name)


def _row_numbers(param: Array, table: Array, name: str) -> Array:
    """A table with one number for each row of `param`, as a vector."""
    require((table.size,) == param.shape[:1], "its input {!r} must hold one number for each row", name)
    return table.ravel()


def _unpadded(grad: Array, count: Count) -> Array:
    """`grad` with its padding zeroed, for a norm over all of it."""
    grad = grad.astype(jnp.promote_types(grad.dtype, jnp.float32))
    return grad if count is None else jnp.where(per_row(jnp.arange(grad.shape[0]) < count, grad), grad, 0)


@operator("SparseMomentumSGDUpdate", **SPARSE, ragged_outputs=(0,))
def sparse_momentum_sgd_update(
    grad: Float,
    moment: Moment,
    lr: Float,
    param: Weight,
    indices: Int,
    *,
    momentum: float = 0.0,
    nesterov: bool = False,
    count: Count = None,
) -> Arrays:
    """MomentumSGDUpdate on the indexed rows."""
    _require_like(param, moment=moment)

    def rule(param: Array, moment: Array, grad: Array) -> Arrays:
        return optimizers.momentum_sgd_update(grad, moment, lr, param, momentum=momentum, nesterov=nesterov)[::-1]

    return at_indices(rule, (param, moment), indices, count, grad)[::-1]


@operator("SparseAdadelta", **SPARSE)
def sparse_adadelta(
    param: Weight,
    moment: Moment,
    moment_delta: Moment,
    indices: Int,
    grad: Float,
    lr: Float,
    *,
    epsilon: float = 1e-5,
    decay: float = 0.95,
    count: Count = None,
) -> Arrays:
    """Adadelta on the indexed rows."""
    _require_like(param, moment=moment, moment_delta=moment_delta)
    rule = partial(optimizers.adadelta, lr=lr, epsilon=epsilon, decay=decay)
    return at_indices(rule, (param, moment, moment_delta), indices, count, grad)


@operator("SparseAdagrad", **SPARSE)
def sparse_adagrad(
    param: Weight,
    moment: Moment,
    indices: Int,
    grad: Float,
    lr: Float,
    *,
    epsilon: float = 1e-5,
    decay: float = 1.0,
    weight_decay: float = 0.0,
    count: Count = None,
) -> Arrays:
    """Adagrad on the indexed rows."""
    require(decay == 1, "it cannot decay the rows that it skips; set decay=1, or use Adagrad on a dense gradient")
    _require_like(param, moment=moment)

    def rule(param: Array, moment: Array, grad: Array) -> Arrays:
        return optimizers.adagrad(param, moment, grad, lr, epsilon=epsilon, weight_decay=weight_decay)[:2]

    return at_indices(rule, (param, moment), indices, count, grad)


@operator("RowWiseSparseAdagrad", **SPARSE)
def row_wise_sparse_adagrad(
    param: Weight,
    moment: Moment,
    indices: Int,
    grad: Float,
    lr: Float,
    counter: Array | None = None,
    *,
    epsilon: float = 1e-5,
    weight_decay: float = 0.0,
    counter_halflife: int = -1,
    count: Count = None,
) -> Arrays:
    """SparseAdagrad with one moment for each row. With a `counter`, rows that are seen less decay more."""
    decays = decays_by_use(param, indices, lr, counter, weight_decay, counter_halflife)

    def rule(param: Array, moment: Array, grad: Array, decay: Array | float = weight_decay) -> Arrays:
        return adagrad_rule(param, moment, grad, lr, epsilon=epsilon, weight_decay=decay)[:2]

    param, moments = at_indices(rule, (param, _row_numbers(param, moment, "moment")), indices, count, grad, *decays)
    return param, moments.reshape(moment.shape)


def decays_by_use(
    param: Array, indices: Array, lr: Array, counter: Array | None, weight_decay: float, halflife: int
) -> Arrays:
    """A weight decay for each index, or nothing if all have the same."""
    if halflife <= 0 or not weight_decay:
        return ()
    require(counter is not None, "with counter_halflife it needs RowWiseCounter's counter as a sixth input")
    seen = take(_row_numbers(param, jnp.asarray(counter), "counter"), indices.ravel())
    return ((weight_decay * jnp.where(seen > 0, halflife / seen, 1)).astype(lr.dtype),)


@operator("RowWiseCounter", differentiable=False, ragged=("indices",))
def row_wise_counter(
    prev_iter: Int,
    update_counter: Weight,
    indices: Int,
    iteration: Int,
    *,
    counter_halflife: int = -1,
    count: Count = None,
) -> Arrays:
    """When each row was last used, and a count of its uses that halves every `counter_halflife` iterations."""
    if counter_halflife <= 0:
        return prev_iter, update_counter

    def rule(uses: Array, last: Array) -> Arrays:
        now = jnp.maximum(scalar(iteration, "iteration"), last)
        return 1 + uses * jnp.exp2((last - now).astype(uses.dtype) / counter_halflife), now

    uses = update_counter.ravel()
    uses, last = at_indices(rule, (uses, _row_numbers(uses, prev_iter, "prev_iter")), indices, count)
    return last.reshape(prev_iter.shape), uses.reshape(update_counter.shape)


@operator("SparseAdam", **SPARSE, ragged_outputs=(3,))
def sparse_adam(
    param: Weight,
    moment_1: Moment,
    moment_2: Moment,
    indices: Int,
    grad: Float,
    lr: Float,
    iteration: Int,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-5,
    enableRAdam: bool = False,
    count: Count = None,
) -> Arrays:
    """Adam, or rectified Adam, on the indexed rows."""
    _require_like(param, moment_1=moment_1, moment_2=moment_2)
    rule = partial(
        adam_rule, lr=lr, iteration=iteration, beta1=beta1, beta2=beta2, epsilon=epsilon, rectified=enableRAdam
    )
    return at_indices(rule, (param, moment_1, moment_2), indices, count, grad)


@operator("RowWiseSparseAdam", **SPARSE, ragged_outputs=(3,))
def row_wise_sparse_adam(
    param: Weight,
    moment_1: Moment,
    moment_2: Moment,
    indices: Int,
    grad: Float,
    lr: Float,
    iteration: Int,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-5,
    count: Count = None,
) -> Arrays:
    """SparseAdam with one second moment for each row."""
    _require_like(param, moment_1=moment_1)
    rule = partial(adam_rule, lr=lr, iteration=iteration, beta1=beta1, beta2=beta2, epsilon=epsilon)
    tables = param, moment_1, _row_numbers(param, moment_2, "moment_2")
    param, moment_1, squares, step = at_indices(rule, tables, indices, count, grad)
    return param, moment_1, squares.reshape(moment_2.shape), step


@operator("SmartDecaySparseAdam", **SPARSE)
def smart_decay_sparse_adam(
    param: Weight,
    moment_1: Moment,
    moment_2: Moment,
    last_seen: Int,
    indices: Int,
    grad: Float,
    lr: Float,
    iteration: Int,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-5,
    count: Count = None,
) -> Arrays:
    """Adam without bias correction, in which a row first makes up for the iterations that skipped it."""
    _require_like(param, moment_1=moment_1, moment_2=moment_2)
    now = scalar(iteration, "iteration") + 1

    def rule(param: Array, moment_1: Array, moment_2: Array, last: Array, grad: Array) -> Arrays:
        gap = (now - last).astype(grad.dtype)
        skipped = jnp.maximum(gap - 1, 0)
        coasted = moment_1 * (skipped if beta1 == 1 else beta1 * (1 - beta1**skipped) / (1 - beta1))
        moment_1 = beta1**gap * moment_1 + (1 - beta1) * grad
        moment_2 = beta2**gap * moment_2 + (1 - beta2) * grad * grad
        step = (coasted + moment_1) / (jnp.sqrt(moment_2) + epsilon)
        return param + scalar(lr, "lr") * step, moment_1, moment_2, now

    tables = param, moment_1, moment_2, _row_numbers(param, last_seen, "last_seen")
    *updated, last = at_indices(rule, tables, indices, count, grad)
    return *updated, last.reshape(last_seen.shape)


@operator("SparseFtrl", **SPARSE)
def sparse_ftrl(
    param: Weight,
    n_z: Moment,
    indices: Int,
    grad: Float,
    lr: Float | None = None,
    *,
    alpha: float = 0.005,
    beta: float = 1.0,
    lambda1: float = 0.001,
    lambda2: float = 0.001,
    count: Count = None,
) -> Arrays:
    """Ftrl on the indexed rows."""
    shape = (*param.shape, 2)
    require(n_z.size == 2 * param.size, "its input 'n_z' must have shape {}", shape)
    rule = partial(optimizers.ftrl, lr=lr, alpha=alpha, beta=beta, lambda1=lambda1, lambda2=lambda2)
    param, state = at_indices(rule, (param, n_z.reshape(shape)), indices, count, grad)
    return param, state.reshape(n_z.shape)


@operator("SparseWngrad", **SPARSE)
def sparse_wngrad(
    param: Weight, seq_b: Moment, indices: Int, grad: Float, lr: Float, *, epsilon: float = 1e-5, count: Count = None
) -> Arrays:
    """Wngrad on the indexed rows."""

    def rule(param: Array, grad: Array) -> Arrays:
        return optimizers.wngrad(param, seq_b, grad, lr, epsilon=epsilon)[:1]

    # Unlike the dense operator, Caffe2's sparse one divides by seq_b without epsilon.
    squares = optimizers.squared_norm(_unpadded(grad, count))
    return *at_indices(rule, (param,), indices, count, grad), seq_b + jnp.where(squares == 0, 0, squares / seq_b)


@operator("SparseStorm", **SPARSE)
def sparse_storm(
    param: Weight,
    moment: Moment,
    grad_sq_sum: Moment,
    grad: Float,
    indices: Int,
    lr: Float,
    *,
    momentum: float = 10.0,
    beta: float = 0.1,
    count: Count = None,
) -> Arrays:
    """Storm on the indexed rows."""
    _require_like(param, moment=moment)
    grad_sq_sum, rate = optimizers.storm_rates(grad_sq_sum, _unpadded(grad, count), lr, beta)
    rule = partial(optimizers.storm_rule, rate=rate, momentum=momentum)
    return *at_indices(rule, (param, moment), indices, count, grad), grad_sq_sum
