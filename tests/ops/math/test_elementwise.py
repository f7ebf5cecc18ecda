"""Kinks, ties and refusals of the elementwise operators. The expected values are real Caffe2's."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import c2jax
from c2jax import ops
from c2jax.errors import OperatorError
from c2jax.ops.broadcasting import aligned_shape
from tests.nets import net, op

ONES = np.ones((2, 3), np.float32)


def slopes(function, x, **arguments):
    return jax.jit(jax.grad(lambda x: function(x, **arguments).sum()))(np.float32(x))


@pytest.mark.parametrize(
    ("function", "arguments", "x", "want"),
    [
        (ops.abs, {}, [-1, 0, 1], [-1, 0, 1]),
        (ops.relu, {}, [-1, 0, 1], [0, 0, 1]),
        (ops.relu_n, {}, [0, 1, 6], [0, 1, 0]),
        (ops.clip, {"min": 0.0, "max": 1.0}, [0, 0.5, 1], [0, 1, 0]),
        (ops.logit, {"eps": 0.25}, [0, 0.25, 0.75, 1], [0, 16 / 3, 16 / 3, 0]),
        (ops.leaky_relu, {}, [-1, 0], [0.01, 1]),
        (ops.prelu, {"slope": np.float32([0.5])}, [[-1, 0, 1]], [[0.5, 0.5, 1]]),
        (ops.elu, {"alpha": 0.5}, [0, 1000], [1, 1]),
        (ops.selu, {}, [0, 1000], [1.7581, 1.0507]),
        (ops.hard_sigmoid, {"alpha": 0.25}, [-2, 0, 2], [0, 0.25, 0]),
        (ops.softplus, {}, [0, 100], [0.5, 1]),
        (ops.pow, {"exponent": 2.0}, [-2, 0], [-4, 0]),
        (lambda x: ops.max(x, np.float32([1, 3]), caffe2_gradient=True), {}, [1, 2], [1, 0]),
        (lambda x: ops.min(x, x, x, caffe2_gradient=True), {}, [1], [3]),
        (ops.stop_gradient, {}, [1], [0]),
        (ops.negate_gradient, {}, [1], [-1]),
        (ops.float_to_half, {"clip": True, "caffe2_gradient": True}, [1, 1e6], [1, 1]),
        (lambda x: ops.half_to_float(ops.float_to_half(x)), {}, [1], [1]),
    ],
)
def test_slopes_at_kinks(function, arguments, x, want):
    assert_allclose(slopes(function, x, **arguments), want, rtol=1e-4)


def test_relu_is_a_plain_maximum():
    text = jax.jit(ops.relu).lower(ONES).as_text()
    assert "maximum" in text and "select" not in text


def test_values_that_are_not_finite():
    x = np.float32([np.nan, np.inf, -np.inf])
    largest = np.finfo(np.float32).max
    assert_array_equal(ops.sign(x), [0, 1, -1])
    assert_array_equal(ops.clip(x), [np.nan, largest, -largest])
    assert_array_equal(ops.float_to_half(x, clip=True), [-65504, 65504, -65504])
    assert ops.is_nan(x).dtype == np.uint8


def test_casts_wrap_around_and_never_saturate():
    x = np.float32([-1.5, 300, 1e10, np.nan])
    assert_array_equal(ops.cast(x, to="int32"), [-1, 300, -(2**31), -(2**31)])
    assert_array_equal(ops.cast(x, to="uint8"), [255, 44, 0, 0])
    assert ops.cast(np.array([True, False]), to="string").tolist() == [b"1", b"0"]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_floats_keep_their_dtype(dtype):
    functions = [ops.clip, ops.logit, ops.elu, ops.selu, ops.gelu, ops.hard_sigmoid, ops.softmax, ops.mean]
    functions += [ops.reduce_max, ops.reduce_l2, ops.reduce_back_mean, ops.lp_norm]
    with jax.enable_x64(True):
        assert {jax.eval_shape(f, ONES.astype(dtype)).dtype for f in functions} == {np.dtype(dtype)}


def test_dropout_keeps_the_mean_and_its_gradient_uses_its_mask():
    x, key = np.ones(20_000, np.float32), jax.random.key(0)
    y, kept = ops.dropout(x, key=key, ratio=0.2)
    assert abs(np.mean(kept) - 0.8) < 0.01
    assert_array_equal(y, 1.25 * np.asarray(kept))
    assert_array_equal(slopes(lambda x: ops.dropout(x, key=key, ratio=0.2)[0], x), y)


@pytest.mark.parametrize(
    ("b", "arguments", "want"),
    [
        ((5,), {}, (1, 1, 1, 5)),
        ((5,), {"axis": 1}, (1, 1, 1, 5)),
        ((4, 5), {"broadcast": True}, (1, 1, 4, 5)),
        ((1, 3, 1), {"broadcast": True, "axis": 0}, (1, 3, 1, 1)),
        ((3,), {"broadcast": True, "axis_str": "C"}, (1, 3, 1, 1)),
        ((5,), {"broadcast": True, "axis_str": "C", "order": "NHWC"}, (1, 1, 1, 5)),
        ((1,) * 5, {"broadcast": True, "axis": 7}, (1, 1, 1, 1)),
    ],
)
def test_alignment(b, arguments, want):
    assert aligned_shape((2, 3, 4, 5), b, **arguments) == want


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.add(ONES, ONES[:, 0]), "set broadcast=1"),
        (lambda: ops.add(ONES, np.int32([1])), "mix float32 and int32"),
        (lambda: ops.add(ONES[0], ONES, broadcast=True), "more dimensions"),
        (lambda: ops.add(ONES, ONES[0], broadcast=True, axis=2), "between 0 and 1"),
        (lambda: ops.add(ONES, ONES[0], broadcast=True, axis_str="X"), "one letter"),
        (lambda: aligned_shape((2, 3, 4), (2, 1, 4), broadcast=True), "does not match"),
        (lambda: ops.and_(ONES, ONES), "must be bool"),
        (lambda: ops.sum(ONES, ONES[0]), "one shape"),
        (lambda: ops.weighted_sum(ONES, ONES), "single number"),
        (lambda: ops.where(np.ones(3, bool), ONES, ONES), "condition must have shape"),
        (lambda: ops.pow(ONES), "exponent"),
        (lambda: ops.mod(np.int32([1]), divisor=0), "must not be 0"),
        (lambda: ops.glu(ONES), "must be even"),
        (lambda: ops.prelu(ONES, ONES[:, 0]), "1 or 3 slopes"),
        (lambda: ops.softmax(ONES[0]), "axis 1 is out of range"),
        (lambda: ops.dropout(ONES), "PRNG key"),
        (lambda: ops.dropout(ONES, ratio=1.0, is_test=True), "below 1"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(OperatorError, match=message):
        call()


@pytest.mark.parametrize(
    ("operator", "good", "bad", "message"),
    [
        (op("Div", "x x", "y"), np.int32([1, 2]), np.int32([1, 0]), "by zero"),
        (op("NanCheck", "x", "y"), np.float32([1, 2]), np.float32([1, np.inf]), "element 1 is inf"),
        (op("EnforceFinite", "x"), np.float32([1, 2]), np.float32([np.nan, 2]), "element 0 is nan"),
        (op("Assert", "x", error_msg="no {x}"), np.int32([1, 2]), np.int32([1, 0]), "fails: no {x}"),
    ],
    ids=lambda value: getattr(value, "type", ""),
)
def test_compiled_nets_check_values(operator, good, bad, message):
    c2jax.run(net(operator), c2jax.Workspace({"x": good}))
    with pytest.raises(OperatorError, match=message):
        c2jax.run(net(operator), c2jax.Workspace({"x": bad}))
