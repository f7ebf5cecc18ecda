import jax
import jax.numpy as jnp
import numpy as np
import pytest

import c2jax
from c2jax.build import CreateOperator, Net
from c2jax.ir.table import OPERATORS
from c2jax.proto import NetDef
from c2jax.runtime.cache import CACHE
from tests import nets

X = np.float32([1, -2, 3])


@pytest.fixture(autouse=True)
def restored_registry():
    before = dict(OPERATORS)
    yield
    OPERATORS.clear()
    OPERATORS.update(before)
    CACHE.clear()


def test_a_plain_function_gets_arguments_and_a_gradient():
    @c2jax.operator("Power")
    def power(x, bias=None, count=2, *, mode="plain"):
        return x**count * {"plain": 1, "negated": -1}[mode]

    net = Net("own")
    net.Power("x", "y", count=3, mode="negated")
    net.AddGradientOperators(["y"])
    np.testing.assert_allclose(c2jax.run(net, {"x": X}).fetch("x_grad"), -3 * X**2)
    assert power(2) == 4


def test_registering_again_takes_effect():
    net = NetDef(op=[CreateOperator("Mine", "x", "y")])
    with pytest.raises(c2jax.OperatorError, match="lacks"):
        c2jax.run(net, {"x": X})
    for function in (jnp.negative, jax.nn.relu, jax.nn.gelu, jax.jit(lambda x: x + 1)):
        c2jax.operator("Mine")(function)
        np.testing.assert_allclose(c2jax.run(net, {"x": X}).fetch("y"), function(X), rtol=1e-4)


def test_static_inputs_and_keys():
    c2jax.operator("Draw", static=["size"])(lambda size, *, key: jax.random.normal(key, tuple(size), jnp.float32))
    net = NetDef(op=[CreateOperator("Draw", "size", "y")])
    first = c2jax.run(net, {"size": [3]})
    assert first.fetch("y").shape == (3,)
    assert not np.array_equal(first.fetch("y"), c2jax.run(net, first).fetch("y"))


def test_built_in_operators_are_replaced_only_on_request():
    with pytest.raises(c2jax.OperatorError, match="replace=True"):
        c2jax.operator("Relu")
    with pytest.raises(c2jax.OperatorError, match="cannot be replaced"):
        c2jax.operator("Python", replace=True)
    c2jax.operator("Relu", replace=True)(jnp.negative)
    np.testing.assert_array_equal(c2jax.run(NetDef(op=[CreateOperator("Relu", "x", "y")]), {"x": X}).fetch("y"), -X)


def test_a_model_does_not_fold_a_replaced_operator():
    c2jax.operator("AffineChannel", replace=True)(lambda x, scale, bias: -x)
    ops = [CreateOperator("Conv", ["x", "w"], "y", kernel=1), CreateOperator("AffineChannel", ["y", "s", "s"], "y")]
    model = c2jax.Model(NetDef(op=ops), {"w": np.ones((1, 1, 1, 1), "f"), "s": np.ones(1, "f")})
    assert model(np.ones((1, 1, 1, 1), "f")).item() == -1


def square(inputs, outputs):
    outputs[0].reshape(inputs[0].shape)
    outputs[0].data[...] = inputs[0].data ** 2


def test_python_operator_with_a_gradient():
    net = Net("python")
    y = net.Python(square, lambda ins, outs: outs[0].feed(2 * ins[0].data * ins[2].data))(net.Negative("x"), "y")
    net.AddGradientOperators([y])
    result = c2jax.run(net, {"x": X})
    np.testing.assert_array_equal([result.fetch("y"), result.fetch("x_grad")], [X**2, 2 * X])


def test_python_operator_without_a_gradient_says_so():
    net = Net("python")
    with pytest.raises(c2jax.Error, match="grad_f"):
        net.AddGradientOperators([net.Python(square)("x", "y")])
    with pytest.raises(c2jax.OperatorError, match="cannot trace"):
        c2jax.gradients(net.Proto(), {"x": X}, ["y"], wrt=["x"])


def test_python_operator_raises_its_own_exception():
    net = Net("python")
    net.Python(lambda inputs, outputs: 1 / 0)([], [])
    with pytest.raises(ZeroDivisionError):
        c2jax.run(net, {})


def test_python_operator_with_the_workspace():
    net = Net("python")
    net.Negative("x", "h")
    net.Python(lambda _, __, ws: ws.create_blob("k").feed(ws.blobs["h"].fetch() + 1), pass_workspace=True)([], [])
    net.Negative("k", "y")
    np.testing.assert_array_equal(c2jax.run(net, {"x": X}).fetch("y"), X - 1)


def test_a_net_cannot_name_a_function_by_itself():
    with pytest.raises(c2jax.OperatorError, match="this process"):
        c2jax.run(NetDef(op=[CreateOperator("Python", [], [], token="square")]), {})


@pytest.mark.parametrize("activation", [jax.nn.silu, jax.nn.gelu])
def test_an_activation_leaves_the_product_before_it_alone(activation):
    c2jax.operator("Mine")(lambda x: activation(x))
    blobs = {"x": nets.normal(512, 512), "w": nets.normal(512, 512) / 16, "b": nets.normal(512)}
    got = c2jax.run(nets.net(nets.op("FC", "x w b", "y"), nets.op("Mine", "y", "z")), blobs, keep=["y", "z"])
    np.testing.assert_allclose(got["y"], blobs["x"] @ blobs["w"].T + blobs["b"], atol=1e-4)


def test_a_vector_along_the_rows_of_a_product_is_no_bias():
    c2jax.operator("Mine")(lambda x, w: (x @ w).reshape(64, 64, 64))
    blobs = {"x": nets.normal(64, 64), "w": nets.normal(64, 4096), "v": nets.normal(1, 64, 1)}
    got = c2jax.run(nets.net(nets.op("Mine", "x w", "y"), nets.op("Add", "y v", "y")), blobs)["y"]
    np.testing.assert_allclose(got, (blobs["x"] @ blobs["w"]).reshape(64, 64, 64) + blobs["v"], atol=1e-4)
