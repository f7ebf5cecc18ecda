from dataclasses import FrozenInstanceError

import numpy as np
import pytest

from c2jax.errors import MissingBlobError
from c2jax.ir.analysis import walk
from c2jax.ir.graph import Graph, Node, Var
from c2jax.ir.link import link
from c2jax.ir.table import OPERATORS
from tests.control.test_blocks import SIN_OR_SQUARE
from tests.nets import net, op

STEP = net(op("Mul", "x weight", "y"), op("Relu", "y", "y"), op("Add", "weight y", "weight"), name="step")


def test_each_write_makes_a_new_variable():
    graph = link(STEP)
    assert list(graph.inputs) == [Var("x"), Var("weight")]
    assert set(graph.outputs) == {Var("y", 2), Var("weight", 1)}
    assert graph.updates == {Var("weight"): Var("weight", 1)}


def test_a_graph_prints_as_a_program():
    assert repr(link(STEP)).splitlines() == [
        "graph 'step'(x, weight):",
        "  y = Mul(x, weight)",
        "  y#2 = Relu(y)",
        "  weight = Add(weight, y#2)",
        "  return weight, y#2",
    ]


def test_a_graph_is_plain_data():
    def is_plain(value):
        if isinstance(value, tuple | list):
            return all(map(is_plain, value))
        return value is None or isinstance(value, int | float | str | bytes | np.ndarray | Node)

    fill = op("GivenTensorFill", "", "w", shape=[1, 1, 1, 1], values=[2.0])
    layers = [op("Conv", "y w", "z", kernel=1), op("ATen", "z", "z", operator="softmax", dim=1)]
    graph = link(net(fill, SIN_OR_SQUARE, *layers, op("Tanh", "z", "z"), op("TanhGradient", "z dz", "dz")))
    assert [node.op for node in graph.nodes[:3]] == [OPERATORS[name] for name in ("GivenTensorFill", "If", "Conv")]
    assert [type(branch) for branch in graph.nodes[1].subgraphs.values()] == [Graph, Graph]
    assert [node for node in walk(graph.nodes) if not is_plain(list(node.arguments.values()))] == []
    with pytest.raises(FrozenInstanceError):
        graph.nodes[0].inputs = ()


def test_a_graph_does_not_change_with_its_net():
    proto = net(op("GivenTensorFill", "", "x", shape=[1], values=[2.0]))
    (node,) = link(proto).nodes
    proto.op[0].arg[1].floats[0], proto.op[0].output[0] = 3.0, "y"
    assert (list(node.arguments["values"]), node.site.outputs) == ([2.0], ("x",))


def test_a_mistyped_blob_gets_a_suggestion():
    with pytest.raises(MissingBlobError, match=r"Net 'step' has no blob 'wieght'.*'weight'"):
        link(STEP).var("wieght")
