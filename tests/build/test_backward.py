import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import c2jax
from c2jax.build import CreateOperator, GradientSlice, Net
from c2jax.build.backward import GradientRegistry
from c2jax.proto import NetDef

X = np.float32([[0.5, -1], [2, 0.25]])
TABLE, IDS = np.arange(8, dtype=np.float32).reshape(4, 2), np.int32([3, 1])
blob = st.sampled_from("abc")


@example([("Mul", "a", "b", "b"), ("Mul", "a", "a", "b")])
@settings(derandomize=True, max_examples=10, deadline=None, database=None)
@given(st.lists(st.tuples(st.sampled_from(["Mul", "Sub", "Tanh", "Sin"]), blob, blob, blob), min_size=1, max_size=7))
def test_any_reuse_of_names_gives_the_true_gradient(steps):
    net = Net("random")
    for kind, x, y, out in steps * 2:
        getattr(net, kind)([x, y] if kind in ("Mul", "Sub") else x, out)
    net.Sum(["a", "b", "c"], "loss")
    ws = {"a": X, "b": X.T / 2, "c": -X / 3}
    wanted = c2jax.gradients(net.Proto(), ws, ["loss"], wrt=list(ws))
    gradients = net.AddGradientOperators(["loss"])
    result = c2jax.run(c2jax.load_net(net.Proto().SerializeToString()), ws)
    for name in map(str, net.external_inputs):
        found = result.fetch(str(gradients[name])) if name in gradients else np.zeros_like(X)
        np.testing.assert_allclose(found, wanted[name], rtol=1e-4, atol=1e-6)


def test_blobs_have_caffe2s_names():
    net = Net("named")
    net.FC(["x", "w", "b"], "h").Relu([], "h").SoftmaxWithLoss(["label"], ["p", "loss"])
    names = {"loss": "loss_autogen_grad", "h": "h_grad", "x": "x_grad", "w": "w_grad", "b": "b_grad"}
    assert net.AddGradientOperators(["loss"]) == names


@pytest.mark.parametrize(
    ("kind", "arguments", "pattern"),
    [
        ("SpatialBN", {}, "ddd.."),
        ("SigmoidCrossEntropyWithLogits", {}, "d."),
        ("LabelCrossEntropy", {}, "d."),
        ("Reshape", {}, "d."),
        ("WeightedSum", {}, "d.d."),
        ("WeightedSum", {"grad_on_w": 1}, "dddd"),
        ("SparseLengthsWeightedSum", {}, "s..."),
        ("SparseLengthsWeightedSum", {"grad_on_weights": 1}, "sd.."),
        ("Gather", {"axis": 1}, "d."),
        ("AffineChannel", {}, "d.."),
        ("AffineChannel", {"is_learnable": 1}, "ddd"),
        ("Conv", {"no_gradient_to_input": 1}, ".dd"),
        ("Conv", {"no_gradient_to_input": 0}, "ddd"),
        ("LayerNorm", {}, "d.."),
        ("CopyRowsToTensor", {}, "d.."),
        ("InferenceLSTM", {}, "....."),
        ("StopGradient", {}, "."),
        ("Accuracy", {}, ".."),
    ],
)
def test_which_inputs_get_a_dense_or_a_sparse_gradient(kind, arguments, pattern):
    op = CreateOperator(kind, [f"x{i}" for i in range(len(pattern))], "y", **arguments)
    gradients = GradientRegistry.GetGradientForOp(op, ["dy"])[1]
    assert "".join({str: "d", GradientSlice: "s"}.get(type(each), ".") for each in gradients) == pattern


def test_stop_and_zero_gradient():
    net = Net("stopped")
    net.Relu("x", "h").StopGradient([], "h").Mul("w", "y")
    net.ZeroGradient("unused", [])
    gradients = net.AddGradientOperators("y")
    assert set(gradients) == {"y", "w", "unused"}
    np.testing.assert_array_equal(c2jax.run(net, {"x": X, "w": X, "unused": X}).fetch("unused_grad"), 0 * X)


def test_a_given_gradient_is_not_overwritten():
    net = Net("seeded")
    net.Scale("x", "h", scale=2.0).Scale([], "y", scale=3.0)
    net.AddGradientOperators({"h": "dh", "y": "dy"})
    result = c2jax.run(net, {"x": X, "dh": X, "dy": X})
    np.testing.assert_allclose([result.fetch("x_grad"), result.fetch("dh")], [8 * X, X])


