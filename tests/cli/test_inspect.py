import json
from pathlib import Path

import numpy as np
import pytest
from jax import ShapeDtypeStruct

from c2jax.ir.shapes import infer_shapes
from tests.nets import compilations, net, normal, op

NET = net(
    op("Conv", "x w", "conv", kernel=5),
    op("Reluu", "conv", "odd"),
    op("Relu", "odd", "lost"),
    op("FC", "conv v b", "y"),
    inputs="w v b x",
    outputs="y lost",
)
PARAMS = {"w": normal(2, 1, 5, 5), "v": normal(3, 2 * 24 * 24), "b": normal(3)}


def report(cli, line):
    status, out, err = cli(f"inspect --json {line}")
    assert (status, err) == (0, "")
    return json.loads(out)


def test_a_shape_is_assumed_that_fits_the_whole_net(cli, save):
    save(NET, **PARAMS, x=np.zeros((1, 1), np.float32))
    found = report(cli, "model")
    assert found["inputs"] == [{"name": "x", "dtype": "float32", "shape": [1, 1, 28, 28], "assumed": True}]
    assert [blob["shape"] for blob in found["outputs"]] == [[1, 3], None]
    assert found["parameter_count"] == sum(x.size for x in PARAMS.values())
    assert found["unsupported"] == {"Reluu": 1}
    text = cli("inspect model").out
    assert "x float32[1,1,28,28] (assumed)" in text
    assert "1 Reluu (did you mean 'Relu'" in text


def test_the_example_in_the_init_net_is_preferred(cli, save):
    save(NET, **PARAMS, x=normal(2, 1, 28, 28))
    assert report(cli, "model")["outputs"][0]["shape"] == [2, 3]


@pytest.mark.parametrize("given", ["--shape x=7,1,28,28", "--shape 7x1x28x28", "-i x.npy"])
def test_a_given_shape(cli, save, given):
    save(NET, **PARAMS)
    np.save("x.npy", np.zeros((7, 1, 28, 28)))
    found = report(cli, f"model {given}")
    assert not found["inputs"][0]["assumed"]
    assert found["outputs"][0] == {"name": "y", "dtype": "float32", "shape": [7, 3]}


def test_a_shape_that_does_not_fit_is_explained(cli, save):
    save(NET, **PARAMS)
    (error,) = report(cli, "model --shape 1,3,28,28")["errors"]
    assert "operator 0, Conv" in error


@pytest.mark.parametrize(("file", "kind", "inputs"), [("init", "init net", []), ("predict", "predict net", ["x"])])
def test_one_net_alone(cli, save, file, kind, inputs):
    save(NET, **PARAMS)
    found = report(cli, f"model/{file}_net.pb")
    assert (found["kind"], [blob["name"] for blob in found["inputs"]]) == (kind, inputs)
    assert [blob["name"] for blob in found["parameters"]] == list(PARAMS)
    assert kind.capitalize() in cli(f"inspect model/{file}_net.pb").out


def test_an_empty_predict_net_is_not_taken_for_an_init_net(cli, save):
    save(NET, **PARAMS)
    Path("net.pbtxt").touch()
    status, out, err = cli("inspect model/init_net.pb net.pbtxt")
    assert (status, out) == (1, "")
    assert "net.pbtxt is empty" in err


def test_shapes_flow_through_shape_arithmetic():
    ops = op("Shape", "x", "s"), op("Slice", "s", "rows", starts=[0], ends=[1])
    ops += op("GivenTensorInt64Fill", "", "rest", shape=[1], values=[-1]), op("Concat", "rows rest", "to _", axis=0)
    *_, last = infer_shapes(net(*ops, op("Reshape", "x to", "y old")), {"x": ShapeDtypeStruct((5, 6, 7), np.float16)})
    assert (last.outputs[0].shape, last.outputs[0].dtype) == ((5, 42), np.float16)


def test_inference_goes_on_past_a_failure_and_computes_nothing_large():
    ops = op("Softmax", "x", "x", axis="bad"), op("Relu", "x", "y"), op("GaussianFill", "", "z", shape=[2**20] * 2)
    with compilations() as seen:
        failed, after, huge = infer_shapes(net(*ops), {"x": normal(2)})
    assert "axis" in failed.error
    assert (failed.outputs, after.outputs, after.error) == ((None,), (None,), None)
    assert (huge.outputs[0].shape, seen) == ((2**20, 2**20), [])


@pytest.mark.cpu
def test_the_plan_takes_the_place_of_the_tables(cli, save):
    save(NET, **PARAMS)
    status, out, _ = cli("inspect model --plan --blob y")
    assert status == 0
    assert "y float32[1,3] = FC(" in out
    assert "Reads" not in out
    plan = report(cli, "model --plan -b y --shape 7,1,28,28 --precision bfloat16")["plan"]
    assert plan["target"] == "cpu, bfloat16"
    assert plan["stages"][0]["steps"][-1]["outputs"] == [{"name": "y", "type": "float32[7,3]"}]


def test_a_plan_says_what_it_lacks(cli, save):
    save(NET)
    assert "needs a predict net and its weights" in cli("inspect model --plan").err
    save(net(op("Relu", "x", "y")))
    assert "--shape x=DIMS" in cli("inspect model --plan").err
    assert cli("inspect model --blob y").status == 2


def test_names_in_a_plan_stay_text(cli, save):
    relu = op("Relu", "x")
    relu.output.append("[bold]y\x1b\nStage 2")
    save(net(relu))
    assert r"[bold]y\x1b\nStage 2 float32[3] = Relu" in cli("inspect model --plan --shape 3").out
