import jax
import numpy as np
import pytest

from c2jax import BlobError, OperatorError, Workspace, check_gradients, gradients, ops, run
from tests.nets import compilations, net, normal, op

X = np.float32([1, -2, 3])


def test_goes_through_in_place_operators_overwritten_blobs_and_shared_weights():
    cubed = net(op("Mul", "x w", "x"), op("Mul", "x w", "x"), op("Mul", "x w", "y"), op("Relu", "y", "y"))
    got = gradients(cubed, {"x": X, "w": np.float32([2, 2, 2]), "unused": X}, {"y": X}, ["x", "w", "unused"])
    assert {name: g.tolist() for name, g in got.items()} == {"x": [8, 0, 24], "w": [12, 0, 108], "unused": [0, 0, 0]}


def test_reaches_blobs_that_the_net_computes_and_compiles_once():
    chain = net(op("Scale", "x", "h", scale=3.0), op("Sqr", "h", "y"))
    gradients(chain, {"x": X}, ["y"], ["h", "x"])
    with compilations() as seen:
        got = gradients(chain, {"x": X}, ["y"], ["h", "x"])
    np.testing.assert_array_equal([got["h"], got["x"]], [6 * X, 18 * X])
    assert not seen


def test_goes_through_host_operators():
    positive = net(op("GT", "x zero", "mask"), op("BooleanMask", "x mask", "kept"), op("Sqr", "kept", "y"))
    assert gradients(positive, {"x": X, "zero": [0.0]}, "y", "x")["x"].tolist() == [2, 0, 6]


@pytest.mark.parametrize(
    ("kinked", "x", "want"),
    [
        (op("Relu", "x", "y"), [0, 1], [0, 1]),
        (op("Abs", "x", "y"), [0, -1], [0, -1]),
        (op("Clip", "x", "y", min=0.0, max=1.0), [0, 0.5, 1], [0, 1, 0]),
        (op("MaxPool", "x", "y", kernel=2), [[[[1, 1, 0], [1, 0, 0]]]], [[[[1 / 3, 4 / 3, 0], [1 / 3, 0, 0]]]]),
        (op("MaxPool", "x", "y", global_pooling=1), [[[[1, 1], [1, 0]]]], [[[[1 / 3, 1 / 3], [1 / 3, 0]]]]),
        (op("StopGradient", "x", "y"), [1], [0]),
    ],
    ids=lambda value: getattr(value, "type", ""),
)
def test_kinks_pass_nothing_and_ties_share(kinked, x, want):
    np.testing.assert_allclose(gradients(net(kinked), {"x": np.float32(x)}, ["y"], ["x"])["x"], want, rtol=1e-6)


def test_spatial_bn_in_training_is_differentiated_through_the_batch_statistics():
    bn = net(op("SpatialBN", "x s b mean var", "y mean var saved_mean saved_inverse", is_test=0, epsilon=1e-12))
    x, dy, one = normal(4, 1, 2, 2), normal(4, 1, 2, 2, seed=1), np.float32([1])
    got = gradients(bn, {"x": x, "s": one, "b": one, "mean": one, "var": one}, {"y": dy}, ["x"])["x"]
    unit = (x - x.mean()) / x.std()
    np.testing.assert_allclose(got, (dy - dy.mean() - unit * (dy * unit).mean()) / x.std(), atol=1e-5)


def test_dropout_uses_the_mask_that_a_run_of_this_workspace_draws():
    dropout, ws = net(op("Dropout", "x", "y mask", ratio=0.5, is_test=0)), Workspace({"x": np.ones(64, "f")}, seed=9)
    np.testing.assert_array_equal(gradients(dropout, ws, ["y"], ["x"])["x"], run(dropout, ws)["y"])


@pytest.mark.parametrize(
    ("cotangents", "wrt", "message"),
    [
        (["y"], ["ids"], "'ids' is int64.*cast it"),
        (["y"], ["tabel"], "did you mean 'table'"),
        (["best"], ["table"], "'best' is int64"),
        (["z"], ["table"], "no blob 'z'"),
        ({"y": normal(2, 3)}, ["table"], r"gradient of 'y' is float32\[2,3\], but that blob is float32\[3,2\]"),
    ],
)
def test_refuses_what_has_no_gradient(cotangents, wrt, message):
    lookup = net(op("Gather", "table ids", "y"), op("ArgMax", "y", "best"))
    with pytest.raises((BlobError, OperatorError), match=message):
        gradients(lookup, {"table": normal(4, 2), "ids": [0, 1, 1]}, cotangents, wrt)


def test_a_maximum_keeps_its_gradient_when_xla_fuses_what_comes_before_it():
    x, scale = normal(3, 4, 9, 7), normal(4)
    pooled = net(op("AffineChannel", "x scale bias", "h"), op("MaxPool", "h", "y", global_pooling=1))
    found = gradients(pooled, {"x": x, "scale": scale, "bias": normal(4, seed=1)}, ["y"], ["x"])["x"]
    scaled = x * scale[:, None, None]
    np.testing.assert_array_equal(found, (scaled == scaled.max((2, 3), keepdims=True)) * scale[:, None, None])


def test_an_unused_part_of_a_split_has_a_gradient_of_zeros():
    parts = net(op("Split", "x", "head tail", axis=0, split=[2, 1]))
    assert gradients(parts, {"x": X}, ["head"], ["x"])["x"].tolist() == [1, 1, 0]


def test_a_host_operator_without_a_derivative_refuses_a_gradient_that_reaches_it():
    blobs, joined = {"mask": [True], "x": [2.0]}, op("BooleanUnmask", "mask x", "h")
    with pytest.raises(OperatorError, match=r"BooleanUnmask.*StopGradient"):
        gradients(net(joined, op("Mul", "h x", "y")), blobs, ["y"], ["x"])
    assert gradients(net(joined, op("StopGradient", "h", "h"), op("Mul", "h x", "y")), blobs, ["y"], ["x"])["x"] == 2
    assert np.isnan(jax.jvp(lambda x: ops.boolean_unmask(np.array([True]), x), [np.ones(1)], [np.ones(1)])[1])


def test_gradients_inside_a_callers_mesh():
    with jax.set_mesh(jax.make_mesh((1,), ("batch",))):
        assert gradients(net(op("Sqr", "x", "y")), {"x": [3.0]}, ["y"], ["x"])["x"] == 6
        assert check_gradients(net(op("Sqr", "x", "y")), {"x": [3.0]}, ["y"]).ok