def test_lookups_of_one_table_join_their_slices():
    net = Net("sparse")
    net.Mul([net.Gather(["t", "ids"]), net.SparseLengthsSum(["t", "more", "lengths"])], "y")
    gradient = net.AddGradientOperators(["y"])["t"]
    unique = net.DeduplicateGradientSlices(gradient)
    ws = {"t": TABLE, "ids": IDS, "more": np.int32([0, 1, 1]), "lengths": np.int32([1, 2])}
    result, dense = c2jax.run(net, ws), np.zeros_like(TABLE)
    assert result.fetch(str(gradient.values)).shape == (5, 2)
    dense[result.fetch(str(unique.indices))] = result.fetch(str(unique.values))
    np.testing.assert_allclose(dense, c2jax.gradients(net.Proto(), ws, ["y"], wrt=["t"])["t"])


@pytest.mark.parametrize("twist", ["computed", "also dense", "ids overwritten"])
def test_a_lookup_is_dense_where_slices_would_not_do(twist):
    net = Net("dense")
    y = net.Gather([net.Sqr("t") if twist == "computed" else "t", "ids"])
    ys = [y, net.Sqr("t")] if twist == "also dense" else [y]
    if twist == "ids overwritten":
        net.Sub(["ids", "ids"], "ids")
    wanted = c2jax.gradients(net.Proto(), {"t": TABLE, "ids": IDS}, ys, wrt=["t"])["t"]
    assert net.AddGradientOperators(ys)["t"] == "t_grad"
    np.testing.assert_allclose(c2jax.run(net, {"t": TABLE, "ids": IDS}).fetch("t_grad"), wanted)


def test_a_backward_net_finds_its_forward_run_and_its_mask():
    train, test = (NetDef(op=[CreateOperator("Dropout", "x", "x", is_test=flag)]) for flag in (0, 1))
    backward = NetDef(op=GradientRegistry.GetBackwardPass(train.op, {"x": "dy"})[0])
    ws = c2jax.Workspace({"x": np.ones(64, np.float32), "dy": np.ones(64, np.float32)})
    with pytest.raises(c2jax.OperatorError, match="run it first"):
        c2jax.run(backward, ws)
    result = c2jax.run(backward, c2jax.run(test, c2jax.run(train, ws)))
    np.testing.assert_array_equal(result.fetch("x_grad"), result.fetch("x"))
    assert set(result.fetch("x")) == {0, 2}


def test_of_several_output_gradients_only_some_need_be_fed():
    op = CreateOperator("Split", "x", ["a", "b"], axis=0)
    net = NetDef(op=[op, *GradientRegistry.GetGradientForOp(op, ["da", "db"])[0]])
    np.testing.assert_array_equal(c2jax.run(net, {"x": X, "db": X[:1]}).fetch("x_grad"), [[0, 0], X[0]])
    with pytest.raises(c2jax.OperatorError, match="feed one"):
        c2jax.run(net, {"x": X})


def test_a_gradient_has_a_gradient():
    net = Net("second")
    net.Sin("x", "y")
    slope = net.Copy(net.AddGradientOperators(["y"])["x"], "slope")
    curvature = net.AddGradientOperators([slope])["x"]
    np.testing.assert_allclose(c2jax.run(net, {"x": X}).fetch(str(curvature)), -np.sin(X), rtol=1e-5)


def test_a_renamed_clone_still_runs():
    net = Net("original")
    net.Sqr("x", "x")
    net.AddGradientOperators(["x"])
    clone = net.Clone("clone", {"x": "z", "x_grad": "dz"})
    np.testing.assert_allclose(c2jax.run(clone, {"z": X}).fetch("dz"), 2 * X)


def test_mistakes_are_named():
    net = Net("wrong")
    net.extend_ops([CreateOperator("Rellu", "x", "h")])
    net.Sqr("h", "loss")
    with pytest.raises(c2jax.Error, match="did you mean 'loss'"):
        net.AddGradientOperators(["los"])
    with pytest.raises(c2jax.OperatorError, match="did you mean 'Relu'"):
        net.AddGradientOperators(["loss"])
    with pytest.raises(c2jax.OperatorError, match="one operator as `forward`"):
        c2jax.run(NetDef(op=[CreateOperator("Gradient", "x", "dx")]), {"x": X})
