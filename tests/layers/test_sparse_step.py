"""`sparse_step` against an ordinary step of optax."""

import copy

import jax
import numpy as np
import optax
import pytest
from flax import nnx

import c2jax
from c2jax import layers
from c2jax.build import NameScope, schema
from c2jax.build.errors import ModelError
from c2jax.build.parameters import ParameterSharing
from c2jax.build.regularizers import L2Norm
from tests.layers.models import assert_close, click_rows, clicks, ids, model_of

TABLE = "sparse_lookup/w"


def test_it_equals_a_dense_step_where_a_zero_gradient_changes_nothing():
    model, x = model_of(**{name: schema.List(ids(9)) for name in "abc"})
    with ParameterSharing({"b": "a"}):
        for name, reducer in ("a", "Mean"), ("b", "Max"):
            with NameScope(name):
                model.add_loss(model.SumElements(model.Sin(model.SparseLookup(x[name], 2, reducer))))
    penalized = model.SparseLookup(x.c, 2, "Sum", regularizer=L2Norm(0.1))
    model.add_loss(model.SumElements(model.Sin(model.BatchNormalization(penalized))))
    twin = copy.deepcopy(model)
    sparse, dense = (nnx.Optimizer(each, optax.adagrad(0.5), wrt=nnx.Param) for each in (model, twin))
    for batch in (
        {"a": [[1, 1], [8]], "b": [[1], []], "c": [[0], [2]]},
        {"a": [[], []], "b": [[3, 8], []], "c": [[1], [0]]},
    ):
        loss, grads = nnx.value_and_grad(lambda twin, batch: twin.objective(batch))(twin, batch)
        dense.update(twin, grads)
        assert_close(layers.sparse_step(model, sparse, batch), loss)
    assert_close(nnx.state((model, sparse)), nnx.state((twin, dense)))


@pytest.fixture(scope="module")
def adam():
    model = clicks(1000)
    return model, nnx.Optimizer(model, optax.adamw(0.1), wrt=nnx.Param)


def test_it_writes_only_the_batchs_rows_and_in_place(adam):
    model, optimizer = adam
    kept = model.variables[TABLE].get_value()
    layers.sparse_step(model, optimizer, click_rows(30))
    before, address = np.array(model.variables[TABLE][...]), model.variables[TABLE].get_value().unsafe_buffer_pointer()
    assert (np.asarray(kept) != before).any(1).sum() == 8  # and what someone has kept is still there
    layers.sparse_step(model, optimizer, click_rows(30) | {"tags": [[]] * 29 + [[5]]})
    assert model.variables[TABLE].get_value().unsafe_buffer_pointer() == address
    assert (model.variables[TABLE][...] != before).any(1).sum() == 1


def test_it_runs_inside_jit(adam):
    (model, optimizer), (twin, other), batch = adam, copy.deepcopy(adam), click_rows(30)
    loss = nnx.jit(layers.sparse_step)(twin, other, twin.prepare(batch))
    assert_close([loss, nnx.state(twin)], [layers.sparse_step(model, optimizer, batch), nnx.state(model)])


def test_a_bad_id_or_optimizer_changes_nothing():
    model, x = model_of(tags=schema.List(ids(200)))
    model.add_loss(model.SumElements(model.SparseLookup(x.tags, 130, "Sum")))
    before = jax.tree.map(np.array, nnx.state(model))
    with pytest.raises(c2jax.OperatorError, match=r"SparseLengthsSum.* 200"):
        layers.sparse_step(model, nnx.Optimizer(model, optax.sgd(0.1), wrt=nnx.Param), [[1], [200]])
    for unfit in optax.adafactor(0.1), optax.sm3(0.1), optax.MultiSteps(optax.sgd(0.1), 2):
        with pytest.raises(ModelError, match="cannot be updated a few rows at a time"):
            layers.sparse_step(model, nnx.Optimizer(model, unfit, wrt=nnx.Param), [[1]])
    assert_close(nnx.state(model), before)
