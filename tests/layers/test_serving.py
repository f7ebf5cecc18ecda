"""From a layer model, through `train`, to a saved `Model`."""

import json
import pickle

import jax
import numpy as np
import onnxruntime
import pandas as pd
import pytest

import c2jax
from c2jax.build import NameScope, schema
from c2jax.build.optimizer import AdagradOptimizer
from c2jax.build.regularizers import L2Norm
from c2jax.training import AUC
from tests.layers.models import assert_close, click_rows, clicks, floats, model_of, rows, struct
from tests.nets import net, op

DATA, UNSEEN = click_rows(96), click_rows(40, seed=1)


def test_train_leaves_its_weights_in_the_model():
    model = clicks()
    model.default_optimizer = AdagradOptimizer(0.5)
    table = pd.DataFrame(DATA | {"dense": list(DATA["dense"]), "spare": "text"})
    result = c2jax.train(model, table, epochs=12, eval_data=UNSEEN, metrics=[AUC("click", "label")], progress=False)
    assert result.evaluations["auc"][-1] > 0.95
    assert_close(result.evaluations["loss"][-1], model.objective(UNSEEN))
    assert_close(result.to_model()(UNSEEN)["click"], model.predict(UNSEEN).click())


def test_batches_may_be_listed_or_made_and_a_run_resumes(tmp_path):
    batches, results = [click_rows(8, seed) for seed in range(3)], []
    for data, stops in (batches, [2]), (lambda epoch: map(clicks().prepare, batches), [1, 2]):
        for epochs in stops:
            model = clicks()
            model.default_optimizer = AdagradOptimizer(0.5)
            c2jax.train(model, data, epochs=epochs, checkpoint=tmp_path / str(len(stops)), progress=False)
        results.append(model.predict(UNSEEN).click())
    assert_close(*results)


def test_the_loss_is_the_objective_and_declared_metrics_are_recorded():
    model, x = model_of(x=rows(2), nested=schema.List(schema.List(np.float32)))
    model.output_schema = y = model.FC(x.x, 1, weight_reg=L2Norm(0.5))
    inner = model.LengthsSum([x.nested["values"]["values"], x.nested["values"]["lengths"]], output_dtypes=np.float32)
    model.add_loss(model.SumElements(model.Sqr(y)))
    model.add_loss(model.AveragedLoss(y))
    model.add_metric_field("sum", model.SumElements(inner, output_dtypes=np.float32))
    data = {"x": floats(3, 2), "nested": [[[1.0], []], [], [[2.0, 4.0]]]}
    want = model.objective(data)
    history = c2jax.train(model, data, progress=False).history
    assert_close(history, {"loss": np.array([want]), "sum": np.array([7.0])})


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    model, path = clicks(), tmp_path_factory.mktemp("served") / "clicks"
    model.to_model().save(path)
    return c2jax.load_model(path), model.predict(UNSEEN).click()


def test_the_served_model_takes_the_same_batches_everywhere(served):
    model, want = served
    assert (model.inputs, model.outputs) == (["tags:lengths", "tags:values", "dense"], ["click"])
    blobs = model.to_blobs(UNSEEN)
    for got in (
        model(UNSEEN),
        model(clicks().prepare(UNSEEN)),
        c2jax.run(model, UNSEEN),
        c2jax.as_function(model)(UNSEEN),
    ):
        assert_close(got["click"], want)
    assert_close([model(*map(blobs.get, model.inputs)), pickle.loads(pickle.dumps(model))(UNSEEN)["click"]], [want] * 2)
    assert np.any(jax.grad(lambda model: model(UNSEEN)["click"].sum())(model).params["sparse_lookup/w"])
    with pytest.raises(schema.SchemaError, match=r"'dense' is missing \(did you mean 'dens'"):
        model({"tags": [[1]], "dens": [[1, 2]]})


