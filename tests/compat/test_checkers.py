"""The helpers that users' tests import. Each must pass what is right and fail what is wrong."""

import numpy as np
import pytest
from hypothesis import given

from c2jax.compat.python import hypothesis_test_util as hu
from c2jax.compat.python import test_util as tu
from c2jax.compat.python import workspace
from c2jax.compat.python.device_checker import DeviceChecker
from c2jax.compat.python.gradient_checker import GradientChecker, NetGradientChecker, getGradientForOp
from c2jax.proto import DeviceOption
from tests.nets import net, op

X, TRIPLE = np.float32([1, 2]), op("Scale", "x", "y", scale=3.0)
TABLE, IDS, GATHER = np.float32([[1], [2], [3]]), np.int32([2, 2]), op("Gather", "t i", "y")
SEEDS = [DeviceOption(random_seed=1), DeviceOption(random_seed=2)]
CHECKER = GradientChecker(0.05, 0.005)


@pytest.mark.parametrize("output", ["y", "x"])
def test_the_gradient_checker_returns_the_gradient_and_its_estimate(output):
    agree, gradient, estimate = CHECKER.CheckSimple(op("Scale", "x", output, scale=3.0), [X], 0, [0])
    assert agree and gradient.tolist() == [9, 18]
    np.testing.assert_allclose(estimate, [9, 18], rtol=1e-4)


def test_the_gradient_checker_finds_a_wrong_gradient():
    assert not CHECKER.CheckSimple(op("NegateGradient", "x", "x"), [X], 0, [0])[0]
    for scale in (2.0, 3.0):
        assert CHECKER.CheckSimple(TRIPLE, [X], 0, [0], [op("Scale", "y_grad", "x_grad", scale=scale)])[0] == (
            scale == 3
        )


def test_a_sparse_gradient_is_made_dense():
    grad_ops, names = getGradientForOp(GATHER)
    loss, gradient = CHECKER.GetLossAndGrad(GATHER, grad_ops, [TABLE, IDS], GATHER.input, 0, names[0], [0])
    assert (loss, gradient.tolist()) == (9, [[0], [0], [6]])


def test_the_net_checker_passes_and_fails():
    right, wrong = net(TRIPLE), net(op("NegateGradient", "x", "x"), TRIPLE)
    NetGradientChecker.Check(right, ["y"], {"x": X}, "x")
    with pytest.raises(AssertionError, match="differ from finite differences"):
        NetGradientChecker.Check(wrong, ["y"], {"x": X}, "x")
    NetGradientChecker.CompareNets([right, net(op("Sum", "x x x", "z"))], [["y"], ["z"]], [0], ["x"], {"x": X})
    with pytest.raises(AssertionError, match="the gradient of 'x'"):
        NetGradientChecker.CompareNets([right, wrong], [["y"], ["y"]], [0], ["x"], {"x": X})


def test_the_device_checker_names_what_differs(capsys):
    checker, noise = DeviceChecker(0.01, SEEDS), op("GaussianFill", "x", "noise")
    assert checker.CheckSimple(TRIPLE, [X], [0]) and checker.CheckNet(net(TRIPLE, noise), {"x": X}, ignore=["noise"])
    assert not checker.CheckSimple(noise, [X], [0]) and not checker.CheckNet(net(TRIPLE, noise), {"x": X})
    assert "'noise' differs" in capsys.readouterr().out


class TestAssertions(hu.HypothesisTestCase):
    @given(x=hu.tensor(max_dim=1, max_value=2), **hu.gcs)
    def test_a_right_operator_passes(self, x, gc, dc):
        self.assertDeviceChecks(dc, TRIPLE, [x], [0])
        self.assertGradientChecks(gc, TRIPLE, [x], 0, [0], ensure_outputs_are_inferred=True)
        self.assertReferenceChecks(
            gc, TRIPLE, [x], lambda x: [3 * x], output_to_grad="y", grad_reference=lambda dy, ys, xs: [3 * dy]
        )
        self.assertValidationChecks(gc, TRIPLE, [x], lambda x, y: self.assertEqual(x.shape, y.shape))
        assert workspace.Blobs() == []

    def test_a_sparse_reference_and_a_refusal_pass(self):
        sparse = {"output_to_grad": "y", "grad_reference": lambda dy, ys, xs: [(dy, xs[1]), None]}
        self.assertReferenceChecks(hu.cpu_do, GATHER, [TABLE, IDS], lambda t, i: [t[i]], **sparse)
        self.assertRunOpRaises(hu.cpu_do, GATHER, [TABLE, IDS + 1], exception=RuntimeError, regexp="out of range")

    def test_each_assertion_can_fail(self):
        cpu, wrong = hu.cpu_do, {"output_to_grad": "y", "grad_reference": lambda dy, ys, xs: [dy]}
        for check in [
            lambda: self.assertDeviceChecks(SEEDS, op("GaussianFill", "x", "y"), [X], [0]),
            lambda: self.assertGradientChecks(cpu, op("NegateGradient", "x", "x"), [X], 0, [0]),
            lambda: self.assertReferenceChecks(cpu, TRIPLE, [X], lambda x: [x]),
            lambda: self.assertReferenceChecks(cpu, TRIPLE, [X], lambda x: []),
            lambda: self.assertReferenceChecks(cpu, TRIPLE, [X], lambda x: [3 * x], **wrong),
            lambda: self.assertValidationChecks(cpu, TRIPLE, [X], lambda x, y: self.assertEqual(x[0], y[0])),
            lambda: self.assertRunOpRaises(cpu, TRIPLE, [X]),
        ]:
            self.assertRaises(AssertionError, check)

    def test_workspaces_and_folders_are_temporary(self):
        tu.randBlobsFloat32(["a"], 2, 3, offset=2)
        with hu.temp_workspace():
            assert workspace.Blobs() == []
        a, folder = workspace.FetchBlob("a"), self.make_tempdir()
        assert (a.shape, a.dtype) == ((2, 3), np.float32) and a.min() >= 2 and folder.is_dir()
        self.doCleanups()
        assert not folder.exists()

    def test_an_operator_runs_and_is_timed(self):
        assert hu.runOpOnInput(hu.cpu_do, TRIPLE, [X])[0].tolist() == [3, 6]
        assert hu.runOpBenchmark(hu.cpu_do, TRIPLE, [X], iterations=1)[0] > 0


@given(hu.lengths_tensor(allow_empty=True), hu.segmented_tensor(), hu.sparse_lengths_tensor(), hu.tensors(2))
def test_strategies_draw_inputs_that_fit_together(by_lengths, by_ids, sparse, pair):
    assert by_lengths[1].sum() == len(by_lengths[0])
    assert len(by_ids[1]) == len(by_ids[0]) and by_ids[1][0] == 0 and set(np.diff(by_ids[1])) <= {0, 1}
    assert sparse[1].max() < len(sparse[0]) and sparse[2].sum() == len(sparse[1])
    assert pair[0].shape == pair[1].shape and pair[0].dtype == np.float32
