"""Dtypes, distributions and refusals of fills. The expected values are real Caffe2's."""

import jax
import numpy as np
import pytest

from c2jax import ops
from c2jax.errors import OperatorError

KEY = jax.random.key(0)
SHAPE = (100, 50, 3, 2)


@pytest.mark.parametrize(
    ("arguments", "dtype"),
    [({}, np.float32), ({"value": 5}, np.int64), ({"value": 1, "dtype": 5}, bool), ({"dtype": 4}, object)],
)
def test_constant_dtype(arguments, dtype):
    with jax.enable_x64(True):
        assert ops.constant_fill(shape=[2], **arguments).dtype == dtype


def test_a_constant_compiles_as_a_broadcast():
    traced = jax.make_jaxpr(lambda x: ops.add(x, ops.constant_fill(x, value=1.0)))(np.ones((9, 9), np.float32))
    assert "broadcast_in_dim" in str(traced) and not traced.consts


def test_given_floats_are_not_copied():
    values = np.zeros(6, np.float32)
    assert np.shares_memory(ops.given_tensor_fill(values=values, shape=[2, 3]), values)


@pytest.mark.parametrize(
    ("fill", "arguments", "mean", "std", "kurtosis"),
    [
        (ops.uniform_fill, {"min": -1.0, "max": 3.0}, 1, 4 / 12**0.5, 1.8),
        (ops.uniform_int_fill, {"min": -1, "max": 1}, 0, (2 / 3) ** 0.5, 1.5),
        (ops.uniform_int_fill, {"max": 2**31 - 1}, 2**30, 2**31 / 12**0.5, 1.8),
        (ops.gaussian_fill, {"mean": 2.0, "std": 0.5}, 2, 0.5, 3),
        (ops.xavier_fill, {}, 0, (1 / 300) ** 0.5, 1.8),
        (ops.msra_fill, {}, 0, (2 / 600) ** 0.5, 3),
    ],
)
def test_distributions(fill, arguments, mean, std, kurtosis):
    z = (np.float64(jax.jit(lambda key: fill(key=key, shape=SHAPE, **arguments))(KEY)) - mean) / std
    assert abs(z.mean()) < 0.02 and abs(z.std() - 1) < 0.02 and abs((z**4).mean() - kurtosis) < 0.15


def test_draws_are_independent_of_their_neighbours_and_of_near_keys():
    draw = jax.jit(lambda key: ops.uniform_fill(key=key, shape=[40_002]))
    draws = [np.asarray(draw(np.uint32(words))) for words in ([0, 0], [0, 1], [1, 0], [1, 1])]
    correlations = np.corrcoef([x[lag : lag + 40_000] for x in draws for lag in range(3)])
    assert abs(correlations - np.eye(12)).max() < 0.02


def test_crossed_bounds_leave_no_rows():
    assert ops.uniform_int_fill(np.ones((3, 2)), np.int32(2), np.int32(1), key=KEY).shape == (0, 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.constant_fill(np.ones(2), shape=[2]), "leave one out"),
        (lambda: ops.constant_fill(extra_shape=[2]), "need an input"),
        (lambda: ops.constant_fill(shape=2), "must be a list"),
        (lambda: ops.constant_fill(shape=[-1]), "negative"),
        (lambda: ops.constant_fill(value=300, dtype=6), "fit in uint8"),
        (lambda: ops.constant_fill(value=b"a"), "asks for numbers"),
        (lambda: ops.given_tensor_fill(values=np.ones(1), shape=[2]), "needs 2 values, but it has 1"),
        (lambda: ops.given_tensor_int_fill(values=np.array([2**40])), "fit in int32"),
        (lambda: ops.uniform_fill(key=KEY, min=1.0), "below max"),
        (lambda: ops.msra_fill(key=KEY, shape=[3]), "at least 2 dimensions"),
        (lambda: ops.range(0, 5, 0), "must not be 0"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(OperatorError, match=message):
        call()
