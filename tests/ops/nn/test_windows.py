import numpy as np
import pytest

from c2jax import OperatorError, ops
from tests.nets import normal

X = normal(1, 2, 7, 6)


@pytest.mark.parametrize(
    ("arguments", "size"),
    [
        ({"kernel": 2, "kernels": [2, 3]}, (6, 4)),
        ({"kernel": 3, "pad_t": 1, "stride_h": 2}, (5, 4)),
        ({"kernel": 3, "stride": 2, "pad": 1, "legacy_pad": 3}, (4, 4)),
        ({"kernel": 4, "stride": 2, "legacy_pad": 2}, (4, 3)),
        ({"kernel": 3, "global_pooling": True}, (1, 1)),
        ({"kernels": [9, 9], "global_pooling": True}, (1, 1)),
    ],
)
def test_window_sizes_are_caffe2s(arguments, size):
    assert ops.max_pool(X, **arguments).shape[2:] == size


def test_global_pooling_leaves_a_matrix_alone():
    np.testing.assert_array_equal(ops.average_pool(X[0, 0], global_pooling=True), X[0, 0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.max_pool(X), "positive kernel"),
        (lambda: ops.max_pool(X, kernel=7), "does not fit"),
        (lambda: ops.max_pool(X, kernel=2, pad=2), "smaller than its kernel"),
        (lambda: ops.conv(X, normal(4, 2, 3, 3), kernel=5), "its filter is"),
        (lambda: ops.conv(X, normal(4, 2, 3, 3), normal(3)), "bias"),
        (lambda: ops.conv_transpose(X[:, :, :0], normal(2, 2, 3, 3)), "no pixels"),
    ],
)
def test_refuses_windows_that_make_no_sense(call, message):
    with pytest.raises(OperatorError, match=message):
        call()


def test_a_mistyped_argument_names_the_nearest():
    with pytest.raises(TypeError, match="did you mean 'stride'"):
        ops.max_pool(X, kernel=2, strid=2)


@pytest.mark.parametrize(
    ("shapes", "kind", "message"),
    [([], 2, "need a summand"), ([(2,), (2, 2, 3, 3)], 1, "takes none"), ([(2, 1, 1)], 3, "shape"), ([], 4, "be 1")],
)
def test_conv_fusion_refuses_inputs_that_do_not_fit_its_type(shapes, kind, message):
    with pytest.raises(OperatorError, match=message):
        ops.conv_fusion(normal(2, 2, 3, 3), normal(2, 2, 1, 1), *(normal(*shape) for shape in shapes), fusion_type=kind)