def test_outputs_may_be_nested_and_have_the_names_of_inputs():
    model, x = model_of(a=rows(1), b=rows(1))
    model.output_schema = struct(a=x.b, b=x.a, inner=struct(minus=model.Negative(x.a)))
    got = model.to_model()({"a": [[1.0]], "b": [[2.0]]})
    assert {name: y.item() for name, y in got.items()} == {"a": 2, "b": 1, "inner:minus": -1}


def test_an_index_is_served_frozen(tmp_path):
    model, x = model_of(id=rows(dtype=np.int64))
    model.output_schema = model.MapToRange(x.id, 10)
    model.predict([8])
    model([2**40, 7])
    model.to_model().save(tmp_path)
    assert c2jax.load_model(tmp_path)([7, 8, 2**40]).tolist() == [2, 0, 1]


def test_it_exports_to_onnx_from_a_nested_example(served, tmp_path):
    model, want = served
    c2jax.export_onnx(model, tmp_path / "clicks.onnx", click_rows(3))
    assert_close(onnxruntime.InferenceSession(tmp_path / "clicks.onnx").run(["click"], model.to_blobs(UNSEEN)), [want])


def test_a_served_model_refuses_narrowed_ids_and_keeps_the_predict_nets_dropout():
    model, x = model_of(id=rows(dtype=np.int64), x=rows(2))
    model.output_schema = struct(rest=model.Mod(x.id, divisor=7), y=model.Dropout(x.x, dropout_for_eval=True))
    batch, key = {"id": np.int64([2**40] * 4), "x": floats(4, 2)}, jax.random.key(0)
    assert not np.all(model.to_model()(batch, key=key)["y"])
    with pytest.raises(schema.SchemaError, match="Mod needs all 64 bits"):
        jax.jit(lambda served, batch: served(batch, key=key))(model.to_model(), batch)


def test_metrics_go_by_the_schemas_names_and_outputs_come_first():
    with NameScope("scope"):
        scoped = model_of(struct(label=rows()), score=rows(1))
    for model, x in scoped, model_of(struct(label=rows()), score=rows(1)):
        logit = model.FC(x.score, 1, weight_init=("ConstantFill", {"value": -9.0}))
        model.output_schema = struct(score=logit)
        model.add_loss(model.BatchLRLoss(struct(logit=logit, label=model.trainer_extra_schema.label)))
        data = [{"score": [1.0], "label": 0, "w": 1}, {"score": [-1.0], "label": 1, "w": 2}]
        result = c2jax.train(model, data, eval_data=data, metrics=AUC("score", "label", "w"), progress=False)
        assert result.evaluations["auc"].tolist() == [1]


def test_callbacks_and_an_interrupt_find_the_weights_in_the_model():
    model, seen = clicks(), []

    def batches(epoch):
        yield DATA
        if epoch:
            raise KeyboardInterrupt

    seen.append(model.objective(DATA))
    with pytest.raises(KeyboardInterrupt):
        c2jax.train(model, batches, epochs=2, callbacks=lambda _: seen.append(model.objective(DATA)), progress=False)
    assert seen[0] > seen[1] > model.objective(DATA)


def test_the_stored_layout_is_read_as_documented():
    columns = [
        {"path": "tags:lengths", "blob": "n", "dtype": "int32", "shape": [], "lengths": None},
        {"path": "tags:values", "blob": "v", "dtype": "float32", "shape": [], "lengths": "tags:lengths"},
    ]
    summing = net(op("LengthsSum", "v n", "sum"))
    summing.arg.add(name="c2jax.features", s=json.dumps(columns).encode())
    assert c2jax.Model(summing, {})({"tags": [[1, 2], []]})["sum"].tolist() == [3, 0]
    faults = {"dtype": "words"}, {"path": 3}, {"shape": [-1]}, {"shape": ["2"]}
    for damaged in columns[1:], {"a": 1}, *([columns[0] | fault] for fault in faults):
        summing.arg[0].s = json.dumps(damaged).encode()
        with pytest.raises(c2jax.FormatError, match="is damaged"):
            c2jax.Model(summing, {})({"tags": [[1]]})
