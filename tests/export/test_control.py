"""Operators with subnets. Each export is run on inputs that take another path than its example."""

import numpy as np
import pytest

import c2jax
from tests.export.conftest import declared_inputs
from tests.nets import nested, net, normal, op

X = np.float32([[1, -2], [3, 4], [-5, 6]])
PARAMS = {"w": normal(3, 2), "b": normal(3), "zero": np.float32(0), "one": np.int64(1), "none": np.int64(0)}


@pytest.fixture
def exported(round_trip):
    def export(ops, outputs, example, *others):
        round_trip(c2jax.Model(net(*ops, outputs=outputs), PARAMS, inputs=list(example)), example, *others)

    return export


def head(**otherwise):
    """A layer for the rows with a positive sum, if there are any."""
    then = [op("Reshape", "rows", "flat old", shape=[0, -1]), op("FC", "flat w b", "y"), op("Softmax", "y", "y")]
    return [
        op("ReduceBackSum", "x", "sums"),
        op("GT", "sums zero", "keep", broadcast=True),
        op("BooleanMask", "x keep", "rows"),
        op("Size", "rows", "size"),
        op("GT", "size none", "any"),
        nested(op("If", "any", "y"), then_net=then, **otherwise),
    ]


@pytest.mark.parametrize("x", [X, -np.abs(X)], ids=["some rows", "no rows"])
def test_both_branches_are_right_whichever_the_example_takes(exported, x):
    ops = head(else_net=[op("ConstantFill", "", "y", shape=[0, 3])])
    exported([*ops, op("ReduceFrontSum", "y", "z")], "y z", {"x": x}, {"x": X[1:]}, {"x": -np.abs(X)})


def test_without_an_else_net_a_blob_keeps_its_value(exported):
    exported([op("Tanh", "x", "y"), *head()], "y", {"x": -np.abs(X)}, {"x": X})


def test_a_blob_that_nothing_wrote_is_empty(exported):
    exported(head(), "y", {"x": -np.abs(X)}, {"x": X})


def test_a_fed_condition_has_no_batch_and_a_scope_is_no_output(tmp_path):
    ops = op("CreateScope", "", "scope"), nested(op("If", "flag", "y"), then_net=[op("Relu", "x", "y")])
    model = c2jax.Model(net(*ops, outputs="scope y"), {})
    assert "That includes a batch" in str(c2jax.export_onnx(model, tmp_path / "m.onnx", {"flag": [False], "x": X}))
    assert declared_inputs(tmp_path) == {"flag": [1], "x": ["batch", 2]}


def test_branches_of_different_ranks_serve_only_what_needs_no_rank(exported):
    ops = head(else_net=[op("ConstantFill", "", "y", shape=[0])])
    exported([*ops, op("Relu", "y", "z")], "z", {"x": X}, {"x": -np.abs(X)})
    with pytest.raises(c2jax.OperatorError, match="Transpose: the rank of 'y' depends on which branch"):
        exported([*ops, op("Transpose", "y", "z")], "z", {"x": X})


def test_what_a_branch_cannot_export_is_named(exported):
    with pytest.raises(c2jax.OperatorError, match="If: its subnet has MakeTwoClass, as operator 0, and it has no ONNX"):
        exported(head(else_net=[op("MakeTwoClass", "x", "y")]), "y", {"x": X})


def test_a_while_with_an_if_and_a_do_inside(exported):
    scoped = op("Do", "y scope", "last scope", inner_blobs=["a", "c"], outer_blobs_idx=[0, 1])
    body = [
        op("Mod", "n", "odd", divisor=2),
        op("EQ", "odd one", "odd"),
        nested(op("If", "odd", "y"), then_net=[op("Tanh", "y", "y")], else_net=[op("Add", "y x", "y")]),
        nested(scoped, net=[op("Sqr", "a", "x"), op("Negative", "x", "c")]),
        op("Sub", "n one", "n"),
    ]
    loop = nested(op("While", "go", "y last"), loop_net=body, cond_net=[op("GT", "n none", "go")])
    ops = [op("CreateScope", "", "scope"), op("Relu", "x", "y"), op("Copy", "x", "last"), loop]
    exported(ops, "y last", *({"x": X, "n": np.array(n)} for n in (0, 1, 4)))


@pytest.mark.parametrize("tested", [False, True])
def test_onnx_while_carries_and_collects(exported, tested):
    body = [op("Add", "sum x", "next"), op("SumElements", "next", "total"), op("LT", "total limit", "again")]
    loop = op("ONNXWhile", "n go x", "y totals", has_trip_count=True, has_cond=tested)
    loop.arg.add(name="body", n=net(*body, inputs="trip flag sum", outputs="again next total"))
    fixed = {"x": X, "go": np.array(True), "limit": np.array(25, np.float32)}
    exported([loop], "y totals", *(fixed | {"n": np.array(n)} for n in (2, 5)))
