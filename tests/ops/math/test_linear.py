import numpy as np
import pytest

from c2jax import ops
from c2jax.errors import OperatorError


def ones(*shapes):
    return [np.ones(shape, np.float32) for shape in shapes]


def test_fc_takes_an_empty_batch():
    assert ops.fc(*ones((0, 3), (2, 3), 2)).shape == (0, 2)


@pytest.mark.parametrize(
    ("function", "shapes", "message"),
    [
        (ops.fc, [(2, 4), (5, 3), 5], "take 3 features, but its input has 4"),
        (ops.fc, [(2, 3), (5, 3), 1], "vector of 5"),
        (ops.mat_mul, [(2, 3), (4, 2)], "3 and 4"),
        (ops.mat_mul, [(2, 3), (3, 4), 9], "8 elements"),
        (ops.batch_mat_mul, [(2, 2, 3), (3, 4)], "set broadcast=1"),
        (ops.batch_mat_mul, [(2, 2, 3), (5, 3, 4)], "do not broadcast"),
        (ops.elementwise_linear, [(2, 3), 1, 1], "vectors of 3"),
    ],
)
def test_refusals(function, shapes, message):
    with pytest.raises(OperatorError, match=message):
        function(*ones(*shapes))
