import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from c2jax import Workspace, operator, run
from c2jax.compat.transforms import TRANSFORMS
from c2jax.compat.transforms.fusion import fold_normalization, fuse_convolutions
from c2jax.ir.netdefs import free_blobs
from c2jax.ir.table import OPERATORS
from tests.nets import net, normal, op

WEIGHTS = {
    "w3": normal(2, 2, 3, 3) / 4,
    "w1": normal(2, 2, 1, 1),
    "a": normal(2),
    "b": normal(2, seed=1),
    "var": np.abs(normal(2, seed=2)) + 0.5,
    "column": normal(2, 1, 1),
}
BLOBS = WEIGHTS | {"x": normal(2, 2, 3, 3)}


def conv(x, y):
    return op("Conv", f"{x} w3 b", y, kernel=3, pad=1)


def bn(x, y):
    return op("SpatialBN", f"{x} a b a var", y, is_test=1)


def optimized(before, blobs=BLOBS):
    folded, weights = fold_normalization(before, blobs)
    return fuse_convolutions(folded), weights


def spelt(after):
    return [f"{o.type} {' '.join(o.input)} > {' '.join(o.output)}" for o in after.op]


CONVS = [lambda x, _, y: conv(x, y), lambda x, _, y: op("Conv", f"{x} w1", y, kernel=1)]
OTHERS = [
    lambda x, _, y: bn(x, y),
    lambda x, _, y: op("AffineChannel", f"{x} a b", y),
    lambda x, _, y: op("Relu", x, y),
    lambda x, z, y: op("Sum", f"{z} {x}", y),
    lambda x, z, y: op("Add", f"{x} {z}", y),
    lambda x, _, y: op("Add", f"{x} column", y),
    lambda x, _, y: op("Tanh", x, y),
    lambda x, _, y: op("Negative", "b", "b"),
]


@st.composite
def graphs(draw):
    """Few names, so that blobs are often overwritten, and few weights, so that they are shared."""
    made, known, last = [], ["x"], "x"
    for _ in range(draw(st.integers(2, 4))):
        for step in [draw(st.sampled_from(CONVS)), *draw(st.lists(st.sampled_from(OTHERS), max_size=3))]:
            x, z = draw(st.sampled_from([last] * 8 + known)), draw(st.sampled_from(known))
            for _ in range(draw(st.sampled_from([1, 1, 1, 2]))):
                made.append(step(x, z, draw(st.sampled_from("xpqrs"))))
                last = last if made[-1].output[0] == "b" else made[-1].output[0]
                known = sorted({*known, last})
    return net(*made, outputs=f"{last} {draw(st.sampled_from([last, *known]))}")


def evaluate(graph, blobs):
    """Operator by operator, which compiles next to nothing."""
    ws = Workspace(blobs)
    for each in graph.op:
        names = [f"in{i}" for i in range(len(each.input))]
        step = net(each)
        step.op[0].input[:], step.op[0].output[:] = names, ["out"]
        ws |= {each.output[0]: run(step, {n: ws[blob] for n, blob in zip(names, each.input, strict=True)})["out"]}
    return ws


@pytest.mark.slow
@settings(max_examples=150)
@given(graphs())
def test_no_rewrite_changes_an_answer(before):
    original, want = before.SerializeToString(), evaluate(before, BLOBS)
    results = {name: (transform(before), {}) for name, transform in TRANSFORMS.items()}
    results["FuseNNPACKConvRelu"] = TRANSFORMS["FuseNNPACKConvRelu"](results["ConvToNNPack"][0]), {}
    for name, (after, weights) in (results | {"optimized": optimized(before)}).items():
        got = evaluate(after, BLOBS | weights)
        state = [] if name == "FuseNNPACKConvRelu" else free_blobs(before)
        for blob in [*before.external_output, *state]:
            np.testing.assert_allclose(got[blob], want[blob], rtol=1e-3, atol=1e-3, err_msg=f"{name} {blob}")
    assert before.SerializeToString() == original


