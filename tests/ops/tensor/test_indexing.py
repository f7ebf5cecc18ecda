import jax
import numpy as np
import pytest

import c2jax
from c2jax import ops
from c2jax.errors import OperatorError
from tests.nets import compilations, net, op

TABLE = np.arange(1, 7, dtype=np.float32).reshape(3, 2)
ONE = np.ones(1, np.float32)


def test_gather_from_an_empty_table_is_empty():
    assert ops.gather(TABLE[:0], [1, 2]).shape == (0, 2)
    assert ops.gather(TABLE, np.zeros(0, np.int32)).shape == (0, 2)


def test_gather_wraps_on_other_axes_only_when_asked():
    assert ops.gather(TABLE, [-1], axis=1, wrap_indices=True).tolist() == [[2], [4], [6]]


@pytest.mark.parametrize(
    "function",
    [
        lambda i, x, **count: ops.sparse_to_dense(i, x, TABLE, **count),
        lambda i, x, **count: ops.scatter_assign(TABLE, i, x, **count),
        lambda i, x, **count: ops.scatter_weighted_sum(TABLE, 2 * ONE, i, x, 3 * ONE, **count),
    ],
)
@pytest.mark.parametrize("count", [0, 2])
def test_padding_changes_nothing(function, count):
    indices, rows = np.array([1, 1, 1], np.int32), 10 * TABLE
    padded = jax.jit(function)(indices, rows, count=count)
    np.testing.assert_array_equal(padded, jax.jit(function)(indices[:count], rows[:count]))


def test_scatters_mind_only_the_size_of_their_slices():
    assert ops.scatter_assign(TABLE, [[1, 0]], TABLE.ravel()[:4]).tolist() == [[3, 4], [1, 2], [5, 6]]


def test_weighted_scatter_of_doubles_takes_float_weights():
    with jax.enable_x64(True):
        table = TABLE.astype(np.float64)
        result = ops.scatter_weighted_sum(table, 2 * ONE, [1, 1], table[:2], 10 * ONE)
    assert (result.dtype, result.tolist()) == (np.float64, [[1, 2], [52, 76], [5, 6]])


@pytest.mark.parametrize(
    "function",
    [ops.scatter_assign, lambda data, i, x: ops.scatter_weighted_sum(data, 2 * ONE, i, x, ONE)],
)
def test_a_donated_table_is_not_copied(function):
    table = jax.ShapeDtypeStruct((100_000, 2), np.float32)
    compiled = jax.jit(function, donate_argnums=0).lower(table, np.arange(3), TABLE).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 10_000
    assert not [line for line in compiled.as_text().splitlines() if "[100000,2]" in line and " copy(" in line]


def test_sparse_to_dense_with_a_known_size_compiles_once_for_all_indices():
    densify = net(op("SparseToDense", "i x like", "y"))
    first, second = (c2jax.Workspace({"i": i, "x": TABLE, "like": TABLE}) for i in ([0, 0, 0], [2, 1, 0]))
    c2jax.run(densify, first)
    with compilations() as seen:
        result = c2jax.run(densify, second).fetch("y")
    assert (seen, result.tolist()) == ([], TABLE[::-1].tolist())


def test_a_compiled_gather_raises_for_an_index_out_of_range():
    with pytest.raises(OperatorError, match="index 3 is out of range"):
        c2jax.run(net(op("Gather", "table i", "y")), c2jax.Workspace({"table": TABLE, "i": [0, 3]}))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.gather(TABLE, [-4]), "index -4 is out of range"),
        (lambda: ops.gather(TABLE, [-1], wrap_indices=False), "index -1 is out of range"),
        (lambda: ops.batch_gather(TABLE, [-1]), "index -1 is out of range"),
        (lambda: ops.batch_gather(TABLE, [0], match_outer=True), "must start"),
        (lambda: ops.gather(TABLE, [0.0]), "must be integer"),
        (lambda: ops.one_hot([3], 3), "index 3 is out of range"),
        (lambda: ops.boolean_mask(TABLE, [True]), "one entry for each row"),
        (lambda: jax.jit(ops.boolean_mask)(TABLE, np.ones(3, bool)), "cannot be traced"),
        (lambda: jax.jit(ops.sparse_to_dense)(np.arange(3), TABLE), "cannot be traced"),
        (lambda: ops.sparse_to_dense([-1], TABLE[:1], TABLE), "index -1 is out of range"),
        (lambda: ops.scatter_assign(TABLE, [3], TABLE[:1]), "index 3 is out of range"),
        (lambda: ops.scatter_assign(TABLE, [0], TABLE), "must fill the shape"),
        (lambda: ops.scatter_weighted_sum(TABLE, ONE, [0], TABLE[:1]), "pairs"),
    ],
)
def test_refuses(call, message):
    with pytest.raises(OperatorError, match=message):
        call()


def test_a_large_id_does_not_wrap_into_range_in_32_bit_mode():
    with pytest.raises(OperatorError, match="beyond int32"):
        ops.gather(TABLE, np.array([2**32 + 1]))
