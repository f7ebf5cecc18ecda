"""A saved layer model states its inputs' types, so the commands need no example."""

import json
from pathlib import Path

import jax
import numpy as np
import onnxruntime
import pytest

import c2jax
from tests.layers.models import assert_close, click_rows, clicks
from tests.nets import net, op


@pytest.fixture
def served(cli):
    (model := clicks().to_model()).save("clicks")
    return model


@pytest.mark.parametrize(
    ("given", "rows", "items"), [("", 1, 1), ("--shape dense=4,2", 4, 4), ("-i tags:lengths=n.npy", 3, 5)]
)
def test_the_inputs_that_are_given_size_the_others(cli, served, given, rows, items):
    np.save("n.npy", np.int32([3, 0, 2]))
    report = json.loads(cli(f"inspect clicks --json {given}").out)
    assert {blob["name"]: (blob["dtype"], blob["shape"]) for blob in report["inputs"] + report["outputs"]} == {
        "tags:lengths": ("int32", [rows]),
        "tags:values": ("int64", [items]),
        "dense": ("float32", [rows, 2]),
        "click": ("float32", [rows, 1]),
    }


def test_random_lengths_add_up(cli, served):
    assert cli("export clicks --to pb --shape dense=5,2 --shape tags:values=17:int64").status == 0


def test_exports_take_lists_of_any_length(cli, served):
    assert [cli(f"export clicks --to {to}").status for to in ("onnx", "stablehlo")] == [0, 0]
    batch = served.to_blobs(click_rows(7))
    assert_close(onnxruntime.InferenceSession("model.onnx").run(None, batch), [served(batch)["click"]])
    with jax.enable_x64(True):
        got = jax.export.deserialize(bytearray(Path("model.stablehlo").read_bytes())).call(batch)
    assert_close(got, served(batch))


def test_a_stated_shape_is_held_to_the_limit(cli, monkeypatch):
    relu = net(op("Relu", "x", "y"))
    relu.arg.add(name="c2jax.features", s=b'[{"path": "x", "blob": "x", "dtype": "float32", "shape": [1000, 1000]}]')
    c2jax.Model(relu, {}).save("wide")
    monkeypatch.setenv("C2JAX_MAX_BYTES", "1e6")
    assert "input 'x' would take 4,000,000 bytes, more than the limit" in cli("bench wide").err
