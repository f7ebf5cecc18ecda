"""Operators that the passes cannot follow."""

import numpy as np
import pytest

from c2jax.compat.python import workspace
from c2jax.compat.transforms import TRANSFORMS
from tests.compat.shell import fresh_workspaces  # noqa: F401
from tests.nets import fills, net, op

X = np.float32([1, -2])


def branch():
    made = op("If", "yes h", "y")
    made.arg.add(name="then_net", n=net(op("Abs", "h", "y")))
    return [op("ConstantFill", "", "yes", shape=[1], value=1, dtype=5), made]


@pytest.mark.parametrize("ops", [[op("ATen", "h", "y", operator="abs")], branch()])
def test_a_predictor_and_the_transforms_leave_them_as_they_are(ops):
    predict = net(op("Mul", "x w", "h"), *ops, inputs="x w", outputs="y")
    for each in [predict, *(workspace.ApplyTransform(name, predict) for name in TRANSFORMS)]:
        assert workspace.Predictor(fills(w=np.float32([2, 3])), each).run([X])[0].tolist() == [2, 6]


def test_a_predictor_runs_an_assertion_that_no_output_needs():
    predict = net(op("Assert", "ok"), op("Relu", "x", "y"), inputs="x ok", outputs="y")
    with pytest.raises(RuntimeError, match="assertion fails"):
        workspace.Predictor(net(), predict).run([X, np.array(False)])
