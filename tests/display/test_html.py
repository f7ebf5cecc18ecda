"""What a notebook shows."""

from xml.etree import ElementTree

import jax
import numpy as np
import pytest

import c2jax
from c2jax.autodiff.report import BlobCheck, GradientReport
from c2jax.build import Net, brew, optimizer
from c2jax.build.model_helper import ModelHelper
from c2jax.display import svg
from c2jax.training import Training
from tests.nets import net, normal, op

SVG = "{http://www.w3.org/2000/svg}"


def page(shown):
    return ElementTree.fromstring(shown._repr_html_())


def cells(shown):
    return [[cell.text for cell in row] for row in page(shown).iter("tr")]


def drawn(shown):
    return [[text.text for text in row.iter(f"{SVG}text")] for row in page(shown).iter(f"{SVG}g")]


def test_a_workspace_is_a_table():
    blobs = {"x": [1.0, 2.0, 6.0], "ids": np.arange(5) + 2**40, "bad": [np.nan, np.inf, 2.0], "none": [], "s": ["a"]}
    ids = [str(2**40 + i) for i in range(5)]
    assert cells(c2jax.Workspace(blobs))[1:] == [
        ["x", "float32[3]", "1", "3", "6", "1, 2, 6"],
        ["ids", "int64[5]", ids[0], "1.1e+12", ids[4], ", ".join([*ids[:4], "…"])],
        ["bad", "float32[3]", "2", "2", "2", "1 NaN, 1 infinite"],
        ["none", "float32[0]", None, None, None, None],
        ["s", "string[1]", None, None, None, "b'a'"],
    ]


@pytest.mark.usefixtures("each_mode")
def test_donated_and_traced_workspaces_display():
    older = c2jax.Workspace({"x": [1.0]})
    jax.eval_shape(lambda traced: cells(traced) and None, older)
    c2jax.run(net(op("Relu", "x", "x")), newer := older | {}, donate=True)
    assert newer._repr_html_() is None
    assert cells(older)[1][-1] == "donated"


def test_a_report_puts_failures_first():
    report = GradientReport((BlobCheck("b", 1e-9), BlobCheck("w", 0.5, (0, 1), 2.0, 1.0)), 1e-4)
    assert cells(report)[1:] == [
        ["w", "FAILED", "5.0e-01", "[0, 1]", "2", "1"],
        ["b", "passed", "1.0e-09", *[None] * 3],
    ]


def test_training_shows_each_epoch():
    history, evaluations = {"loss": np.array([4.0, 2, 1, 0])}, {"loss": np.array([5.0, 6])}
    result = Training(c2jax.Workspace(), history, evaluations, np.array([2, 4]), None, None)
    assert cells(result) == [["Epoch", "Steps", "loss", "eval loss"], ["1", "2", "3", "5"], ["2", "4", "0.5", "6"]]


def residual():
    model = ModelHelper("residual")
    first = brew.relu(model, brew.fc(model, "x", "a", 2, 3), "a")
    model.AveragedLoss(model.Sum([brew.fc(model, first, "b", 3, 3), first], "sum"), "loss")
    return model


def test_a_row_is_a_layer_and_the_backward_pass_is_summed_up():
    model = residual()
    model.AddGradientOperators(["loss"])
    optimizer.build_sgd(model, 0.1)
    assert drawn(model) == [
        ["input", "[N,2] assumed", "x"],
        ["FC", "Relu", "[N,3]", "[3,2] [3]", "a"],
        ["FC", "[N,3]", "[3,3] [3]", "b"],
        ["Sum", "AveragedLoss", "[]", "loss"],
    ]
    assert drawn(model.net)[1] == drawn(model.Proto())[1] == ["FC", "Relu", "a_w +1", "a"]
    assert "4 WeightedSum" in cells(model)[0][1]
    assert len(list(page(model).iter(f"{SVG}path"))) == 4


def test_a_model_shows_a_guess_as_such_until_it_is_called():
    name = "a/long/scope/" * 9 + "output"
    layers = net(op("Conv", "x w", "h", kernel=3), op("Reshape", "h", f"{name} old", shape=[-1, 111]), outputs=name)
    model = c2jax.Model(layers, {"w": normal(1, 2, 3, 3)})
    guessed = [["input", "[N,2,224,224] assumed", "x"], ["Conv", "Reshape", "[444N,111]", "[1,2,3,3]", f"{name}, old"]]
    assert drawn(model) == guessed
    assert "assume that x is [N,2,224,224]" in cells(model)[-1][1]
    model(normal(1, 2, 3, 113))
    assert [row[-3:-1] for row in drawn(model)] == [["input", "[1,2,3,113]"], ["[1,111]", "[1,2,3,3]"]]
    assert "assume" not in model._repr_html_()


def test_weights_tell_some_shapes_whatever_the_inputs():
    layers = net(op("SparseLengthsSum", "t ids n", "e"), op("Concat", "e x", "h sizes"), op("FC", "h w b", "y"))
    model = c2jax.Model(layers, {"t": normal(9, 4), "w": normal(2, 7), "b": normal(2)})
    wanted = [["SparseLengthsSum", "[N,4]", "[9,4]", "e"], ["Concat", "h, sizes"], ["FC", "[N,2]", "[2,7] [2]", "y"]]
    assert [row for row in drawn(model) if row[0] != "input"] == wanted
    jax.eval_shape(lambda traced: drawn(traced) and None, model)


def test_no_edge_runs_through_another_row():
    rng = np.random.default_rng(0)
    ops = [op("Add", " ".join(f"b{j}" for j in rng.integers(-3, i, 2)), f"b{i}") for i in range(60)]
    rows = svg.rows_of(ops, {})
    lanes = svg.lanes_of(rows)
    for index, row in enumerate(rows):
        for parent in row.parents:
            assert all(
                lanes[other] != lanes[parent] or parent in other.parents
                for other in rows[rows.index(parent) + 1 : index]
            )


def test_names_stay_text():
    name = "<script>'&\"</svg>\x1b"
    built = Net(name)
    built.FC([name, name + "w", "b"], name + "y")
    built.Proto().op.add(type=name, input=[name + "y"], output=[name + "z"]).arg.add(name=name, i=1)
    blobs = {name + "w": normal(1, 1), "b": [name]}
    report = GradientReport((BlobCheck(name, 1.0),), 1e-4)
    for shown in (built, c2jax.Workspace(blobs), c2jax.Model(built, blobs), report):
        assert not [element for element in page(shown).iter() if "script" in element.tag]
        assert name.replace("\x1b", r"\x1b") in "".join(page(shown).itertext())


def test_empty_and_endless_nets_display(monkeypatch):
    assert drawn(net()) == []
    monkeypatch.setattr(svg, "MOST_ROWS", 2)
    fills = net(*(op("ConstantFill", "", f"b{i}") for i in range(5)))
    assert len(drawn(fills)) == 2
    assert cells(fills) == [["Not drawn", "3 ConstantFill"]]
