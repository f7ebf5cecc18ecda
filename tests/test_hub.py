"""A `Model` as a pytree, in place of a net, and as what everything else gives."""

import pickle

import jax
import numpy as np
import optax
import pytest

import c2jax
from c2jax import Model, Workspace
from c2jax.build import ModelHelper, brew, optimizer
from c2jax.build.errors import ModelError
from c2jax.layers import ImportedModel
from tests.nets import net, op

X = np.random.default_rng(0).normal(size=(8, 2)).astype(np.float32)
KEY = jax.random.key(3)


def linear():
    ops = op("FC", "x w b", "h"), op("Reshape", "h shape", "y old")
    return Model(net(*ops, outputs="y"), {"w": [[1.0, 2.0]], "b": [0.5], "shape": np.int64([-1])})


def test_optax_trains_it_with_one_trace():
    model, adam, traces = linear(), optax.adam(0.2), []

    @jax.jit
    def step(model, state):
        traces.append(1)
        updates, state = adam.update(jax.grad(lambda model: ((model(X) - X[:, 0]) ** 2).mean())(model), state)
        return optax.apply_updates(model, updates), state

    state = adam.init(model)
    for _ in range(150):
        model, state = step(model, state)
    np.testing.assert_allclose(model(X), X[:, 0], atol=0.01)
    assert len(traces) == 1
    assert list(model.params) == ["w", "b", "shape"]


def test_models_of_one_net_have_one_structure_unless_their_integers_differ():
    mean = jax.tree.map(lambda a, b: (np.asarray(a) + b) / 2, linear(), linear().with_params({"b": [1.5]}))
    np.testing.assert_allclose(jax.device_get(mean)(X), linear()(X) + 0.5, atol=1e-6)
    assert jax.tree.structure(linear()) != jax.tree.structure(linear().with_params({"shape": np.int64([-1, 1])}))
    assert [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(linear())] == ["['b']", "['w']"]
    assert jax.vmap(lambda b: linear().with_params({"b": b})(X))(np.float32([[0], [1]])).shape == (2, 8)


def test_it_runs_where_jax_has_put_it():
    device = jax.devices()[-1]
    assert jax.device_put(linear(), device)(X).devices() == {device}


def test_no_gradient_moves_running_statistics():
    params = {name: np.float32([1, 2]) for name in ("s", "b", "mean", "var")}
    model = Model(net(op("SpatialBN", "x s b mean var", "y", is_test=1)), params)
    grads = jax.grad(lambda model: model(X[..., None, None]).sum())(model).params
    assert [bool(np.any(grads[name])) for name in params] == [True, True, False, False]


def test_it_goes_where_a_net_does():
    model, want = linear(), X @ [1, 2] + 0.5
    np.testing.assert_allclose(c2jax.as_function(model)({"x": X, "b": [1.5]})["y"], want + 1, rtol=1e-6)
    np.testing.assert_allclose(c2jax.gradients(model, {"x": X}, ["y"], ["w"])["w"], [X.sum(0)], rtol=1e-5)
    assert "FC" in str(c2jax.plan(model, {"x": jax.ShapeDtypeStruct((4, 2), "float32")}))
    after = c2jax.run(model, Workspace({"x": X}))
    c2jax.run(net(op("Scale", "w", "w", scale=2.0)), after, donate=True, mode="compiled")
    np.testing.assert_allclose(model(X), want, rtol=1e-6)


def test_its_limits_go_with_it():
    greedy = Model(net(op("ConstantFill", "x", "y", extra_shape=[2**17, 2**17])), {})
    for call in lambda: c2jax.run(greedy, {"x": X}), lambda: c2jax.as_function(greedy)({"x": X}):
        with pytest.raises(c2jax.OperatorError, match="C2JAX_MAX_BYTES"):
            call()


def test_a_saved_model_is_the_same(tmp_path):
    params = {"w": np.float64([1 + 1e-12]), "words": np.array([b"a"], object), "half": np.float16([3])}
    model = Model(net(op("Mul", "x w", "y"), op("Copy", "words", "z"), op("Add", "half u", "v")), params)
    (tmp_path / "folder").mkdir()
    for path in tmp_path / "new" / "model", tmp_path / "folder", tmp_path / "folder":
        model.save(path)
        loaded = c2jax.load_model(path)
        assert jax.tree.structure(loaded) == jax.tree.structure(model)
        assert (loaded.inputs, loaded.outputs) == (["x", "u"], ["y", "z", "v"])
        assert {n: (x.dtype, x.tolist()) for n, x in loaded.params.items()} == {
            n: (x.dtype, x.tolist()) for n, x in params.items()
        }
    for path, message in (tmp_path, "holds other files"), (tmp_path / "m.onnx", "export_onnx"):
        with pytest.raises(c2jax.Error, match=message):
            model.save(path)


@pytest.mark.usefixtures("compiled")  # in which a run tries to repeat the last
def test_one_key_draws_alike_everywhere():
    model, blobs = Model(net(op("Dropout", "x", "y mask"), outputs="y"), {}), {"x": X}
    want = model(X, key=KEY)
    same = [
        jax.jit(lambda model, key: model(X, key=key))(model, KEY),
        c2jax.as_function(model)(blobs, key=KEY)["y"],
        c2jax.run(model, blobs, key=jax.random.PRNGKey(3))["y"],
        c2jax.run(model.net, Workspace(blobs, seed=KEY))["y"],
        jax.jit(lambda key: c2jax.run(model.net, Workspace(blobs, seed=key))["y"])(KEY),
        c2jax.gradients(model, blobs, ["y"], ["x"], key=KEY)["x"] * X,
        ImportedModel(model)(X, key=KEY),
    ]
    assert all(np.array_equal(got, want) for got in same)
    assert not np.array_equal(model(X, key=jax.random.key(4)), want)
    with pytest.raises(TypeError, match="one PRNG key"):
        model(X, key=3)


