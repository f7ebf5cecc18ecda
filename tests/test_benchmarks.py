"""The benchmark's harness, on a net that takes no time."""

import json
from pathlib import Path

import numpy as np
import pytest

from benchmarks import engines, race, report
from tests.nets import net, op


def entry(folder, scale):
    folder.mkdir()
    np.savez(folder / "inputs.npz", x=np.float32([[1, 2]]))
    fill = op("GivenTensorFill", "", "w", shape=[1, 2], values=[scale, scale])
    (folder / "init_net.pb").write_bytes(net(fill).SerializeToString())
    (folder / "predict_net.pb").write_bytes(net(op("Mul", "x w", "y")).SerializeToString())
    settings = {"folder": str(folder), "inputs": str(folder / "inputs.npz"), "outputs": ["y"], "batch": 1}
    return race.Entry("c2jax_predict", settings)


@pytest.mark.slow
def test_only_answers_that_agree_are_timed_and_reported(tmp_path):
    own, peer = entry(tmp_path / "own", 2.0), entry(tmp_path / "peer", 2.1)
    with pytest.raises(race.RaceError, match=r"Caffe2 is off by 0\.05"):
        race.run(race.Race({"c2jax": own, "Caffe2": peer}), 2, 0.001)
    timed = race.run(race.Race({"c2jax": own, "Caffe2": peer}, tolerance=0.1), 2, 0.001)
    assert all(len(each["seconds"]) == 2 and each["first"] > max(each["seconds"]) for each in timed.values())

    timed["c2jax"]["seconds"], timed["Caffe2"]["seconds"] = [0.004, 0.004], [0.001, 0.003]
    page = tmp_path / "page.md"
    page.write_text("kept\n<!-- inference -->\nstale\n<!-- /inference -->\n<!-- setup -->\n<!-- /setup -->\n")
    report.update_page(page, {"a": {"table": "inference", "title": "a|b", "machine": "any", "contestants": timed}})
    text = page.read_text()
    assert "| a\\|b | 4 ms | **0.50** (0.25 to 0.75) | 5e-02 |" in text
    assert text.startswith("kept") and "jaxlib" in text and "stale" not in text


@pytest.mark.parametrize("got", [[[np.nan, 1]], [[1]], [[np.inf, 1]]])
def test_a_broken_answer_is_infinitely_far(got):
    assert race.distance(got, [[1, 1]]) == np.inf


def test_the_manual_shows_the_stored_results():
    root = Path(__file__).parent.parent
    page = (root / "docs/performance.md").read_text("utf-8")
    for table in report.tables(json.loads((root / "benchmarks/results.json").read_text())).values():
        assert table in page


def test_fresh_names_change_nothing_else():
    calls = engines.renamed_net(fresh=True)
    (first, one), (second, other) = [(call.args[0].Proto(), call()) for _, call in zip(range(2), calls, strict=False)]
    assert not {blob for op in first.op for blob in op.input} & {blob for op in second.op for blob in op.input}
    assert np.isfinite(one).all() and np.array_equal(one, other)
