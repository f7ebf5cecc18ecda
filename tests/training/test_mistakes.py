"""Calls that would give a plausible result, and the sound calls that resemble them."""

import numpy as np
import pytest

import c2jax
from c2jax.build import ModelHelper, brew, optimizer
from c2jax.training import DivergedError
from tests.nets import net, normal, op

X = normal(4, 1)
DATA = {"x": X, "target": 3 * X}


def line(rate=0.1, **settings):
    """Some of its blobs are named after its nets, and so differ each time."""
    model = ModelHelper("line")
    y = model.Add([brew.fc(model, "x", "y", 1, 1), model.param_init_net.ConstantFill([], 1, shape=[1], value=0.5)])
    model.AddGradientOperators([model.AveragedLoss(model.SquaredL2Distance([y, "target"]), "loss")])
    optimizer.build_sgd(model, rate, **settings)
    return model, c2jax.run(model.param_init_net, {})


MODEL, START = line()


@pytest.mark.parametrize("key", ["targets", "label"])
@pytest.mark.parametrize("form", [lambda batch: batch, lambda batch: [batch], lambda batch: lambda epoch: [batch]])
def test_a_mistyped_key_is_not_made_up_for_by_a_stale_blob(key, form):
    wrong, message = form({"x": X, key: 3 * X}), f"has '{key}'.*lacks 'target'"
    with pytest.raises(c2jax.BlobError, match=message):
        c2jax.train(MODEL, START | DATA, wrong)
    with pytest.raises(c2jax.BlobError, match=message):
        c2jax.train(MODEL, START | DATA, DATA, eval_net=MODEL, eval_data=wrong)


@pytest.mark.parametrize("batches", [[DATA, {"x": X}], [{"x": X}, DATA]])
def test_every_batch_has_the_same_inputs(batches):
    with pytest.raises(c2jax.BlobError, match="'target' and others lack it"):
        c2jax.train(MODEL, START | {"target": 0 * X}, batches)


def test_a_key_that_is_left_out_is_not_made_up_for_by_a_stale_blob():
    with pytest.raises(c2jax.BlobError, match="lacks 'target', which has a row for each example"):
        c2jax.train(MODEL, START | DATA, {"x": X})


def test_a_constant_may_be_as_long_as_a_batch(tmp_path):
    model = ModelHelper("centred")
    y = brew.fc(model, model.Sub(["x", "mean"], "centred", broadcast=1), "y", 4, 1)
    model.AddGradientOperators([model.SumSqrElements(y, "loss")])
    optimizer.build_sgd(model, 0.1)
    start, data = c2jax.run(model.param_init_net, {"mean": normal(4)}), {"x": normal(4, 4), "row": np.arange(4)}
    assert len(c2jax.train(model, start, data, checkpoint=tmp_path).history["loss"]) == 1
    with pytest.raises(c2jax.Error, match="in its constants"):
        c2jax.train(model, start | {"mean": normal(4, seed=1)}, data, checkpoint=tmp_path)


def test_a_finished_checkpoint_knows_its_function(tmp_path):
    for _ in range(2):
        assert len(c2jax.train(MODEL, START, lambda epoch: [DATA], checkpoint=tmp_path).epoch_ends) == 1
    with pytest.raises(c2jax.Error, match="in its data"):
        c2jax.train(MODEL, START, lambda epoch: [DATA | {"target": X}], checkpoint=tmp_path)


def test_a_spare_column_does_no_harm():
    spare = c2jax.train(MODEL, START | DATA, DATA | {"row": np.arange(4)})
    assert spare.history["loss"] == c2jax.train(MODEL, START, DATA).history["loss"]


@pytest.mark.parametrize("gradients", [False, True])
def test_statistics_and_counters_are_no_learning(gradients):
    model = ModelHelper("frozen")
    brew.iter(model, "step")
    model.SumSqrElements(brew.spatial_bn(model, model.Scale("x", "x", scale=2.0), "y", 1, is_test=False), "loss")
    if gradients:
        model.AddGradientOperators(["loss"])
    with pytest.raises(c2jax.Error, match="learn nothing"):
        c2jax.train(model, c2jax.run(model.param_init_net, {}) | {"x": X}, {"x": normal(4, 1, 2, 2)})


def test_a_finished_checkpoint_answers_only_the_same_call(tmp_path):
    first = c2jax.train(MODEL, START, DATA, checkpoint=tmp_path)
    assert c2jax.train(*line(), DATA, checkpoint=tmp_path).workspace["y_w"] == first.workspace["y_w"]
    with pytest.raises(c2jax.Error, match="differs from this one in its net"):
        c2jax.train(*line(0.01), DATA, checkpoint=tmp_path)
    with pytest.raises(c2jax.Error, match="differs from this one in its data"):
        c2jax.train(MODEL, START, DATA | {"target": X}, checkpoint=tmp_path)
    for _ in range(2):
        assert len(c2jax.train(*line(0.01), DATA, epochs=2, checkpoint=tmp_path).epoch_ends) == 2


def test_a_rate_in_the_workspace_may_change_between_calls(tmp_path):
    model, start = line(allow_lr_injection=True)
    first, halted = c2jax.train(model, start, DATA, checkpoint=tmp_path), start | {"lr_injection": [0.0]}
    with pytest.raises(c2jax.Error, match="in its constants"):
        c2jax.train(model, halted, DATA, checkpoint=tmp_path)
    assert c2jax.train(model, halted, DATA, epochs=2, checkpoint=tmp_path).workspace["y_w"] == first.workspace["y_w"]


def test_a_loader_may_fill_one_array_for_all_batches():
    def batches(epoch):
        batch = {"x": np.zeros(1, np.float32)}
        for batch["x"][0] in (0.0, 0.0, 2.0):
            yield batch

    falling = net(op("Sub", "w x", "w"), op("Log", "w", "loss"))
    with pytest.raises(DivergedError, match="in step 3, was"):
        c2jax.train(falling, {"w": [1.0]}, batches)
