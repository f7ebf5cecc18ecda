"""What happens between epochs: metrics of the whole set, the best epoch, early stopping and callbacks."""

import xml.etree.ElementTree as ET

import numpy as np
import pytest

import c2jax
from c2jax.training import AUC, Metric, load_checkpoint
from tests.nets import net, op

# `w` rises by one in each epoch, and the loss is least where it is 3.
NET = net(op("Add", "w step", "w"), op("Sub", "w goal", "error"), op("Sqr", "error", "loss"))
EVAL_NET = net(op("Sub", "w goal", "error"), op("Sqr", "error", "loss"))
DATA = [{"goal": np.float32([3])}]


def train(**options):
    return c2jax.train(NET, {"w": [0.0], "step": [1.0]}, DATA, **{"epochs": 9, "progress": False} | options)


@pytest.mark.parametrize("options", [{}, {"eval_net": EVAL_NET, "eval_data": DATA}])
def test_a_run_stops_early_with_its_best_weights(options):
    result = train(patience=2, **options)
    assert (result.best_epoch, len(result.epoch_ends), result.workspace["w"].item()) == (3, 5, 3)
    assert train(maximize="loss", **options).best_epoch == 9


def test_the_best_epoch_outlives_a_break_which_is_announced(tmp_path, capsys):
    train(patience=2, epochs=4, checkpoint=tmp_path)
    assert not capsys.readouterr().err
    for said in "in epoch 5, after 4 steps", "ended after epoch 5":
        result = train(patience=2, checkpoint=tmp_path)
        assert (result.best_epoch, len(result.epoch_ends), result.workspace["w"].item()) == (3, 5, 3)
        assert said in capsys.readouterr().err
    assert [load_checkpoint(folder)["w"].item() for folder in (tmp_path / "best", tmp_path)] == [3, 5]
    assert len(train(patience=4, checkpoint=tmp_path).epoch_ends) == 7
    with pytest.raises(c2jax.Error, match="another run"):
        train(maximize="loss", checkpoint=tmp_path)


def test_callbacks_keep_what_they_see_and_only_true_stops():
    seen = []
    result = train(
        callbacks=[seen.append, lambda _: "drawn", lambda so_far: so_far.history["loss"][-1] == 0], mode="compiled"
    )
    assert [each.workspace["w"].item() for each in seen] == [1, 2, 3]
    assert len(result.epoch_ends) == 3


def test_a_metric_sees_the_whole_set():
    rng = np.random.default_rng(0)
    score, label, weight = np.float32(rng.integers(5, size=50)), np.int32(rng.random(50) < 0.3), rng.random(50)
    metrics = [AUC("score"), AUC("score", "label", "weight", name="weighted"), Metric(np.median, "score")]
    held_out = {"goal": score, "score": score, "label": label, "weight": weight}
    found = train(epochs=1, batch_size=8, eval_net=EVAL_NET, eval_data=held_out, metrics=metrics).evaluations
    wins = (np.sign(score[label == 1, None] - score[label == 0]) + 1) / 2
    pairs = np.outer(weight[label == 1], weight[label == 0])
    want = [wins.mean(), np.average(wins, weights=pairs), np.median(score)]
    np.testing.assert_allclose([found[name].item() for name in ("auc", "weighted", "median")], want)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics": AUC("w")}, "computed on eval_data"),
        ({"metrics": ["auc"]}, r"AUC\(scores, labels\)"),
        ({"maximize": "los"}, "did you mean 'loss'"),
        ({"maximize": "loss", "minimize": "loss"}, "either"),
        ({"patience": 0}, "patience must be"),
        ({"metrics": AUC("w", "goal"), "eval_net": EVAL_NET, "eval_data": DATA}, "labels of 0 and 1, but one is 3"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(c2jax.Error, match=message):
        train(**options)


def test_the_result_draws_its_curves_and_names_stay_text():
    metrics = [Metric(lambda w: np.nan, "w", name="<b>&"), Metric(lambda w: 1, "w", name="flat")]
    page = train(patience=2, eval_net=EVAL_NET, eval_data=DATA, metrics=metrics)._repr_html_()
    charts = ET.fromstring(page).findall(".//{*}svg")
    assert [chart.find("{*}text").text for chart in charts] == ["loss", "<b>&", "flat"]
    heights = [float(point.split(",")[1]) for point in charts[0].find("{*}polyline").get("points").split()]
    assert np.argmax(heights) == 2
