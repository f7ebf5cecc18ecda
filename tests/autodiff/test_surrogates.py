"""Where Caffe2's gradient is not the derivative, JAX gives the derivative and a gradient operator gives Caffe2's."""

import jax
import numpy as np
import pytest

import c2jax
from c2jax.autodiff.generic import gradient_operator
from c2jax.build.backward import backward_pass
from c2jax.proto import Argument
from c2jax.testing.gradients import GradientChecker
from tests.nets import net, op

ONES, LOGITS = np.ones((1, 1, 2, 2), np.float32), np.float32([[0, 0]]).reshape(1, 2, 1, 1)
OTHERS = {"two": np.int32([2]), "zero": np.int32([0]), "pixel": np.int32([[[0]]]), "same": np.float32([1, 1])}


def by_operators(forward, blobs):
    backward, found = backward_pass(forward.op, ["y"])
    return c2jax.run(net(*forward.op, *backward), blobs).fetch(str(found["x"]))


@pytest.mark.parametrize(
    ("operator", "x", "true", "caffe2"),
    [
        (op("MaxPool", "x", "y", kernel=2, stride=2), np.ones((1, 1, 4, 4), "f"), 0.25, 1),
        (op("MaxPool", "x", "y", global_pooling=1), ONES, 0.25, 1),
        (op("ReduceMin", "x", "y"), ONES, 0.25, 1),
        (op("ReduceFrontMax", "x two", "y"), [[1.0], [1.0], [1.0]], [[0.5], [0.5], [0]], [[1], [1], [0]]),
        (op("RowwiseMax", "x", "y"), ONES[0], 0.5, 1),
        (op("Max", "x same same", "y"), [1.0, 2.0], [1 / 3, 1], 1),
        (op("LengthsMax", "x two", "y"), [1.0, 1.0], 0.5, 1),
        (op("ReduceL2", "x", "y"), [0.0, 0.0], 0, 1),
        (op("ReduceBackSum", "x zero", "y"), [[1.0, 2.0]], [[1, 0]], 0),
        (op("LabelCrossEntropy", "x zero", "y"), [[1e-30, 1.0]], 0, [[-1e20, 0]]),
        (op("FloatToHalf", "x", "y", clip=1), [1e6, 1.0], [0, 1], 1),
        (op("SpatialSoftmaxWithLoss", "x pixel", "p y", scale=4.0), LOGITS, [[[[-0.5]], [[0.5]]]], [[[[-2]], [[2]]]]),
    ],
    ids=lambda value: getattr(value, "type", ""),
)
def test_each_way_to_differentiate_has_its_rule(operator, x, true, caffe2):
    blobs = OTHERS | {"x": np.float32(x)}
    derivative = c2jax.gradients(net(operator), blobs, ["y"], ["x"])["x"]
    np.testing.assert_allclose(derivative, np.broadcast_to(true, derivative.shape), rtol=1e-6)
    np.testing.assert_allclose(by_operators(net(operator), blobs), np.broadcast_to(caffe2, derivative.shape), rtol=1e-6)


@pytest.mark.parametrize("shape", [(1, 2, 7), (1, 2, 5, 6), (1, 1, 4, 5, 4)])
def test_the_shares_of_each_window_sum_to_one(shape):
    rank, x = len(shape) - 2, np.random.default_rng(0).integers(2, size=shape).astype(np.float32)
    window = {"kernels": [3] * rank, "strides": [2] * rank, "pads": [1] * 2 * rank}
    tangent = jax.jit(lambda x: jax.jvp(lambda x: c2jax.ops.max_pool(x, **window), [x], [np.ones(shape, "f")])[1])(x)
    np.testing.assert_allclose(tangent, 1, rtol=1e-6)


def test_a_second_derivative_shares_too():
    curvature = jax.jit(jax.hessian(lambda b: (c2jax.ops.max_pool(ONES + b, kernel=2) ** 2).sum()))(0.0)
    assert curvature == 2


def test_caffe2s_own_checker_sees_caffe2s_gradient():
    gradient = GradientChecker(0.05, 0.005).CheckSimple(op("ReduceMax", "x", "y"), [np.float32([1, 1])], 0, [0])[1]
    assert gradient.tolist() == [1, 1]


def holding(operator, **subnets):
    operator.arg.extend(Argument(name=name, n=subnet) for name, subnet in subnets.items())
    return operator


def test_a_gradient_operator_keeps_its_rule_in_nested_branches():
    inner = holding(op("If", "c x", "y"), then_net=net(op("Max", "x x", "y")))
    forward, blobs = net(holding(op("If", "c x", "y"), then_net=net(inner))), {"c": [True], "x": [1.0], "y": [0.0]}
    assert by_operators(forward, blobs) == 2
    assert c2jax.gradients(forward, blobs, ["y"], ["x"])["x"] == 1


@pytest.mark.parametrize("as_text", [False, True])
def test_a_gradient_operator_keeps_its_rule_in_a_step_net(as_text):
    step = net(op("Max", "x_t before", "after"))
    links = {"link_internal": ["x_t", "before", "after"], "link_external": ["x", "h", "h"], "link_offset": [0, 0, 1]}
    states = {"recurrent_states": ["h"], "initial_recurrent_state_ids": [1]}
    loop = op(
        "RecurrentNetwork", "x h0", "y steps", alias_src=["h"], alias_dst=["y"], alias_offset=[-1], **links | states
    )
    loop.arg.add(name="step_net", **{"s": str(step).encode()} if as_text else {"n": step})
    blobs = {"x": np.ones((2, 1, 1), "f"), "h0": [0.0]}
    assert by_operators(net(loop), blobs).ravel().tolist() == [1, 1]
    assert c2jax.gradients(net(loop), blobs, ["y"], ["x"])["x"].ravel().tolist() == [0.5, 0.5]


def test_a_frozen_affine_channel_has_a_derivative_but_no_gradient_operator():
    affine, blobs = op("AffineChannel", "x scale bias", "y"), {"x": 2 * ONES, "scale": [3.0], "bias": [0.0]}
    assert c2jax.gradients(net(affine), blobs, ["y"], ["scale", "bias"]) == {"scale": 8, "bias": 4}
    assert set(backward_pass([affine], ["y"])[1]) == {"x", "y"}
    stored = gradient_operator(affine, [("y", "dy")], [("x", "dx"), ("scale", "dscale")])
    after = c2jax.run(net(affine, stored), blobs | {"dy": ONES})
    assert after.fetch("dscale") == 0 and (after.fetch("dx") == 3).all()


@pytest.mark.parametrize("kind", ["If", "While"])
def test_weights_that_a_subnet_freezes_get_no_gradient(kind):
    body = net(op("Exp", "log_scale", "scale"), op("AffineChannel", "y scale bias", "h"), op("Mul", "h w", "y"))
    control = holding(op(kind, "c y log_scale bias w", "y"), **{"then_net" if kind == "If" else "loop_net": body})
    assert set(backward_pass([control], ["y"])[1]) & {"log_scale", "bias", "w"} == {"w"}
