"""Gradient operators that are fed by hand give what they give after their forward operator."""

import numpy as np
import pytest

from c2jax import OperatorError, run
from c2jax.autodiff.layouts import LAYOUTS
from c2jax.autodiff.pairing import pairing_for
from tests.nets import net, normal, op

BLOBS = {
    "x": normal(2, 4, 3, 3),
    "positive": np.abs(normal(2, 3)) + 0.5,
    "w": normal(5, 4, 2, 2),
    "b": normal(5),
    "c": normal(4),
    "ones": np.ones(4, np.float32),
    "table": normal(6, 2),
    "ids": np.int32([5, 0, 5, 2]),
    "lengths": np.int32([3, 0, 1]),
    "two": np.int32([2]),
}
OF_OUTPUT = "Clip Elu HardSigmoid LeakyRelu Reciprocal Relu ReluN Selu Sigmoid Softmax Softplus Tanh ThresholdedRelu"
PAIRS = [
    *((op(name, "x", "y"), "y dy", "dx") for name in OF_OUTPUT.split()),
    (op("Clip", "x", "y", min=-0.5, max=0.5), "y dy", "dx"),
    (op("GroupSpatialSoftmax", "x", "y", num_classes=2), "y dy", "dx"),
    (op("Cbrt", "x", "y"), "dy y", "dx"),
    (op("Rsqrt", "positive", "y"), "dy y", "dx"),
    (op("Conv", "x w b", "y", kernel=2), "x w dy", "dw db dx"),
    (op("Conv", "x w", "y", kernel=2, no_bias=1), "x w dy", "dw dx"),
    (op("MaxPool", "x", "y", kernel=2), "x y dy", "dx"),
    (op("SpatialBN", "x c c ones ones", "y m v mean std", is_test=0), "x c dy mean std", "dx dscale dbias"),
    (op("AffineNd", "x c ones", "y"), "c dy", "dx"),
    (op("PadImage", "x", "y", pads=[1, 0, 2, 1], mode="reflect"), "dy", "dx"),
    (op("Tile", "x two", "y", axis=1), "dy two", "dx"),
    (op("Mean", "c ones", "y"), "dy", "d0 d1"),
    (op("SparseLengthsMean", "table ids lengths", "y"), "dy lengths", "rows"),
]


@pytest.mark.parametrize(("forward", "inputs", "outputs"), PAIRS, ids=[pair[0].type for pair in PAIRS])
def test_gives_what_it_gives_after_a_forward_run(forward, inputs, outputs):
    gradient = op(f"{forward.type}Gradient", inputs, outputs)
    gradient.arg.extend(forward.arg)
    after = run(net(forward), BLOBS)
    after |= {"dy": np.cos(after.fetch("y") * 7 + 1)}
    want, got = run(net(gradient), after), run(net(gradient), {name: after.fetch(name) for name in gradient.input})
    for name in gradient.output:
        np.testing.assert_allclose(got.fetch(name), want.fetch(name), rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.usefixtures("each_mode")
def test_an_output_that_does_not_follow_from_the_inputs_is_refused():
    gradient = net(op("ReduceBackMaxGradient", "dy x y", "dx"))
    blobs = {"x": [[1.0, 5.0, 5.0]], "dy": [3.0]}
    assert run(gradient, blobs | {"y": [5.0]}).fetch("dx").tolist() == [[0, 3, 3]]
    with pytest.raises(OperatorError, match="'y' is not what the forward operator gives"):
        run(gradient, blobs | {"y": [1.0]})


def test_dropout_goes_by_the_mask_that_is_fed():
    gradient = net(op("DropoutGrad", "dy mask", "dx", ratio=0.75, is_test=0))
    assert run(gradient, {"dy": [1.0, 2.0], "mask": [False, True]}).fetch("dx").tolist() == [0, 8]


def test_an_earlier_run_with_other_arguments_is_not_its_forward_operator():
    x = np.arange(6, dtype=np.float32).reshape(1, 6, 1, 1)
    after = run(net(op("ChannelShuffle", "x", "y", group=2)), {"x": x, "dy": x})
    assert run(net(op("ChannelShuffleGradient", "dy", "dx", group=3)), after).fetch("dx").ravel()[1] == 3


def test_inputs_of_an_unknown_number_are_refused():
    with pytest.raises(OperatorError, match="cannot tell what its 3 inputs are"):
        run(net(op("DivGradient", "c c c", "da db")), BLOBS)


def test_each_layout_is_that_of_a_gradient_operator():
    assert [name for name in LAYOUTS if not pairing_for(name)] == []
