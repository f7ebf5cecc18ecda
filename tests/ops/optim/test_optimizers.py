"""Sparse updates: padding, memory, shapes of indices, and bad input."""

import jax
import numpy as np
import pytest
from jax.experimental import checkify
from numpy.testing import assert_allclose, assert_array_equal

import c2jax
from c2jax import ops
from c2jax.errors import OperatorError
from c2jax.ir.table import OPERATORS
from c2jax.ops.registry import positions
from c2jax.runtime.buckets import pad
from tests.nets import net, normal, op
from tests.ops.cases.optim.optimizers import IDS, LR, SPARSE

every_sparse_operator = pytest.mark.parametrize("case", SPARSE, ids=lambda case: case.op)
TABLE, SQUARES = normal(4, 3), np.ones((4, 3), np.float32)


def checked(case):
    def step(count, *inputs):
        return jax.tree.leaves(OPERATORS[case.op].function(*inputs, **case.arguments, count=count))

    return checkify.checkify(step)


def ragged_inputs(case):
    operator = OPERATORS[case.op]
    return positions(operator.declared.ragged, operator.signature.parameters(len(case.inputs)))


def tables_of(case):
    return [i for i, x in enumerate(case.draw()) if x.shape[:1] == (4,)]


@every_sparse_operator
def test_padding_changes_nothing(case):
    inputs, ragged, step = case.draw(), ragged_inputs(case), jax.jit(checked(case))
    error, outputs = step(len(IDS), *(pad(x, 8) if i in ragged else x for i, x in enumerate(inputs)))
    error.throw()
    per_id = OPERATORS[case.op].declared.ragged_outputs
    for i, (got, want) in enumerate(zip(outputs, case.want(*inputs), strict=True)):
        assert_allclose(got[: len(IDS)] if i in per_id else got, want, rtol=1e-4, atol=1e-5)

    error, outputs = step(0, *(pad(x[:0], 8) if i in ragged else x for i, x in enumerate(inputs)))
    error.throw()
    for i, got in enumerate(outputs):
        assert i in per_id or any(np.array_equal(got, x) for x in inputs)


@every_sparse_operator
def test_a_donated_gigabyte_is_not_copied(case):
    tables, sizes = tables_of(case), {4: 2**22, len(IDS): 10_000, 3: 64}
    inputs = [jax.ShapeDtypeStruct([sizes.get(n, n) for n in x.shape], x.dtype) for x in case.draw()]
    updated = [1 + i for i in tables if i != 5]  # RowWiseSparseAdagrad only reads its counter
    with jax.enable_x64(True):
        memory = jax.jit(checked(case), donate_argnums=updated).lower(9_000, *inputs).compile().memory_analysis()
    assert memory.temp_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes < 12e6


def test_indices_may_have_several_dimensions_and_padding_on_the_first():
    ids, grad = np.int32([[1, 2], [2, 0], [2, 0]]), normal(3, 2, 3)
    got = ops.sparse_adagrad(TABLE, SQUARES, ids, grad, LR, count=2)
    assert_array_equal(got, ops.sparse_adagrad(TABLE, SQUARES, ids[:2].ravel(), grad[:2].reshape(4, 3), LR))


def test_a_float16_table_stays_float16():
    table, squares, grad = np.float16([[1]]), np.float16([[0]]), np.float32([[1e-4]])
    param, moment = ops.sparse_adagrad(table, squares, np.int32([0]), grad, LR, epsilon=0.0)
    assert param.dtype == moment.dtype == np.float16
    assert_allclose(param, 0.9, rtol=1e-3)


def test_rectified_adam_starts_as_plain_momentum():
    one, iterations = np.float32([1]), np.int32([0, 3, 5, 100])

    def step(n):
        arguments = {"enableRAdam": True, "beta2": 0.9, "epsilon": 0.1}
        return ops.sparse_adam(one, one, one, np.int32([0]), 2 * one, one, n, **arguments)[3][0]

    assert_allclose(jax.jit(jax.vmap(step))(iterations), [11, 3.198604, 0.33065, 0.886826], rtol=1e-4)


@pytest.mark.parametrize("index", [-1, 4, 2**32])
def test_an_index_out_of_range_raises(index):
    blobs = {"w": TABLE, "h": SQUARES, "ids": np.int64([0, index]), "g": normal(2, 3), "lr": LR}
    with pytest.raises(OperatorError, match=f"'ids'.*index {index} is out of range"):
        c2jax.run(net(op("SparseAdagrad", "w h ids g lr", "w h")), blobs)


def test_an_index_out_of_range_changes_no_row():
    error, (param, _) = jax.jit(checkify.checkify(ops.sparse_adagrad))(
        TABLE, SQUARES, np.int32([-1, 4]), normal(2, 3), LR
    )
    assert "out of range" in error.get()
    assert_array_equal(param, TABLE)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.adagrad(TABLE, SQUARES, TABLE[:1], LR), "'grad' must have 12 elements"),
        (lambda: ops.adagrad(TABLE, SQUARES, TABLE, TABLE), "'lr' must hold one number"),
        (lambda: ops.adadelta(TABLE, SQUARES, SQUARES, TABLE, LR, decay=1.0), "between 0 and 1"),
        (lambda: ops.sparse_adagrad(TABLE, SQUARES, IDS, TABLE, LR), "a row of shape .3,. for each index"),
        (lambda: ops.sparse_adagrad(TABLE, SQUARES, IDS, normal(5, 3), LR, decay=0.5), "set decay=1"),
        (lambda: ops.row_wise_sparse_adagrad(TABLE, SQUARES, IDS, normal(5, 3), LR), "one number for each row"),
        (lambda: ops.sparse_lp_regularizer(TABLE, IDS, p=3.0), "1 or 2"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(OperatorError, match=message):
        call()


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float64])
@pytest.mark.parametrize(
    "update",
    [
        op("Adagrad", "w m g lr", "w m"),
        op("MomentumSGDUpdate", "g m lr w", "g m w", momentum=0.9),
        op("SparseAdagrad", "w m ids g lr", "w m"),
        op("RowWiseSparseAdagrad", "w rows ids g lr", "w rows"),
    ],
    ids=lambda update: update.type,
)
def test_state_that_starts_as_other_zeros_takes_the_parameters_dtype(update, dtype):
    def trained(dtype):
        blobs = {"w": TABLE, "g": TABLE, "ids": np.int32([3, 0, 0, 1]), "lr": LR}
        blobs |= {"m": np.zeros((4, 3), dtype), "rows": np.zeros(4, dtype)}
        return c2jax.run(net(update, update), c2jax.Workspace(blobs))

    got, want = trained(dtype), trained(np.float32)
    for name in update.output:
        assert_allclose(got.fetch(name), want.fetch(name), rtol=1e-5, strict=True)
