"""Ties, empty tensors and refusals of reductions and rankings. The expected values are real Caffe2's."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from c2jax import ops
from c2jax.errors import OperatorError

X = np.float32([[0, 0, 0], [-1, 2, 2]])


@pytest.mark.parametrize(
    ("function", "want"),
    [
        (lambda x: ops.reduce_max(x, axes=[1], caffe2_gradient=True), [[1, 1, 1], [0, 1, 1]]),
        (lambda x: ops.reduce_min(x, axes=[1], caffe2_gradient=True), [[1, 1, 1], [1, 0, 0]]),
        (lambda x: ops.reduce_l1(x, axes=[1]), [[0, 0, 0], [-1, 1, 1]]),
        (lambda x: ops.reduce_l2(x, axes=[1], caffe2_gradient=True), [[1, 1, 1], [-1 / 3, 2 / 3, 2 / 3]]),
        (lambda x: ops.reduce_back_max(x, np.int32([2, 0]), caffe2_gradient=True), [[1, 1, 0], [0, 0, 0]]),
        (lambda x: ops.top_k(x, k=1)[0], [[1, 0, 0], [0, 1, 0]]),
    ],
)
def test_gradients_at_ties(function, want):
    assert_allclose(jax.jit(jax.grad(lambda x: function(x).sum()))(X), want, rtol=1e-6)


def test_reductions_of_nothing():
    empty = np.ones((2, 0), np.float32)
    assert_array_equal(ops.reduce_mean(empty), [[0]])
    assert_array_equal(ops.reduce_max(empty), [[np.finfo(np.float32).min]])
    assert_array_equal(ops.reduce_back_max(empty), [0, 0])
    assert_array_equal(ops.arg_max(empty), [[0], [0]])
    assert_array_equal(ops.top_k(empty, k=1)[1], [[-1], [-1]])


def test_length_zero_gives_the_first_element():
    assert_array_equal(jax.jit(ops.reduce_back_sum)(X + 5, np.int32([0, 2])), [5, 11])


def test_integers_keep_their_dtype_and_round_toward_zero():
    with jax.enable_x64(True):
        mean = ops.reduce_back_mean(np.int32([1, 2, -8]))
    assert (mean.dtype, mean.item()) == (np.int32, -1)


def test_top_k_pads_and_ranks_equal_elements_in_order():
    values, indices, flat = jax.jit(lambda x: ops.top_k(x, k=6))(np.float32([[1, 3, 3, -0.0, 0.0]]))
    assert_array_equal(values, [[3, 3, 1, 0, 0, 0]])
    assert_array_equal(indices, [[1, 2, 0, 3, 4, -1]])
    assert_array_equal(flat, indices[0])


def test_nan_is_the_maximum_only_when_it_comes_first():
    assert_array_equal(jax.jit(ops.arg_max)(np.float32([[1, np.nan, 3], [np.nan, 1, 3]])), [[2], [0]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.reduce_sum(X, axes=[2]), "axis 2 is out of range"),
        (lambda: ops.reduce_front_sum(X, num_reduce_dim=3), "between 0 and 2"),
        (lambda: ops.reduce_back_sum(X, np.int32([1])), "needs 2 lengths"),
        (lambda: ops.reduce_back_sum(X, np.int32([1, 4])), "length 4 is out of range"),
        (lambda: ops.lp_norm(X, p=3), "1 or 2"),
        (lambda: ops.top_k(X), "at least 1"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(OperatorError, match=message):
        call()


@pytest.mark.parametrize("reduce", [ops.reduce_max, ops.reduce_min])
def test_an_extreme_of_many_keeps_a_nan(reduce):
    x = np.ones((2, 5000), np.float32)
    x[0, 7] = np.nan
    np.testing.assert_array_equal(jax.jit(lambda x: reduce(x, axes=[1], keepdims=False))(x), [np.nan, 1])
