"""A layer model under Flax's, optax's and orbax's own tools."""

import copy
import pickle

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from flax import nnx

import c2jax
from c2jax import layers
from c2jax.build import NameScope, schema
from c2jax.build.errors import ModelError
from c2jax.build.parameters import ParameterSharing
from c2jax.build.regularizers import L2Norm, LogBarrier
from tests.layers.models import RATE, assert_close, floats, ids, model_of, rows, struct, trained

X = floats(3, 2)


def dense(**keywords):
    model, inputs = model_of(x=rows(2))
    model.output_schema = model.FC(inputs.x, 2, **keywords)
    return model


def test_variables_are_filled_only_when_flax_looks():
    model, inputs = model_of(ids=schema.List(ids(10**12)))
    model.output_schema = model.SparseLookup(inputs.ids, 64, "Sum")
    assert layers.generate_training_nets_forward_only(model)[0].BlobIsDefined("sparse_lookup/w")


def test_a_model_or_a_layer_takes_records_dictionaries_and_arrays():
    model = dense()
    want = X @ np.asarray(model.variables["fc/w"][...]).T + np.asarray(model.variables["fc/b"][...])
    record = schema.from_blob_list(model.input_feature_schema, [X])
    assert_close([model(record), model({"x": X.tolist()}), model.layers[0](X), model.predict(X)], [want] * 4)
    assert_close(nnx.jit(lambda model, batch: model(batch))(model, record), want)


def test_the_seed_decides_the_first_values():
    def first(seed):
        model = layers.LayerModelHelper("model", struct(x=rows(2)), param_seed=seed)
        model.FC(model.FC(model.input_feature_schema.x, 2), 2)
        return [model.variables[name][...].tolist() for name in ("fc/w", "fc_auto_0/w")]

    assert first(1) == first(1) != first(2)
    assert first(1)[0] != first(1)[1]


def test_modes_choose_the_train_net_or_the_eval_net():
    model, inputs = model_of(x=rows(2))
    model.output_schema = model.Dropout(inputs.x)
    with pytest.raises(ModelError, match=r"Dropout.* as `key`, or rngs="):
        model(X)
    rngs = nnx.Rngs(0)
    assert not np.array_equal(model(X, rngs=rngs), model(X, rngs=rngs))
    assert_close(nnx.view(model, deterministic=True)(X), X)
    assert_close(model.predict(X), X)
    model.eval()
    assert_close([model(X), model.layers[0](X)], [X, X])


def test_jit_traces_once_and_again_after_the_model_changes():
    model, traces = dense(), []
    call = nnx.jit(lambda model: (traces.append(1), model(X))[1])
    first = call(model)
    call(model)
    assert len(traces) == 1
    model.output_schema = model.input_feature_schema.x
    assert_close(call(model), X)
    model.output_schema = model.Negative(model.layers[0].output_schema)
    assert_close(call(model), -first)


def test_shared_parameters_and_penalties_train_alike_both_ways():
    model, inputs = model_of(x=rows(2))
    y = inputs.x
    with ParameterSharing({"second": "first"}):
        for scope in ("first", "second"):
            with NameScope(scope):
                y = model.FC(y, 2, weight_reg=L2Norm(0.5))
    model.output_schema = y
    model.add_loss(model.AveragedLoss(y))
    after = trained(model, X)
    assert model.layers[0].variables["first/fc/w"] is model.layers[1].variables["first/fc/w"]
    grads = nnx.jit(nnx.grad(lambda model: model.objective(X)))(model)
    nnx.update(model, jax.tree.map(lambda w, g: np.asarray(w) - RATE * np.asarray(g), nnx.state(model), grads))
    assert_close({name: v.get_value() for name, v in model.variables.items()}, {n: after[n] for n in model.variables})


def test_a_penalty_that_fades_keeps_its_count():
    model, inputs = model_of(x=rows(2))
    model.output_schema = model.FC(inputs.x, 2, bias_init=("ConstantFill", {"value": 0.5}), bias_reg=LogBarrier(1))
    model.loss = schema.Struct()
    assert_close([model.objective(X), model.objective(X)], [np.log(4) / 2, np.log(4) / 3])


def test_orbax_restores_a_model(tmp_path):
    model, other = dense(), dense(bias_init=("ConstantFill", {"value": 0.5}))
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "model", nnx.state(model))
        checkpointer.wait_until_finished()
        nnx.update(other, checkpointer.restore(tmp_path / "model", nnx.state(other)))
    assert_close(nnx.state(other), nnx.state(model))


