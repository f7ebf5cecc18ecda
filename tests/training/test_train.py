import io
import json
import re

import numpy as np
import pytest

import c2jax
from c2jax import modes
from c2jax.build import brew, optimizer
from c2jax.build.model_helper import ModelHelper
from c2jax.runtime.eager import EagerRuns
from c2jax.training import DivergedError, divergence
from c2jax.training.batches import Rows
from c2jax.training.step import Step
from tests.nets import compilations, net, normal, op

X = normal(22, 3)
DATA = {"x": X, "target": X @ np.float32([[1], [2], [3]])}


def regression(is_test, width=4):
    model = ModelHelper("regression", init_params=not is_test)
    hidden = brew.dropout(model, brew.fc(model, "x", "hidden", 3, width), "dropped", ratio=0.1, is_test=is_test)
    error = model.SquaredL2Distance([brew.fc(model, hidden, "y", width, 1), "target"], "error")
    model.AveragedLoss(error, "loss")
    if not is_test:
        model.AddGradientOperators(["loss"])
        optimizer.build_sgd(model, 0.05, momentum=0.5, policy="step", stepsize=3, gamma=0.9)
    return model


MODEL, TEST = regression(False), regression(True)


@pytest.fixture(scope="module")
def start():
    return c2jax.run(MODEL.param_init_net, {})


def fit(start, data=DATA, **options):
    return c2jax.train(
        MODEL, start, data, **{"epochs": 3, "batch_size": 4, "eval_net": TEST, "eval_data": DATA} | options
    )


def test_it_equals_a_loop_by_hand_and_leaves_its_workspace_alone(start):
    before = start.fetch("y_w")
    result = fit(start, shuffle=False, metrics=["error"])
    state, losses = start, []
    for row in [0, 4, 8, 12, 16] * 3:
        state = c2jax.run(MODEL.net, state | {name: x[row : row + 4] for name, x in DATA.items()})
        losses.append(state.fetch("loss"))
    np.testing.assert_array_equal(start["y_w"], before)
    np.testing.assert_allclose(result.workspace["y_w"], state["y_w"], rtol=1e-5)
    np.testing.assert_allclose(result.history["loss"], losses, rtol=1e-4)
    np.testing.assert_allclose(result.history["error"], losses, rtol=1e-4)
    whole = c2jax.run(TEST.net, result.workspace | DATA)["loss"]
    np.testing.assert_allclose(result.evaluations["loss"][-1], whole, rtol=1e-5)  # the short last batch counts less
    assert result.epoch_ends.tolist() == [5, 10, 15]
    assert "x" not in result.workspace


def test_a_second_run_compiles_nothing(start):
    first = fit(start)
    with compilations() as seen:
        second = fit(start, seed=1)
    assert not seen
    assert first.history["loss"].tolist() != second.history["loss"].tolist()


@pytest.mark.parametrize("steps", [1, 5, 8, 11])
def test_a_resumed_run_equals_an_unbroken_one(start, tmp_path, monkeypatch, steps):
    whole, allowed, after = fit(start), iter(range(steps)), divergence.NanMonitor.after
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(divergence.NanMonitor, "after", lambda *given: (next(allowed), after(*given)))
        fit(start, checkpoint=tmp_path, checkpoint_every=2)
    for _ in range(2):  # the second call finds nothing left to do
        resumed = fit(start, checkpoint=tmp_path)
        for name in ("hidden_w", "y_w", "y_w_momentum", "optimizer_iteration"):
            np.testing.assert_array_equal(resumed.workspace[name], whole.workspace[name])
        np.testing.assert_equal((resumed.history, resumed.evaluations), (whole.history, whole.evaluations))


