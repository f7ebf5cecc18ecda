"""Layer models that the first release pickled, in a notebook. The expected numbers are the ones that it gave."""

import subprocess
import sys

import numpy as np
import optax
import pytest
from flax import nnx

import c2jax
from c2jax import layers
from tests.io.test_stored import STORED, X, unpickled
from tests.layers.models import assert_close

BATCH = {
    "dense": np.float32([[1, 2], [3, 5]]),
    "tags": {"lengths": np.int32([2, 1]), "values": np.int64([1, 5, 7])},
    "label": np.float32([1, 0]),
}
CLICKS = np.float32([[0.5180409], [0.5002959]])


@pytest.fixture
def model():
    """An embedding table under Adagrad, batch normalization, FC, a loss, regularizers and clipping, after one step."""
    return unpickled("layer_model.pickle")


def test_it_opens_in_a_process_that_has_imported_nothing():
    code = (
        "import pickle, sys; model = pickle.load(sys.stdin.buffer);"
        "print(*model.predict({'dense': [[1, 2]], 'tags': {'lengths': [2], 'values': [1, 5]}}).click()[0])"
    )
    with (STORED / "layer_model.pickle").open("rb") as file:
        printed = subprocess.check_output([sys.executable, "-c", code], stdin=file)
    assert_close(float(printed), CLICKS[0, 0])


def test_it_predicts_and_takes_new_layers(model):
    assert_close(model.predict(BATCH).click(), CLICKS)
    assert all(layer.model is model for layer in model.layers)
    model.output_schema = model.Negative(model.output_schema.click)
    assert_close(model.predict(BATCH), -CLICKS)


def test_it_trains_with_nets(model):
    init_net, train_net = layers.generate_training_nets(model)
    ws = c2jax.run(train_net, c2jax.run(init_net, {}) | model.to_workspace() | model.to_blobs(BATCH))
    assert_close(ws["fc/w"], np.float32([[0.01140494, 0.02944309, 0.44735, 0.02443446]]))
    assert_close(ws["sparse_lookup/w"][5], np.float32([0.29306096, 0.19063991]))


def test_it_trains_with_flax(model):
    @nnx.jit
    def step(model, sgd):
        loss, grads = nnx.value_and_grad(lambda model: model.objective(BATCH))(model)
        sgd.update(model, grads)
        return loss

    sgd = nnx.Optimizer(model, optax.sgd(0.1), wrt=nnx.Param)
    first = step(model, sgd)
    assert_close(first, 0.6738936)
    assert step(model, sgd) < first


def test_a_layer_keeps_an_attribute_that_its_class_has_a_default_for():
    """SamplingTrain sets `train_param_blobs` of its FC, so that training computes only the chosen outputs."""
    model = unpickled("sampling_model.pickle")
    assert_close(model({"input": X, "indices": np.int32([2])}), np.float32([[-0.6859014], [-0.02526373]]))


def test_an_imported_model():
    module = unpickled("imported_model.pickle")
    assert nnx.jit(lambda module: module(X))(module).tolist() == module.to_model()(X).tolist() == [[2.5], [4.5]]