def test_a_copy_has_its_own_variables():
    model = dense(name="items")
    twin = copy.deepcopy(model)
    twin.load_workspace({"items/w": np.eye(2, dtype=np.float32), "items/b": np.zeros(2, np.float32)})
    assert_close(twin(X), X)
    assert not np.allclose(model(X), X)


def test_a_model_pickles_before_and_after_it_is_used():
    model = dense(weight_reg=L2Norm(0.5))
    model.output_schema = model.Negative(model.output_schema)
    model.add_loss(model.AveragedLoss(model.output_schema))
    fresh = pickle.loads(pickle.dumps(model))
    first = model(X)
    model.layers[1](X)
    model.variables["fc/b"][...] += 1
    used = pickle.loads(pickle.dumps(model))
    assert_close([fresh(X), used(X), used.layers[1](X)], [first, first - 1, -X])
    assert used.layers[0].model is used
    assert len({len(layers.generate_training_nets(each)[1].Proto().op) for each in (model, fresh, used)}) == 1


class _Shifted(layers.ModelLayer):
    factors = None

    def __init__(self, model, input_record):
        self.shift = np.float32([1, 2])
        super().__init__(model, "shifted", input_record)
        self.factors, self.output_schema = [2.0], self.new_output()

    def add_ops(self, net):
        scaled = net.Scale(self.input_record(), scale=self.factors[0])
        net.Add([scaled, net.Const(self.shift)], self.output_schema())


def test_a_layer_keeps_any_attribute_through_flax_and_pickle():
    model, inputs = model_of(x=rows(2))
    model.output_schema = model.add_layer(_Shifted(model, inputs.x))
    assert not jax.tree.leaves(nnx.state(model))
    for each in (nnx.merge(*nnx.split(model)), nnx.clone(model), pickle.loads(pickle.dumps(model))):
        assert_close(nnx.jit(lambda model: model(X))(each), 2 * X + np.float32([1, 2]))
    with pytest.raises(AttributeError, match="'_Shifted' object has no attribute 'shfit'"):
        model.layers[0].shfit  # noqa: B018


def test_a_workspace_that_does_not_fit_changes_nothing():
    model = dense()
    before = model.variables["fc/w"][...]
    with pytest.raises(c2jax.BlobError, match="lacks 'fc/b'"):
        model.load_workspace({"fc/w": X[:2]})
    with pytest.raises(c2jax.BlobError, match=r"'fc/b' is float32\[2\], but the workspace holds float32\[3,2\]"):
        model.load_workspace({"fc/w": X[:2], "fc/b": X})
    assert_close(model.variables["fc/w"][...], before)


GOOD = {"dense": X, "sparse:ids:lengths": [1, 0, 1], "sparse:ids:values": [1, 2]}


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ({**GOOD, "dense": None, "dens": X}, r"Model 'model': field 'dense' is missing \(did you mean 'dens'"),
        ({**GOOD, "dense": X.T}, r"field 'dense' must be float32\[batch,2\], but is float32\[2,3\]"),
        ({**GOOD, "sparse:ids:values": [1.5, 2]}, r"field 'sparse:ids:values' must be int64\[batch\], but is float64"),
        ({**GOOD, "sparse:ids:values": [1]}, "field 'sparse:ids:values' has 1 rows, but its lengths add up to 2"),
        ({**GOOD, "sparse:ids:values": 1}, "field 'sparse:ids:values' is a single value"),
        ({**GOOD, "dense": [[1], [2, 3]]}, "field 'dense' has rows of unequal lengths"),
    ],
)
def test_a_batch_that_does_not_fit_names_the_field(batch, message):
    model, inputs = model_of(struct(label=rows()), dense=rows(2), sparse=struct(ids=schema.List(ids())))
    model.output_schema = inputs
    assert model.to_blobs(GOOD).keys() == GOOD.keys()
    for use in (model, model.to_blobs):
        with pytest.raises(schema.SchemaError, match=message):
            use(batch)


def test_the_scores_of_a_map_are_held_to_its_lengths_too():
    model, _ = model_of(struct(label=rows()), tags=schema.Map(ids(), np.float32))
    with pytest.raises(schema.SchemaError, match="'tags:values:values' has 1 rows, but its lengths add up to 2"):
        model.to_blobs({"tags": {"lengths": [2], "values": {"keys": [0, 1], "values": [0.5]}}})
