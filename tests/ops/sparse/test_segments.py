"""Bags and segments: padding, ties, float16 tables and bad input."""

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
from tests.nets import compilations, net, op
from tests.ops.cases.sparse.segments import CASES

f32, i32 = np.float32, np.int32
DATA = f32([[1, 5], [1, 2], [3, 2]])


@pytest.mark.parametrize("case", [case for case in CASES if "Lengths" in case.op], ids=lambda case: case.op)
def test_padding_changes_neither_answer_nor_gradient(case):
    operator, inputs = OPERATORS[case.op], case.draw()
    ragged = positions(operator.declared.ragged, operator.signature.inputs)
    floats = [i for i, x in enumerate(inputs) if x.dtype == f32]

    @jax.jit
    @checkify.checkify
    def both(inputs, count):
        def loss(*xs):
            y = operator.function(*xs, count=count)
            return (y * y).sum(), y

        return jax.grad(loss, floats, has_aux=True)(*inputs)

    def check(inputs, count):
        _, (want_grads, want) = both(inputs, None) if count else (None, ([0 * inputs[i] for i in floats], 0))
        error, (grads, got) = both([pad(x, 9) if i in ragged else x for i, x in enumerate(inputs)], count)
        error.throw()
        assert_allclose(got, want, rtol=1e-6)
        for grad, want_grad in zip(grads, want_grads, strict=True):
            assert_allclose(grad[: len(want_grad)], want_grad, rtol=1e-6)
            assert not grad[len(want_grad) :].any()

    check(inputs, 6)
    check([*(x[:0] if i in ragged else x for i, x in enumerate(inputs[:-1])), 0 * inputs[-1]], 0)


def test_padding_does_not_make_up_for_lengths_that_are_too_long():
    checked = checkify.checkify(lambda count: ops.sparse_lengths_sum(DATA, i32([0, 1, 1]), i32([3]), count=count))
    assert "add up to 3" in checked(i32(2))[0].get()


def test_padding_may_point_into_an_empty_table():
    assert_array_equal(ops.sparse_lengths_sum(DATA[:0], i32([0, 0]), i32([0]), count=0), [[0, 0]])


def test_tied_maxima_share_the_gradient():
    slope = jax.jit(jax.grad(lambda x: ops.lengths_max(x, i32([2, 0, 1])).sum()))(DATA)
    assert_array_equal(slope, [[0.5, 1], [0.5, 0], [1, 1]])


def test_log_sum_exp_does_not_overflow():
    got = jax.jit(lambda x: ops.sorted_segment_range_log_sum_exp(x, i32([0, 0, 1])))(f32([500, 500, -np.inf]))
    assert_allclose(got, [500 + np.log(2), -np.inf], rtol=1e-6)


def test_a_float16_table_is_summed_in_float32():
    got = jax.jit(ops.sparse_lengths_sum)(np.float16([2048, 1]), i32([0, 1]), i32([2]))
    assert got.dtype == f32 and got == 2049


@pytest.mark.parametrize(
    ("name", "inputs", "message"),
    [
        ("LengthsSum", [i32([1, 1])], "add up to 2, but must add up to its 3 rows"),
        ("LengthsSum", [i32([4, -1])], "not be negative, but one is -1"),
        ("LengthsSum", [np.int64([2**63 - 1, 2**63 - 1, 5])], "must add up"),
        ("LengthsWeightedSum", [f32([1]), i32([3])], "'weights' needs one entry for each row"),
        ("SparseLengthsSum", [i32([0, 3]), i32([2])], "index 3 is out of range"),
        ("SparseLengthsMean", [np.int64([2**32]), i32([1])], "index 4294967296 is out of range"),
        ("SparseLengthsSum", [i32([[0, 1]]), i32([2])], "one dimension"),
        ("SparseLengthsPositionalWeightedSum", [f32([1]), i32([0, 1]), i32([2])], "1 position weights"),
        ("SortedSegmentSum", [i32([0, 1, 0])], "rise from 0"),
        ("SortedSegmentSum", [i32([0, 0, 2])], "without gaps"),
        ("SortedSegmentRangeMax", [i32([1, 1, 2])], "rise from 0"),
        ("UnsortedSegmentSum", [i32([0, -1, 2])], "segment id -1 is out of range"),
        ("SparseUnsortedSegmentSum", [i32([-1]), i32([0])], "index -1 is out of range"),
    ],
)
def test_refusals(name, inputs, message):
    blobs = {f"x{i}": x for i, x in enumerate([DATA, *inputs])}
    with pytest.raises(OperatorError, match=message):
        c2jax.run(net(op(name, " ".join(blobs), "y")), blobs)


def test_traced_segment_ids_need_num_segments():
    with pytest.raises(OperatorError, match="num_segments"):
        jax.jit(ops.unsorted_segment_sum)(DATA, i32([0, 1, 0]))


def test_sorted_segments_of_varying_size_compile_once():
    made = net(op("SortedSegmentMean", "x ids", "y"))
    for size in (5, 6, 9):
        blobs = c2jax.Workspace({"x": np.ones((size, 2), np.float32), "ids": np.arange(size) // 2})
        with compilations() as seen:
            found = c2jax.gradients(made, blobs, {"y": np.ones((-(-size // 2), 2), np.float32)}, ["x"])["x"]
        assert size == 5 or not seen
        np.testing.assert_allclose(np.asarray(found)[:, 0], [0.5] * (size - 1) + [0.5 + size % 2 / 2])