def test_a_checkpoint_of_format_1_is_read(tmp_path):
    log = {
        "format": 1,
        "settings": {"measured": ["loss"], "evaluated": False, "rows": 4, "batch_size": 1, "seed": 0},
        "history": {"loss": [-1.0]},
        "evaluations": {},
        "epoch_ends": [],
    }
    c2jax.save_blobs({"w": [100.0], "c2jax.training": json.dumps(log)}, tmp_path / "state.minidb")
    adder = net(op("Add", "w x", "w"), op("Copy", "x", "loss"))
    result = c2jax.train(adder, {"w": [0.0]}, {"x": [1.0, 2.0, 4.0, 8.0]}, batch_size=1, checkpoint=tmp_path)
    order = np.random.RandomState([0, 0]).permutation(4)
    assert result.history["loss"].tolist() == [-1, *2.0 ** order[1:]]
    assert result.workspace["w"] == 115 - 2 ** order[0]


def test_another_runs_checkpoint_is_refused_and_kept(start, tmp_path):
    fit(start, checkpoint=tmp_path)
    saved = (tmp_path / "state.minidb").read_bytes()
    for state, options, message in [
        (start, {"batch_size": 2}, "batch_size was 4 and is now 2"),
        (start, {"epochs": 2}, "has reached epoch 3"),
        (start | {"y_w": normal(1, 5)}, {}, "blob 'y_w' was float32[1,4] and is now float32[1,5]"),
    ]:
        with pytest.raises(c2jax.Error, match=re.escape(message)):
            fit(state, checkpoint=tmp_path, **options)
    assert (tmp_path / "state.minidb").read_bytes() == saved
    c2jax.save_blobs(start, tmp_path / "state.minidb")
    with pytest.raises(c2jax.FormatError, match="not a checkpoint"):
        fit(start, checkpoint=tmp_path)


def test_ragged_rows_stay_with_their_examples():
    lengths = np.int32([2, 0, 3, 1, 1, 4])
    rows = Rows({"row": np.arange(6), "lengths": lengths, "ids": np.repeat(np.arange(6), lengths)}, {"ids": "lengths"})
    batches = [batch for batch, _ in rows.for_training(3, 0, 1).batches]
    assert sorted(np.concatenate([batch["row"] for batch in batches])) == list(range(6))
    for batch in batches:
        assert batch["ids"].tolist() == np.repeat(batch["row"], batch["lengths"]).tolist()


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (DATA | {"x": X[:5]}, {}, "'x' float32[5,3], 'target' float32[22,1]"),
        ({}, {}, "holds nothing"),
        (DATA, {"ragged": {"x": "target"}}, "vector of counts"),
        (DATA, {"ragged": {"x": "targets"}}, "did you mean 'target'"),
        (DATA, {"ragged": ["x"]}, "maps each blob of lists"),
        ({"x": [[1.0], [1.0, 2.0]]}, {}, "'x' is not a rectangular array"),
        (X, {}, "not float32[22,3]"),
        (iter([DATA]), {}, "cannot be read again"),
        ([(X, X)], {}, "not a tuple"),
        (lambda epoch: [], {}, "no batch for epoch 0"),
        (DATA, {"loss": "los"}, "did you mean 'loss'"),
        (DATA, {"batch_size": 0}, "at least 1, not 0"),
        (DATA, {"eval_net": None}, "go together"),
        (DATA, {"checkpoint_every": 5}, "needs a folder"),
    ],
)
def test_bad_input(start, data, options, message):
    with pytest.raises(c2jax.Error, match=re.escape(message)):
        fit(start, data, **options)


def test_a_net_that_would_learn_nothing_is_refused(start):
    with pytest.raises(c2jax.Error, match=r"updates no blob.*AddGradientOperators"):
        c2jax.train(TEST, start, DATA)


def test_the_bar_shows_in_a_terminal_only(start, monkeypatch, capsys):
    fit(start)
    assert capsys.readouterr() == ("", "")
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr("sys.stderr", terminal)
    fit(start)
    assert "15/15" in terminal.getvalue() and "epoch 3/3" in terminal.getvalue()


FALLING = net(op("Sub", "w x", "w"), op("Log", "w", "log"), op("Mul", "log x", "loss"))


