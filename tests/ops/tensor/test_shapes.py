import jax
import numpy as np
import pytest

from c2jax import ops
from c2jax.errors import OperatorError

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


@pytest.mark.parametrize(
    ("before", "asked", "after"),
    [((3, 0), [0, -1], (0, 0)), ((0, 3), [3, 0], (3, 0)), ((0, 3), [-1, 3], (0, 3)), ((1,), [], ())],
)
def test_reshape_of_nothing_takes_zeros_literally(before, asked, after):
    assert ops.reshape(np.zeros(before, np.float32), shape=asked)[0].shape == after


def test_old_shape_has_the_dtype_of_the_new_one():
    with jax.enable_x64(True):
        assert ops.reshape(X, shape=[-1])[1].dtype == np.int64
        assert ops.reshape(X, np.array([-1], np.int32))[1].dtype == np.int32


def test_shapes_stay_constants_while_tracing():
    flat = jax.eval_shape(lambda x: ops.reshape(x, np.append(ops.shape(x)[:1], -1))[0], X)
    assert flat.shape == (2, 12)


def test_slice_takes_any_bounds_on_an_empty_axis():
    assert ops.slice(np.zeros((0, 3), np.float32), starts=[-3, 1], ends=[2, 2]).shape == (0, 1)


def test_concat_quirks():
    volume = np.zeros((1, 2, 3, 4, 5), np.float32)
    assert ops.concat(volume, volume, order="NHWC")[0].shape == (1, 2, 3, 8, 5)
    assert ops.concat(X, X, add_axis=True)[0].shape == (2, 6, 4)
    assert ops.concat(X[0, 0], X[0, :, :1], axis=0)[0].tolist() == [0, 1, 2, 3, 0, 4, 8]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.shape(X, axes=[-1]), "at least 0"),
        (lambda: ops.reshape(X), "needs 'shape'"),
        (lambda: ops.reshape(X, [24], shape=[24]), "drop one"),
        (lambda: ops.reshape(X, [24.0]), "must be integer"),
        (lambda: ops.reshape(X, shape=[-1, -1]), "one -1"),
        (lambda: ops.reshape(X, shape=[5, -1]), "24 elements do not fit"),
        (lambda: ops.reshape(X, shape=[0, 0, 0, 0]), "24 elements do not fit"),
        (lambda: ops.reshape(X[:0], shape=[2, 2]), "0 elements do not fit"),
        (lambda: ops.squeeze(X, dims=[1]), "must all be 1"),
        (lambda: ops.expand_dims(X, dims=[4]), "below 4"),
        (lambda: ops.prepend_dim(X, dim_size=4), "must divide"),
        (lambda: ops.transpose(X, axes=[1, 0]), "each of 3 axes"),
        (lambda: ops.expand(X, [5]), "do not broadcast"),
        (lambda: ops.tile(X, tiles=2), "needs 'axis'"),
        (lambda: ops.numpy_tile(X, [1, -1, 1]), "-1 copies"),
        (lambda: ops.slice(X, starts=[1, 1], ends=[2, 2]), "one Slice for each"),
        (lambda: ops.slice(X, starts=[0, 2], ends=[-1, 1]), "2 to 1 is no range"),
        (lambda: ops.concat(X, X[:1]), "every dimension but axis 1"),
        (lambda: ops.concat(X, X.astype(np.int32)), "mix float32 and int32"),
        (lambda: ops.concat(X, X, axis=1, order="NCHW"), "drop one"),
        (lambda: ops.split(X, num_outputs=2), "equal pieces"),
        (lambda: ops.split(X, [1, 1]), "sum to 3"),
    ],
)
def test_refuses(call, message):
    with pytest.raises(OperatorError, match=message):
        call()


@pytest.mark.parametrize(
    ("inputs", "shape"),
    [([np.int32([2])], (2, 6, 4)), ([np.int64([2])], (4, 3, 4)), ([np.int64([2]), np.int64([-1])], (2, 3, 8))],
)
def test_tile_with_an_int64_count_ignores_its_argument_axis(inputs, shape):
    assert ops.tile(X, *inputs, axis=1).shape == shape
