from pathlib import Path

import numpy as np
import onnx
import pytest

import c2jax
from c2jax.export.subgraphs import Subgraph
from tests.export.conftest import DATA, PARAMS, classifier
from tests.nets import net, op

INPUTS = {"data": DATA}


@pytest.fixture(scope="module")
def values(model):
    return Subgraph(model).every_value(INPUTS)


def notes(comparison):
    return {row.blob: row.note for row in comparison.rows if row.note}


def test_a_wrong_padding_in_an_onnx_port_is_traced_to_its_operator(cli, folder):
    assert cli("export model -i x.npy").status == 0
    assert cli("compare model --with model.onnx -i x.npy").status == 0
    port = onnx.load("model.onnx")
    next(each for each in port.graph.node[2].attribute if each.name == "pads").ints[:] = [2, 2, 0, 0]
    onnx.save(port, "port.onnx")
    status, out, _ = cli("compare model --with port.onnx -i x.npy")
    assert status == 1
    assert [line.split()[0] for line in out.splitlines() if "DIFFERS" in line][:2] == ["conv2#1", "conv2"]
    assert out.endswith("The first to diverge: Net 'classifier', operator 2, Conv('conv1', 'w2') -> 'conv2'.\n")


def test_a_port_by_hand_that_pads_with_the_edge(model, values):
    edged = np.pad(values["conv1"], [(0, 0), (0, 0), (1, 1), (1, 1)], "edge")
    windows = np.lib.stride_tricks.sliding_window_view(edged, (3, 3), (2, 3))
    conv2 = np.einsum("nchwij,ocij->nhwo", windows, PARAMS["w2"]).clip(0)
    comparison = c2jax.compare(model, INPUTS, {"conv2": conv2, "conv1": values["conv1"], "unrelated": 1})
    assert [(row.blob, row.ok) for row in comparison.rows] == [("conv1", True), ("conv2", False)]
    assert (comparison.ok, comparison.operator) == (False, 2)
    assert notes(comparison) == {"conv2": "transposed, NCHW to NHWC; only at the border, as after wrong padding"}
    assert comparison.verdict.endswith("would clear the operators 3 (Relu).")


def test_another_layout_is_no_divergence(model, values):
    port = {
        "data": DATA[:, ::-1].transpose(0, 2, 3, 1),
        "conv1": values["conv1#1"],
        "pool": values["pool"][0].transpose(1, 2, 0),
        "logits": values["fc"][0],
    }
    comparison = c2jax.compare(model, INPUTS, port, names={"fc": "logits"})
    assert (comparison.ok, comparison.operator) == (True, None)
    assert notes(comparison) == {
        "data": "transposed, NCHW to NHWC; colour channels swapped",
        "conv1": "as it is before Relu",
        "pool": "transposed, NCHW to NHWC",
        "fc": "shaped [5]",
    }


def test_a_port_that_takes_the_other_colour_order(model):
    comparison = c2jax.compare(model, INPUTS, Subgraph(model).answers({"data": DATA[:, ::-1]}))
    assert not comparison.ok
    assert "once the colour channels of 'data' are swapped" in comparison.verdict


def test_an_output_without_its_last_operator_in_place_diverges():
    model = c2jax.Model(net(op("Negative", "data", "y"), op("Relu", "y", "y")), {})
    assert not c2jax.compare(model, INPUTS, {"y": -DATA}).ok


def test_other_ways_to_differ(model, values):
    port = {"flat": values["pool"].transpose(0, 2, 3, 1).reshape(1, -1), "pool": values["pool"][..., 1:]}
    comparison = c2jax.compare(model, INPUTS, port | {"prob": np.full((1, 5), np.nan)})
    assert [row.difference for row in comparison.rows][::2] == [None, np.inf]
    assert notes(comparison) == {
        "pool": "float32[1,4,3,3] here, float32[1,4,3,2] there",
        "flat": "the same values in another order",
    }


@pytest.mark.parametrize(
    ("port", "names", "message"),
    [
        ({"y": 1, "data": DATA}, None, "None of the port's values, 'y', 'data', is named after"),
        ({"y": 1}, {"probs": "y"}, "no blob 'probs'"),
        ({"y": 1}, {"prob": "z"}, "The port has no value 'z'"),
        (__file__, None, "neither a .npz file nor a whole ONNX model"),
    ],
)
def test_a_port_that_cannot_be_matched(model, port, names, message):
    with pytest.raises(c2jax.Error, match=message):
        c2jax.compare(model, INPUTS, port, names=names)


def test_all_blobs_of_one_model_serve_to_compare_another(cli, folder, values):
    assert cli("run model -i x.npy --all-blobs -o blobs.npz").status == 0
    with np.load("blobs.npz") as saved:
        assert list(saved)[:4] == ["data", "conv1#1", "conv1", "conv2#1"]
        np.testing.assert_array_equal(saved["conv1"], saved["conv1#1"].clip(0))
    Path("model/predict_net.pb").write_bytes(classifier(pads=[0, 0, 2, 2]).SerializeToString())
    status, out, _ = cli("compare model --with blobs.npz")
    assert status == 1 and "operator 2, Conv" in out


def test_an_input_in_the_ports_layout_asks_for_the_models(cli, folder, values):
    np.savez("port.npz", data=DATA.transpose(0, 2, 3, 1), prob=values["prob"])
    assert "give the model's with --input" in cli("compare model --with port.npz").err
    assert cli("compare model --with port.npz -i x.npy").status == 0