@pytest.mark.parametrize("room", [1, 2**24])
def test_nan_names_its_operator_and_spares_the_checkpoint(tmp_path, monkeypatch, room):
    monkeypatch.setattr(divergence, "_LEAST_KEPT", room)
    with pytest.raises(DivergedError, match=r"'loss' is NaN after step 7\..* in step 7, was:\n.*operator 1, Log\("):
        c2jax.train(FALLING, {"w": [6.5]}, [{"x": [1.0]}] * 5, epochs=3, checkpoint=tmp_path)
    assert c2jax.load_blobs(tmp_path / "state.minidb")["w"] == 1.5


@pytest.mark.parametrize(
    ("x", "message"),
    [(np.nan, "'x' in the batch held NaN before step 1"), (0.0, r"Mul.*\n.*infinity.*\n.*operator 1, Log\(")],
)
def test_nan_is_traced_to_data_or_to_an_infinity(x, message):
    with pytest.raises(DivergedError, match=message):
        c2jax.train(FALLING, {"w": [0.0]}, [{"x": [x]}])


@pytest.mark.parametrize(("last", "noticed"), [(0, "The loss 'loss'"), (1, "Parameter 'table'")])
def test_nan_that_a_gradient_left_in_a_table_is_traced_to_its_step(last, noticed):
    model = ModelHelper("lookup")
    model.AddParameter(model.net.AddExternalInput("table"))
    model.net.Where(["known", model.net.Log("missing", "masked"), "missing"], "filled")  # a NaN that does no harm
    root = model.net.Sqrt(model.net.Gather(["table", "id"], "row"), "root")
    model.net.SumSqrElements(model.net.Mul([root, "filled"], "product"), "loss")
    model.AddGradientOperators(["loss"])
    optimizer.build_sgd(model, 0.1)
    start = c2jax.run(model.param_init_net, {"table": [[0.0], [1.0]], "missing": [[-1.0]], "known": [[False]]})
    with pytest.raises(DivergedError, match=rf"{noticed} is NaN after step 6\..* in step 3, was:\n.*gradient of Sqrt"):
        c2jax.train(model, start, [{"id": np.int32([row])} for row in (1, 1, 0, 1, 1, last)])


@pytest.mark.cpu
def test_a_resumed_run_compiles_the_steps_that_an_unbroken_one_does(start, tmp_path, monkeypatch):
    monkeypatch.delenv("C2JAX_MODE", raising=False)
    monkeypatch.setattr(modes, "STEADY", 3)
    batches = [{name: x[:rows] for name, x in DATA.items()} for rows in (5, 7, 9, 7)]
    compiled, step, run_eagerly = [], Step.train, EagerRuns.run
    monkeypatch.setattr(Step, "train", lambda *given: compiled.append(True) or step(*given))
    monkeypatch.setattr(EagerRuns, "run", lambda *given: compiled.__setitem__(-1, False) or run_eagerly(*given))
    whole = c2jax.train(MODEL, start, batches, epochs=3)
    assert compiled == [True, False, False, False, True, True, False, True, True, True, True, True]
    for epochs in 1, 2, 3:
        resumed = c2jax.train(MODEL, start, batches, epochs=epochs, checkpoint=tmp_path)
    assert compiled[12:] == compiled[:12]
    np.testing.assert_array_equal(resumed.workspace["y_w"], whole.workspace["y_w"])


def test_nan_takes_no_further_record_from_a_queue():
    fill = [op("EnqueueBlobs", "queue x", "x")] * 9
    start = c2jax.run(net(op("CreateBlobsQueue", "", "queue", capacity=9), *fill), {"x": [1.0], "w": [1.5]})
    step = net(op("DequeueBlobs", "queue", "unused"), *FALLING.op)
    with pytest.raises(DivergedError, match=r"after step 2\. Its cause is unknown"):
        c2jax.train(step, start, [{"x": [1.0]}] * 5)
    rest = c2jax.run(
        net(op("CloseBlobsQueue", "queue", ""), op("SafeDequeueBlobs", "queue", "x end", num_records=9)), start
    )
    assert rest["x"].shape == (7,)
