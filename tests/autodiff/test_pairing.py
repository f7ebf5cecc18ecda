"""Nets in the form that Caffe2's AddGradientOperators writes."""

import re

import numpy as np
import pytest

from c2jax import OperatorError, Workspace, gradients, run
from tests.nets import net, normal, op, programs

FORWARD = [
    op("Conv", "x w b", "h", kernel=3),
    op("Sigmoid", "h", "h"),
    op("Dropout", "h", "h mask", ratio=0.5, is_test=0),
    op("Conv", "h v", "y", kernel=2),
    op("SoftmaxWithLoss", "y label", "p loss"),
]
BACKWARD = [
    op("ConstantFill", "loss", "loss_autogen_grad", value=1.0),
    op("SoftmaxWithLossGradient", "y label p loss_autogen_grad", "y_grad"),
    op("ConvGradient", "h v y_grad", "v_grad h_grad", kernel=2, no_bias=1),
    op("DropoutGrad", "h_grad mask", "h_grad", ratio=0.5, is_test=0),
    op("SigmoidGradient", "h h_grad", "h_grad"),
    op("ConvGradient", "x w h_grad", "w_grad b_grad x_grad", kernel=3),
]
WS = Workspace(
    {
        "x": normal(2, 2, 4, 4),
        "w": normal(4, 2, 3, 3),
        "b": normal(4),
        "v": normal(3, 4, 2, 2),
        "label": np.int32([0, 2]),
    }
)


def compiled(ops, ws, keep, donate=False):
    with programs() as seen:
        run(net(*ops), dict(ws), keep=keep, donate=donate)
    (only,) = seen
    return only


@pytest.mark.parametrize(
    "calls", [[FORWARD + BACKWARD], [FORWARD, BACKWARD], [[each] for each in FORWARD + BACKWARD]], ids=len
)
def test_gives_the_gradient_however_the_net_is_cut_into_calls(calls):
    ws = WS
    for ops in calls:
        ws = run(net(*ops), ws)
    masked = net(*FORWARD[:2], op("Mul", "h kept", "h"), *FORWARD[3:])
    want = gradients(masked, WS | {"kept": ws.fetch("mask") * np.float32(2)}, ["loss"], ["x", "w", "b", "v"])
    for name, gradient in want.items():
        np.testing.assert_allclose(ws[f"{name}_grad"], gradient, atol=1e-5)


@pytest.mark.usefixtures("plain_functions")
@pytest.mark.usefixtures("compiled")
@pytest.mark.cpu
def test_the_forward_pass_is_computed_once():
    text = compiled(FORWARD + BACKWARD, WS, ["loss", "w_grad", "v_grad"]).as_text()
    assert len(re.findall(r" convolution\(|__onednn\$convolution", text)) in (
        4,
        5,
    )  # 2 forward, 3 back; one may become a dot


def test_operators_that_take_only_the_cotangent_find_their_own_forward_operator():
    ops = [op("Mean", "a a", "y"), op("Mean", "b b b b", "z")]
    ops += [op("MeanGradient", "y_grad", "a0 a1"), op("MeanGradient", "z_grad", "b0 b1 b2 b3")]
    ws = run(net(*ops), {"a": [1.0], "b": [1.0], "y_grad": [1.0], "z_grad": [1.0]})
    assert (ws["a0"], ws["b0"]) == (0.5, 0.25)


def test_a_gradient_operator_that_cannot_run_alone_needs_its_forward_operator():
    with pytest.raises(OperatorError, match=r"LengthsTopKGradient\('n', .*no LengthsTopK operator.*run it first"):
        run(net(op("LengthsTopKGradient", "n at y_grad", "x_grad", k=1)), {"n": [1], "at": [[0]], "y_grad": [[1.0]]})


@pytest.mark.usefixtures("compiled")
def test_a_sparse_step_never_copies_the_table():
    ops = [
        op("SparseLengthsWeightedSum", "table weights ids lengths", "y"),
        op("SparseLengthsIndicesInGradientWeightedSumGradient", "weights y_grad lengths ids", "rows"),
        op("SparseAdagrad", "table moment ids rows lr", "table moment"),
    ]
    table = np.ones((100_000, 8), np.float32)
    batch = {"ids": [5, 5, 9], "weights": [1.0, 2.0, 3.0], "lengths": np.int32([2, 1]), "y_grad": normal(2, 8)}
    ws = Workspace({"table": table, "moment": table, "lr": [-0.1]} | batch)
    memory = compiled(ops, ws, ["y"], donate=True).memory_analysis()
    assert memory.alias_size_in_bytes == 2 * table.nbytes and memory.temp_size_in_bytes < table.nbytes / 10
    np.testing.assert_allclose(run(net(*ops), ws)["rows"], normal(2, 8)[[0, 0, 1]] * np.c_[[1, 2, 3]], rtol=1e-6)


def test_a_sparse_segment_reduction_borrows_the_dense_gradient_operator():
    step = net(
        op("SparseSortedSegmentMean", "table ids segments", "y"),
        op("SortedSegmentMeanGradient", "y_grad segments", "rows"),
    )
    blobs = {"table": normal(5, 1), "ids": [4, 4, 1], "segments": np.int32([0, 0, 1]), "y_grad": [[2.0], [3.0]]}
    np.testing.assert_array_equal(run(step, blobs)["rows"], [[1], [1], [3]])


def test_an_operator_off_the_path_is_not_mistaken_for_the_forward_one():
    step = net(
        op("PadImage", "x", "padded", pad=1),
        op("Sum", "padded skip", "y"),
        op("PadImage", "other", "shown", pad=1),
        op("PadImageGradient", "y_grad", "x_grad", pad=1),
    )
    seed = normal(1, 1, 4, 4)
    blobs = {"x": normal(1, 1, 2, 2), "skip": seed, "other": seed, "y_grad": seed}
    np.testing.assert_array_equal(run(step, blobs)["x_grad"], seed[..., 1:3, 1:3])
