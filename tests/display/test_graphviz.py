import json
import sys

import pydot
import pytest

from c2jax.compat.python import net_drawer
from c2jax.errors import Error
from c2jax.proto.caffe2_pb2 import ExecutionStep, OperatorDef, PlanDef
from tests.nets import net, op

NET = net(op("Relu", "x", "h"), op("Tanh", "h", "h"), op("Sigmoid", "h", "s"), op("Add", "h s", "y"))


def edges(graph):
    labels = {node.get_name(): node.get_label().strip('"').split()[0] for node in graph.get_nodes()}
    return sorted(f"{labels[edge.get_source()]}>{labels[edge.get_destination()]}" for edge in graph.get_edges())


def test_each_write_of_a_blob_has_its_own_node():
    graph = net_drawer.GetPydotGraph(NET.op[:2])
    assert (len(graph.get_nodes()), edges(graph)) == (5, ["Relu>h", "Tanh>h", "h>Tanh", "x>Relu"])


def test_the_minimal_graph_may_drop_implied_edges():
    chain = ["Relu>Tanh", "Sigmoid>Add", "Tanh>Sigmoid"]
    assert edges(net_drawer.GetPydotGraphMinimal(NET, minimal_dependency=True)) == chain
    assert edges(net_drawer.GetPydotGraphMinimal(NET)) == sorted([*chain, "Tanh>Add"])


@pytest.mark.parametrize(
    ("name", "label"),
    [('a" -> "b', r'"a\" -> \"b"'), ("<b>x</b>", '"<b>x</b>"'), ("a:b\\", r'"a:b\\"'), ("a\n&lt;", r'"a\n&amp;lt;"')],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning:pydot")
def test_names_stay_text(name, label):
    text = net_drawer.GetPydotGraph(net(OperatorDef(type=name, input=[name]), name=name)).to_string()
    (parsed,) = pydot.graph_from_dot_data(text)
    assert (len(parsed.get_nodes()), len(parsed.get_edges())) == (2, 1)
    assert parsed.get_node("blob0")[0].get_label() == label


def test_a_plan_shows_what_follows_what():
    steps = [ExecutionStep(name="first", network=["a", "b"]), ExecutionStep(name="second", network=["a"], num_iter=3)]
    assert edges(net_drawer.GetPlanGraph(PlanDef(execution_step=steps)))[:3] == ["a>b", "first>a", "first>second\\n3"]


def test_json_needs_no_pydot_and_drawing_says_that_it_does(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pydot", None)
    net_drawer.GetGraphInJson(NET.op[:1], tmp_path / "net.json")
    assert [node["label"] for node in json.loads((tmp_path / "net.json").read_text())["nodes"]] == ["Relu", "x", "h"]
    with pytest.raises(Error, match=r"c2jax\[draw\]"):
        net_drawer.GetPydotGraph(NET)
    assert net_drawer.GetGraphPngSafe(net_drawer.GetPydotGraph, NET).startswith(b"\x89PNG")
