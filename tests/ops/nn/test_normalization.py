import jax
import numpy as np
import pytest

import c2jax
from c2jax import ops
from c2jax.build import Net
from c2jax.errors import OperatorError

X = np.arange(1, 7, dtype=np.float32).reshape(3, 2, 1)
SCALE, BIAS, MEAN, VAR = WEIGHTS = np.array([[2, 3], [1, -1], [0.5, 1], [2, 4]], np.float32)


def pull_back(function, *inputs):
    """The gradients, flat, for the cotangent 1, 2, 3, ..."""

    def loss(*inputs):
        y = function(*inputs).ravel()
        return y @ np.arange(1, y.size + 1, dtype=np.float32)

    return np.concatenate(jax.jit(jax.grad(loss, range(len(inputs))))(*inputs), axis=None)


def test_training_gradients_are_caffe2s():
    got = pull_back(lambda *inputs: ops.spatial_bn(*inputs, MEAN, VAR)[0], X**2, SCALE, BIAS)
    want = [-0.05727, -0.04638, 0.08591, 0.07422, -0.02864, -0.02783, 4.8107, 4.84873, 9, 12]
    np.testing.assert_allclose(got, want, atol=1e-4)


def test_an_empty_batch_leaves_the_running_statistics():
    y, *statistics = ops.spatial_bn(X[:0], *WEIGHTS)
    assert y.shape == (0, 2, 1)
    np.testing.assert_array_equal(statistics, [MEAN, VAR, [0, 0], [0, 0]])


def test_the_mean_and_variance_of_nothing_are_zero():
    _, mean, deviation = ops.layer_norm(X[..., :0], epsilon=0.25)
    assert (mean.tolist(), deviation.tolist()) == ([[0]] * 3, [[0.5]] * 3)
    _, mean, inverse = ops.group_norm(X[..., :0], SCALE, BIAS, group=1, epsilon=0.25)
    assert (mean.tolist(), inverse.tolist()) == ([[0]] * 3, [[2]] * 3)


def test_one_sample_spoils_the_running_variance_but_no_gradient():
    assert np.isnan(jax.jit(ops.spatial_bn)(X[:1], *WEIGHTS)[2]).all()
    _, pull = jax.vjp(lambda x: ops.spatial_bn(x, *WEIGHTS), X[:1])
    assert not np.any(pull((X[:1], *np.zeros((4, 2), np.float32))))


def test_statistics_survive_a_large_mean():
    np.testing.assert_allclose(jax.jit(ops.spatial_bn)(X + 1e4, *WEIGHTS)[4], (8 / 3) ** -0.5, rtol=1e-4)


def test_half_precision_keeps_its_dtype_and_does_not_overflow():
    y, _, var, _, _ = jax.jit(ops.spatial_bn)((X * 1000).astype(np.float16), *WEIGHTS)
    assert (y.dtype, var.dtype) == (np.float16, np.float32)
    np.testing.assert_allclose(y.ravel(), [-1.449, -4.674, 1, -1, 3.449, 2.674], rtol=2e-3)


def test_affine_channel_is_frozen_by_caffe2s_rule():
    frozen = pull_back(lambda *inputs: ops.affine_channel(*inputs, caffe2_gradient=True), X, SCALE, BIAS)
    assert frozen.tolist() == [2, 6, 6, 12, 10, 18, 0, 0, 0, 0]


def test_normalizing_zeros():
    x = np.array([[0, 0], [3, -4]], np.float32)
    np.testing.assert_allclose(ops.normalize(x), [[0, 0], [0.6, -0.8]], rtol=1e-6)
    np.testing.assert_allclose(ops.normalize_l1(x), [[0, 0], [3 / 7, -4 / 7]], rtol=1e-6)
    np.testing.assert_allclose(pull_back(ops.normalize, x), [1e12, 2e12, 0.768, 0.576], rtol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.spatial_bn(X, *WEIGHTS, order="NHWC"), "'scale' has 2 values for 1 channels"),
        (lambda: ops.spatial_bn(X, *WEIGHTS, epsilon=0.0), "must be positive"),
        (lambda: ops.spatial_bn(X, *WEIGHTS, num_batches=2), "'sums' and 'sumsq'"),
        (lambda: ops.group_norm(X, SCALE, BIAS), "group 32 must divide"),
        (lambda: ops.layer_norm(X, elementwise_affine=True), "needs a scale and a bias"),
        (lambda: ops.lrn(X, size=0), "must be positive"),
        (lambda: ops.normalize(X, axis=3), "out of range"),
    ],
)
def test_refuses(call, message):
    with pytest.raises(OperatorError, match=message):
        call()


def test_affine_nd_scales_clips_and_trains_only_its_input():
    built = Net("video")
    gradients = built.AddGradientOperators([built.AffineNd(["x", "scale", "bias"], "y")])
    blobs = {"x": np.ones((1, 2, 1, 1, 1), np.float32), "scale": np.float32([2, 3]), "bias": np.float32([1, -1])}
    after = c2jax.run(built, blobs)
    assert set(map(str, gradients)) == {"x", "y"}
    assert after.fetch("y").ravel().tolist() == [3, 2] and after.fetch("x_grad").ravel().tolist() == [2, 3]
