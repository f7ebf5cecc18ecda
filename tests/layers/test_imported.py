import pickle

import jax
import numpy as np
import optax
import pytest
from flax import nnx

import c2jax
from c2jax.layers.imported import ImportedModel
from tests.nets import net, normal, op

X = normal(4, 2)
PARAMS = {"w": normal(3, 2), "b": normal(3), "s": normal(3, seed=1), "shift": normal(3, seed=2)}
PARAMS |= {"mean": normal(3, seed=3), "var": np.float32([1, 2, 3]), "shape": np.array([0, 3, 1, 1])}
PARAMS |= {"0": normal(5, 3), "items": normal(5)}


def classifier(is_test=True):
    ops = [
        op("FC", "x w b", "h"),
        op("Reshape", "h shape", "h old"),
        op("SpatialBN", "h s shift mean var", "n" if is_test else "n mean var sm sv", is_test=is_test),
        op("Dropout", "n", "features", is_test=is_test),
        op("FC", "features 0 items", "y"),
    ]
    return c2jax.Model(net(*ops, outputs="y"), PARAMS, tune=False)


def names(module, kind):
    return {path[-1] for path, _ in nnx.to_flat_state(nnx.state(module, kind))}


def test_it_gives_the_models_answer_and_survives_pickling():
    model = classifier()
    module = pickle.loads(pickle.dumps(ImportedModel(model)))
    np.testing.assert_allclose(nnx.jit(lambda module, x: module(x))(module, X), model(X), rtol=1e-5)
    assert names(module, nnx.Param) == {"w", "b", "s", "shift", "0", "items"}
    assert names(module, nnx.BatchStat) == {"mean", "var"}
    assert jax.eval_shape(ImportedModel(model, ["h", "y"]), {"x": X}).keys() == {"h", "y"}


def test_a_new_head_trains_with_part_of_the_backbone():
    model = classifier()
    backbone = ImportedModel(model, ["features"], trainable=lambda name: name == "s")
    module = nnx.Sequential(backbone, lambda x: x[..., 0, 0], nnx.Linear(3, 1, rngs=nnx.Rngs(0)))
    optimizer = nnx.Optimizer(module, optax.sgd(0.1), wrt=nnx.Param)

    @nnx.jit(donate_argnums=0)
    def step(module, optimizer):
        optimizer.update(module, nnx.grad(lambda module: module(X).sum())(module))

    kernel = np.array(module.layers[-1].kernel[...])
    step(module, optimizer)
    assert names(module, nnx.Param) == {"s", "kernel", "bias"} and "items" not in backbone.weights
    tuned = backbone.to_model().params
    assert [name for name in PARAMS if not np.array_equal(tuned[name], model.params[name])] == ["s"]
    normalized = (X @ PARAMS["w"].T + PARAMS["b"] - PARAMS["mean"]) / np.sqrt(PARAMS["var"] + 1e-5)
    np.testing.assert_allclose(tuned["s"], PARAMS["s"] - 0.1 * normalized.sum(0) * kernel[:, 0], rtol=1e-4)


def test_a_net_in_training_mode_updates_its_statistics_and_draws_anew():
    module, call = ImportedModel(classifier(False), rngs=nnx.Rngs(0)), nnx.jit(lambda module: module(X))
    first = call(module)
    want = 0.9 * PARAMS["mean"] + 0.1 * (X @ PARAMS["w"].T + PARAMS["b"]).mean(0)
    np.testing.assert_allclose(module.weights["mean"][...], want, rtol=1e-5)
    assert not np.allclose(first, call(module))


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: ImportedModel(classifier(False))(X), "PRNG key"),
        (lambda: ImportedModel(classifier(), ["feature"]), "did you mean 'features'"),
        (lambda: ImportedModel(classifier())(X, X), "takes the inputs 'x'"),
        (lambda: ImportedModel(classifier())({"X": X}), "did you mean 'x'"),
    ],
)
def test_bad_input(use, message):
    with pytest.raises(c2jax.Error, match=message):
        use()


@pytest.mark.parametrize(
    ("trainable", "learned"), [(["w"], {"w"}), ("shift", {"shift"}), ({"w", "b"}, {"w", "b"}), ([], set())]
)
def test_weights_to_train_are_named(trainable, learned):
    assert names(ImportedModel(classifier(), trainable=trainable), nnx.Param) == learned


@pytest.mark.parametrize(
    ("trainable", "message"),
    [(["shifts"], "did you mean 'shift'"), ("mean", "cannot be trained"), ({"w": False}, "no dict")],
)
def test_a_name_that_would_train_nothing_is_refused(trainable, message):
    with pytest.raises(c2jax.Error, match=message):
        ImportedModel(classifier(), trainable=trainable)
