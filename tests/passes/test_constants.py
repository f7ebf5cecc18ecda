import numpy as np
import pytest

from c2jax.ir.graph import Var
from c2jax.passes.constants import bind_branches, drop_unused_constants, fold_constants, prune
from tests.control.test_blocks import SIN_OR_SQUARE, if_
from tests.nets import normal, op
from tests.passes.graphs import assert_same_values, graph_of, kinds, values

X, W = normal(3), normal(3, seed=1)


def evaluate(graph, given):
    return dict(zip(graph.outputs, values(graph, given), strict=True))


def test_pruning_keeps_what_the_outputs_need_and_what_writes_a_file():
    ops = [op("Sin", "x", "y"), op("Cos", "x", "logged"), op("Print", "logged", to_file=1)]
    graph = graph_of([*ops, op("Tanh", "y", "unused"), op("Print", "unused"), op("Exp", "y", "y")])
    pruned = prune(graph, [graph.var("y")])
    assert (kinds(pruned), pruned.outputs) == ("Sin Cos Print Exp", (Var("y", 2),))


def test_a_blob_that_is_overwritten_unread_is_pruned():
    graph = graph_of([op("Sin", "x", "y"), op("Cos", "x", "y")])
    pruned = prune(graph, graph.outputs)
    assert kinds(pruned) == "Cos"
    assert_same_values(graph, pruned, {"x": X})


def test_what_no_input_affects_becomes_a_constant():
    ops = [op("Sqr", "w", "v"), op("Exp", "v", "v"), op("Mul", "x v", "y"), op("Sin", "w", "w")]
    graph = graph_of(ops, "y w", {"w": W})
    folded = drop_unused_constants(fold_constants(graph, evaluate))
    assert (kinds(folded), set(folded.constants)) == ("Mul", {Var("v", 2), Var("w", 1)})
    assert_same_values(graph, folded, {"x": X})


@pytest.mark.parametrize(
    "kept",
    [op("GaussianFill", "x", "y"), op("Summarize", "x", "y", to_file=1), op("Print", "x"), SIN_OR_SQUARE],
    ids=lambda each: each.type,
)
def test_draws_side_effects_and_subnets_are_not_folded(kept):
    graph = graph_of([kept], constants={"x": X, "c": np.array(True)})
    assert fold_constants(graph, evaluate) is graph


def test_the_branches_of_a_head_get_their_constants_and_lose_what_nobody_reads():
    head = [op("RoIAlign", "x rois", "y", pooled_h=1, pooled_w=1, sampling_ratio=1), op("Sin", "y", "unread")]
    ops = [if_([*head, op("Mul", "y w", "y")], [op("Copy", "w", "y"), op("Copy", "w", "unread")], "y unread")]
    graph = graph_of(ops, "y", {"w": normal(1, 2, 1, 1)})
    (node,) = (bound := bind_branches(graph)).nodes
    assert node.outputs == graph.outputs
    assert sorted(map(kinds, node.subgraphs.values())) == ["Copy", "RoIAlign Mul"]
    assert [list(branch.constants) for branch in node.subgraphs.values()] == [[Var("w")]] * 2
    blobs = {"c": np.array(True), "x": normal(1, 2, 4, 4), "rois": np.float32([[0, 0, 0, 2, 2]])}
    assert_same_values(graph, bound, blobs)


def test_any_other_if_is_left_whole():
    graph = graph_of([SIN_OR_SQUARE], "y", {"x": X})
    assert bind_branches(graph).nodes == graph.nodes