def test_float64_is_rounded_where_it_meets_float32_everywhere():
    ops = op("Sub", "x start", "d"), op("FC", "d w b", "y")
    model = Model(net(*ops, outputs="y"), {"w": [[2.0]], "b": [0.0]})
    blobs = {"x": np.float64([[1e9 + 1]]), "start": np.float64([[1e9]])}
    results = [model(blobs), c2jax.run(model, blobs), c2jax.as_function(model)(blobs)]
    with jax.enable_x64(True):
        results.append(c2jax.as_function(model)(blobs))
    assert [(each["y"].item(), each["y"].dtype) for each in results] == [(2, np.float32)] * 4
    assert c2jax.gradients(model, blobs, ["y"], ["w"])["w"].item() == 1
    with pytest.raises(c2jax.OperatorError, match="mix"):
        c2jax.run(model, blobs | {"w": np.float64([[2]])})


def test_float64_stays_whole_in_an_operator_that_only_hands_it_on():
    ops = op("PackRecords", "a b", "packed", fields=["a", "b"]), op("UnPackRecords", "packed", "c d", fields=["a", "b"])
    ops += op("ResizeLike", "a b", "e"), op("NanCheck", "a b", "f"), op("ScatterWeightedSum", "a b i a zero", "a")
    after = c2jax.run(net(*ops), {"a": np.float64([1 + 1e-12]), "b": [1.0], "zero": [0.0], "i": [0]})
    assert [after.fetch(name).item() for name in "cefa"] == [1 + 1e-12] * 4


def classifier():
    helper = ModelHelper("classifier")
    x = brew.spatial_bn(helper, helper.ExpandDims("x", "image", dims=[2, 3]), "bn", 2, is_test=False)
    logits = brew.fc(helper, brew.dropout(helper, x, x, is_test=False), "logits", 2, 2)
    prob, _ = helper.SoftmaxWithLoss([logits, "label"], ["prob", "loss"])
    brew.accuracy(helper, [prob, "label"], "accuracy")
    return helper


def test_a_net_for_training_gives_its_predictions_in_test_mode():
    helper, data = classifier(), {"x": np.float64(X), "label": np.int32(X[:, 0] > 0)}
    assert helper.to_model()(X).shape == (8, 2)
    helper.AddGradientOperators(["loss"])
    optimizer.build_sgd(helper, 0.5)
    result = pickle.loads(pickle.dumps(c2jax.train(helper, data, epochs=5, key=KEY, progress=False)))
    ws = {name: result.workspace.fetch(name) for name in result.workspace}
    normal = (X - ws["bn_rm"]) / np.sqrt(ws["bn_riv"] + 1e-5) * ws["bn_s"] + ws["bn_b"]
    logits = normal @ ws["logits_w"].T + ws["logits_b"]
    for model in result.to_model(), helper.to_model(result.workspace | data):
        assert (model.inputs, model.outputs) == (["x"], ["prob"])
        np.testing.assert_allclose(model(X), jax.nn.softmax(logits), atol=1e-5)
    np.testing.assert_allclose(result.to_model(["logits"], inputs=["bn"])(normal), logits, atol=1e-5)
    with pytest.raises(ModelError, match="pass the workspace"):
        helper.to_model()
    with pytest.raises(c2jax.BlobError, match="lacks the parameters 'bn_s'"):
        helper.to_model({})


def test_what_a_reader_writes_is_an_input_and_an_unclear_prediction_is_asked_for():
    helper = ModelHelper("reading")
    x, target = helper.net.TensorProtosDBInput("reader", ["x", "target"], batch_size=8)
    error = helper.net.Sub([brew.fc(helper, x, "y", 2, 1), target])
    helper.net.AveragedLoss(helper.net.Sqr(error), "loss")
    with pytest.raises(c2jax.BlobError, match="is not clear"):
        helper.to_model()
    assert helper.to_model(outputs=["y"]).inputs == ["x"]


def test_scan_carries_a_workspace_as_a_loop_of_runs_does():
    helper = classifier()
    helper.AddGradientOperators(["loss"])
    optimizer.build_sgd(helper, 0.5, momentum=0.9)
    batches = {"x": X.reshape(2, 4, 2), "label": np.int32(X[:, 0] > 0).reshape(2, 4)}
    want = start = c2jax.run(helper.param_init_net, Workspace(seed=KEY))
    losses = []
    for index in range(2):
        want = c2jax.run(helper.net, want | {name: x[index] for name, x in batches.items()})
        losses.append(want["loss"])
    got, measures = jax.lax.scan(c2jax.as_step(helper.net, ["loss"]), start, batches)
    np.testing.assert_allclose(measures["loss"], losses, rtol=1e-5)
    assert got.keys() == start.keys()
    for name in "logits_w", "bn_rm", "optimizer_iteration":
        np.testing.assert_allclose(got[name], want[name], atol=1e-5)
    with pytest.raises(c2jax.BlobError, match="did you mean 'label'"):
        c2jax.as_step(helper.net)(want, {"x": X, "labels": X})
    with pytest.raises(c2jax.BlobError, match=r"Workspace\(blobs, seed=key\)"):
        c2jax.as_step(helper.net)(Workspace(dict(start)), batches)
