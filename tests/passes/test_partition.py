import numpy as np
import pytest

from c2jax.ir.graph import Var
from c2jax.ir.interpret import interpret
from c2jax.passes import partition as module
from c2jax.passes.partition import cut_before_shape, partition, stages, to_host
from c2jax.values import outermost
from tests.control.test_blocks import SIN_OR_SQUARE, if_
from tests.nets import op
from tests.passes.graphs import graph_of, kinds, variables

CHAIN = [op("Sin", "x", "x")] * 6


def parts(graph):
    return list(map(kinds, stages(graph)))


def test_host_operators_cut_and_literals_do_not():
    ops = [
        op("Negative", "x", "y"),
        op("GivenTensorIntFill", "", "k", shape=[3], values=[1, 2, 1]),
        op("Add", "y k", "y"),
    ]
    graph = graph_of([*ops, op("Unique", "y", "u"), op("Mul", "u two", "z")], "z", {"two": np.int32(2)})
    cut = partition(graph)
    assert parts(cut) == ["GivenTensorIntFill", "Negative Add", "Unique", "Mul"]
    assert [list(stage.constants) for stage in stages(cut)] == [[], [], [], [Var("two")]]
    env = variables({"x": np.int32([-1, -3, -1])})
    with outermost():
        whole = interpret(graph.nodes, env | graph.constants)
        for stage in stages(cut):
            made = interpret(stage.nodes, {var: env[var] for var in stage.inputs} | stage.constants)
            env |= {var: made[var] for var in stage.outputs}
    assert Var("y", 1) not in env
    assert env[graph.var("z")].tolist() == whole[graph.var("z")].tolist() == [4, 10]


def test_the_size_of_a_host_result_is_read_on_the_host_unless_compiled_code_needs_it():
    ops = [op("Unique", "x", "u"), op("Shape", "u", "size")]
    assert "measures a host result" in partition(graph_of(ops)).nodes[1].on_host
    assert parts(partition(graph_of([*ops, op("Negative", "size", "y")]))) == ["Unique", "Shape Negative"]


def test_only_an_if_that_holds_a_head_leaves_its_segment():
    head = if_([op("RoIAlign", "x rois", "y")], [op("Copy", "x", "y")], "y")
    assert [node.on_host for node in partition(graph_of([SIN_OR_SQUARE, head])).nodes] == [
        "",
        "its branches are padded apart",
    ]


def test_a_node_that_is_sent_to_the_host_keeps_the_reason():
    graph = graph_of(CHAIN[:4])
    moved = to_host(graph, [graph.nodes[1]], "it reads strings")
    assert (parts(moved), moved.nodes[1].on_host) == (["Sin", "Sin", "Sin Sin"], "it reads strings")


def test_a_shape_that_is_computed_from_data_starts_a_segment():
    def cut(measure):
        return cut_before_shape(graph_of([measure, op("Reshape", "x shape", "y old")]), [Var("data")])

    assert parts(cut(op("ReduceFrontMax", "data", "shape"))) == ["ReduceFrontMax", "Reshape"]
    assert cut(op("Shape", "data", "shape")) is None


@pytest.mark.parametrize(
    ("ops", "donated", "lengths"),
    [
        (CHAIN[:4], [], [4]),
        (CHAIN, [], [2, 2, 2]),
        ([*CHAIN[:2], op("Cos", "w", "w"), *CHAIN[3:]], [Var("w")], [2, 4]),
        ([op("Shape", "x", "shape"), *CHAIN[:2], op("Reshape", "x shape", "x old"), *CHAIN[:2]], [], [4, 2]),
    ],
    ids=["short", "long", "not after an update in place", "not between a shape and its use"],
)
def test_a_long_graph_is_compiled_cut_long(monkeypatch, ops, donated, lengths):
    monkeypatch.setattr(module, "_LONG_GRAPH", 4)
    monkeypatch.setattr(module, "_SEGMENT_LENGTH", 2)
    assert [len(stage.nodes) for stage in stages(partition(graph_of(ops), donated))] == lengths