def test_a_residual_block_is_fused_and_keeps_its_names():
    block = [conv("x", "h"), bn("h", "h"), op("Relu", "h", "h"), conv("h", "y"), op("AffineChannel", "y a b", "z")]
    before = net(*block, op("Tanh", "x", "s"), op("Sum", "s z", "s"), op("Relu", "s", "out"), inputs="x w3 a b var")
    after, weights = optimized(before)
    assert spelt(after) == [
        "ConvFusion x w3#1 w3_bias#2 > h",
        "Tanh x > s",
        "ConvFusion h w3#3 w3_bias#4 s > out",
    ]
    assert list(after.external_input) == ["x", *weights]
    np.testing.assert_allclose(run(after, BLOBS | weights)["out"], run(before, BLOBS)["out"], atol=1e-5)


@pytest.mark.parametrize(
    "before",
    [
        net(conv("x", "y"), op("Relu", "y", "z"), outputs="y z"),
        net(conv("x", "y"), op("Relu", "y", "z"), op("Tanh", "y", "t")),
        net(conv("x", "y"), op("Tanh", "x", "x"), op("Relu", "y", "z")),
        net(conv("x", "y"), op("Relu", "y", "x")),
        net(op("Tanh", "y", "x"), conv("x", "y"), op("Relu", "y", "z")),
        net(conv("x", "y"), op("Sum", "y y", "z")),
        net(conv("x", "y"), op("Add", "y b", "z", broadcast=1, axis=1)),
        net(conv("x", "y"), op("SpatialBN", "y a b a var", "z", is_test=0)),
        net(conv("x", "y"), op("AffineChannel", "y a unfed", "z")),
        net(conv("x", "y"), bn("y", "z"), op("Negative", "w3", "w3")),
        net(conv("x", "y"), op("Relu", "y", "z"), op("If", "condition")),
        net(conv("x", "y"), op("Relu", "y", "y"), op("ReluGradient", "y y_grad", "y_grad")),
        net(conv("x", "y"), op("Relu", "y", "y"), op("Gradient", "y_grad", "x_grad")),
        net(op("Conv", "x w3", "y", activation="Relu"), bn("y", "z")),
        net(op("Conv", "x", "y", kernel="three"), op("Relu", "y", "z")),
    ],
)
def test_what_cannot_be_fused_is_left_as_it_is(before):
    assert optimized(before) == (before, {})


def test_a_fused_convolution_is_never_in_place():
    before = net(conv("x", "y"), op("Relu", "y", "x"), op("Tanh", "x", "x"))
    assert spelt(fuse_convolutions(before)) == ["ConvFusion x w3 b > y", "Tanh y > x"]


def test_repeated_and_dead_operators_go():
    twice = [op("Tanh", "x", "t"), op("Tanh", "x", "u"), op("Add", "t u", "y")]
    assert spelt(TRANSFORMS["CommonSubexpressionElimination"](net(*twice))) == ["Tanh x > t", "Add t t > y"]
    assert spelt(TRANSFORMS["DeadCodeElim"](net(*twice, outputs="u"))) == ["Tanh x > u"]
    random = net(op("GaussianFill", "x", "t"), op("GaussianFill", "x", "u"), twice[2])
    assert TRANSFORMS["CommonSubexpressionElimination"](random) == TRANSFORMS["DeadCodeElim"](random) == random


def test_an_operator_that_the_user_redefined_is_left_alone(monkeypatch):
    before = net(conv("x", "y"), op("Relu", "y", "z"))
    assert spelt(fuse_convolutions(before)) == ["ConvFusion x w3 b > z"]
    monkeypatch.setitem(OPERATORS, "Relu", OPERATORS["Relu"])  # to be restored
    operator("Relu", replace=True)(lambda x: abs(x))
    assert fuse_convolutions(before) == before
