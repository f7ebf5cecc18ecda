import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from c2jax import Model, run
from c2jax.model import program_for
from tests.nets import net, normal, op

WEIGHTS = {
    "w3": normal(4, 4, 3, 3) / 6,
    "w1": normal(4, 4, 1, 1) / 2,
    "depthwise": normal(4, 1, 3, 3) / 3,
    "a": normal(4),
    "b": normal(4, seed=1),
    "var": np.abs(normal(4, seed=2)) + 0.5,
    "column": normal(4, 1, 1),
}
X = normal(2, 4, 4, 4)  # equal sides, so that a mistaken axis gives a wrong answer and not an error

STEPS = [
    lambda x, _, y: op("Conv", f"{x} w3 b", y, kernel=3, pad=1),
    lambda x, _, y: op("Conv", f"{x} w1", y, kernel=1),
    lambda x, _, y: op("Conv", f"{x} depthwise", y, kernel=3, pad=1, group=4),
    lambda x, _, y: op("Conv", f"{x} turned", y, kernel=3, pad=1, order="NHWC"),
    lambda x, _, y: op("SpatialBN", f"{x} a b a var", y, is_test=1),
    lambda x, _, y: op("SpatialBN", f"{x} a b a var", y, is_test=1, order="NHWC"),
    lambda x, _, y: op("AffineChannel", f"{x} a b", y),
    lambda x, _, y: op("Mul", f"{x} a", y, broadcast=1, axis=1),
    lambda x, _, y: op("Mul", f"{x} a", y),
    lambda x, _, y: op("Add", f"{x} b", y, broadcast=1, axis=2),
    lambda x, _, y: op("Add", f"{x} column", y),
    lambda x, _, y: op("PRelu", f"{x} a", y),
    lambda x, _, y: op("Relu", x, y),
    lambda x, _, y: op("Softmax", x, y, axis=2),
    lambda x, _, y: op("MaxPool", x, y, kernel=3, pad=1),
    lambda x, _, y: op("ChannelShuffle", x, y, group=2),
    lambda x, z, y: op("Sum", f"{x} {z}", y),
    lambda x, z, y: op("Sub", f"{x} {z}", y, broadcast=1),
]


def assert_same_answers(ops, outputs):
    want, got = run(net(*ops), WEIGHTS | {"x": X}), Model(net(*ops), WEIGHTS)({"x": X}, outputs=outputs)
    for name in outputs:
        np.testing.assert_allclose(got[name], want[name], rtol=1e-4, atol=1e-4)


def types(ops, outputs):
    program, _ = program_for(Model(net(*ops), WEIGHTS), {"x": X}, outputs)
    return [node.op.name.removeprefix("c2jax::") for node in program.graph.nodes]


@pytest.mark.slow
@settings(max_examples=25)
@given(st.data())
def test_no_pass_changes_an_answer(data):
    ops, names = [op("Transpose", "w3", "turned", axes=[0, 2, 3, 1]), STEPS[0]("x", "", "p")], ["x", "p"]
    for step in data.draw(st.lists(st.sampled_from(STEPS), min_size=4, max_size=9)):
        first = data.draw(st.sampled_from(names[-2:]))
        names.append(data.draw(st.sampled_from("xpqr")))
        ops.append(step(first, data.draw(st.sampled_from(names[:-1])), names[-1]))
    ops.append(op("Concat", f"{names[-1]} {names[-2]}", "joined sizes", axis=data.draw(st.integers(-4, 3))))
    assert_same_answers(ops, ["joined", *data.draw(st.sets(st.sampled_from(names), max_size=2))])


CONV_BN = [op("Conv", "x w3", "c", kernel=3, pad=1), op("SpatialBN", "c a b a var", "y", is_test=1)]


def test_folds_prunes_and_stays_channels_last():
    ops = [op("Scale", "w1", "w", scale=2.0), *CONV_BN, op("Relu", "y", "y"), op("Tanh", "x", "unused")]
    ops += [op("Conv", "y w", "z", kernel=1), op("AffineChannel", "z a b", "z"), op("MaxPool", "z", "z", kernel=2)]
    assert types(ops, ["z"]) == ["NCHW2NHWC", "PackedConv", "Relu", "PackedConv", "MaxPool", "NHWC2NCHW"]
    assert_same_answers(ops, ["z"])


def test_blobs_that_folding_would_remove_can_be_asked_for():
    assert_same_answers(CONV_BN, ["c", "y", "w3"])


def test_an_aten_operator_stops_no_pass():
    ops = [op("ATen", "w1", "w", operator="tanh"), *CONV_BN, op("Conv", "y w", "z", kernel=1)]
    ops += [op("ATen", "z", "z", operator="softmax", dim=1)]
    assert types(ops, ["z"]) == ["NCHW2NHWC", "PackedConv", "PackedConv", "NHWC2NCHW", "ATen::softmax"]
    assert_same_answers(ops, ["z"])
