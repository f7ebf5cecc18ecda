"""The gradient checker names operators, and allows for their precision."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import c2jax
from c2jax import check_gradients
from c2jax.build.model_helper import ModelHelper
from c2jax.build.rnn.cells import BasicRNNCell
from c2jax.ir.table import OPERATORS
from tests.nets import nested, net, normal, op


@pytest.fixture
def own():
    """Register a function as the operator Own."""
    yield c2jax.operator("Own")
    del OPERATORS["Own"]


def with_slope(function, slope):
    made = jax.custom_jvp(function)
    made.defjvps(lambda tangent, y, x: tangent * slope(x))
    return made


def blamed(report):
    assert report.ok == (not report.faults), report
    return [(fault.site.type, fault.site.index, fault.input.name) for fault in report.faults]


def test_it_names_the_operator_and_the_input(own):
    own(lambda a, b: a * with_slope(jnp.square, lambda x: x)(b))
    chain = net(op("Sigmoid", "x", "a"), op("Relu", "x", "x"), op("Own", "a x", "x"), op("Tanh", "x", "y"))
    report = check_gradients(chain, {"x": normal(8)}, ["y"], seed=1)
    assert blamed(report) == [("Own", 2, "x")]
    assert report.faults[0].input.numeric == pytest.approx(2 * report.faults[0].input.autodiff, rel=1e-4)
    for text in str(report), report._repr_html_():
        assert "Own" in text and not any(innocent in text for innocent in ("Sigmoid", "Relu", "Tanh"))


def test_it_names_a_fault_that_another_hides_and_none_that_does_no_harm():
    mixed = net(
        op("NegateGradient", "x", "a"),
        op("ReduceMax", "a", "top"),
        op("StopGradient", "top", "top"),  # Softmax ignores a shift
        op("Sub", "a top", "a"),
        op("ConstantFill", "a", "ones", value=1.0),
        op("StopGradient", "ones", "ones"),
        op("NegateGradient", "w", "w"),  # not asked about
        op("Sum", "a ones w", "a"),
        op("Softmax", "a", "p"),
        op("StopGradient", "p", "y"),
    )
    report = check_gradients(mixed, {"x": normal(1, 4), "w": normal(1, 4, seed=1)}, ["y"], ["x"])
    assert blamed(report) == [("NegateGradient", 0, "x"), ("StopGradient", 9, "p")]


@pytest.mark.parametrize("x", [[1.0, -1.0], [1.0, 2.0]], ids=["outside its domain", "at its edge"])
def test_it_names_only_the_first_operator_with_no_finite_gradient(x):
    masked = net(op("Mul", "x mask", "a"), op("Sqrt", "a", "b"), op("Tanh", "b", "y"))
    masked.op.insert(0, op("Cast", "keep", "mask", to=1))
    assert blamed(check_gradients(masked, {"x": x, "keep": [0, 1]}, ["y"])) == [("Sqrt", 2, "a")]


def test_it_names_an_operator_that_is_wrong_at_a_tie():
    pooled = net(op("Add", "x b", "h"), op("MaxPool", "h", "y", kernel=2, caffe2_gradient=True))
    report = check_gradients(pooled, {"x": np.ones((1, 1, 2, 2), "f"), "b": [0.5]}, ["y"], ["b"])
    assert blamed(report) == [("MaxPool", 1, "h")] and report.faults[0].input.at_kink


def test_it_looks_inside_a_branch():
    taken = [op("ConstantFill", "x", "c", value=2.0), op("Mul", "x c", "a"), op("NegateGradient", "a", "y")]
    branching = net(nested(op("If", "flag", "y"), then_net=taken, else_net=[op("StopGradient", "x", "y")]))
    report = check_gradients(branching, {"x": normal(3), "flag": [True]}, ["y"])
    assert blamed(report) == [("NegateGradient", 2, "a")]


def test_it_looks_inside_a_step_net():
    model = ModelHelper("recurrent")
    cell = BasicRNNCell(2, 2, 0.0, False, activation="tanh", name="cell")
    y, _ = cell.apply_over_sequence(model, "x", initial_states=["h"])
    step = next(argument.n for argument in model.Proto().op[-1].arg if argument.name == "step_net")
    blobs = c2jax.run(model.param_init_net, {"x": normal(3, 1, 2), "h": normal(1, 1, 2)})
    assert check_gradients(model.net, blobs, [y], ["x"]).ok
    step.op.insert(1, op("NegateGradient", step.op[0].output[0], step.op[0].output[0]))
    assert blamed(check_gradients(model.net, blobs, [y], ["x"])) == [("NegateGradient", 1, step.op[0].output[0])]


@pytest.mark.parametrize(("dtype", "wrong_by"), [("float32", 1.01), ("float32", 0), ("float16", 1.3), ("bfloat16", 2)])
def test_low_precision_is_no_fault_and_hides_none(own, dtype, wrong_by):
    chain = net(op("Relu", "x", "a"), op("Own", "a", "b"), op("Sqr", "b", "y"))
    own(lambda x: jnp.tanh(x.astype(dtype)).astype(x.dtype))
    report = check_gradients(chain, {"x": normal(40)}, ["y"])
    assert report.ok and f"computes in {dtype}" in str(report) and dtype in report._repr_html_()
    own(lambda x: with_slope(jnp.tanh, lambda x: wrong_by / jnp.cosh(x) ** 2)(x.astype(dtype)).astype(x.dtype))
    assert blamed(check_gradients(chain, {"x": normal(40)}, ["y"])) == [("Own", 1, "a")]


def test_a_fault_beside_half_precision_fails_only_its_own_blob():
    mixed = net(op("StopGradient", "x", "a"), op("Add", "a b", "a"), op("FloatToHalf", "a", "y"))
    report = check_gradients(mixed, {"x": normal(5), "b": normal(5, seed=1)}, ["y"], ["x", "b"])
    assert blamed(report) == [("StopGradient", 0, "x")]
    assert [blob.name for blob in report.blobs if blob.error > report.tolerance] == ["x"]


def test_it_says_when_precision_leaves_nothing_to_compare(own):
    own(lambda x: x.astype(jnp.float16) + 30000)
    report = check_gradients(net(op("Own", "x", "y")), {"x": normal(5)}, ["y"])
    assert not report.ok and not report.faults and "precision is the cause" in str(report)
