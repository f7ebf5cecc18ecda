"""Loops inside loops share one limit."""

import numpy as np
import pytest

import c2jax
from tests.control.test_blocks import do, if_
from tests.nets import nested, net, op

STEP = op("Add", "x one", "x")


def while_(name, *body):
    start, test = op("ConstantFill", "", name, value=-1, dtype=2, shape=[1]), op("LT", f"{name} n", f"go_{name}")
    return [start, nested(op("While", f"go_{name}"), loop_net=body, cond_net=[op("Add", f"{name} one", name), test])]


def onnx_while(name, *body):
    ops = [op("Copy", f"{name}_x", "x"), *body, op("Copy", "x", f"{name}_y")]
    loop = op("ONNXWhile", "n c x", "x", has_trip_count=1)
    loop.arg.add(name="body", n=net(*ops, inputs=f"{name} {name}_go {name}_x", outputs=f"{name}_go {name}_y"))
    return [loop]


def scoped(*ops):
    return [op("CreateScope", "", "scope"), do(ops, "x n one", "x", {name: name for name in ("x", "n", "one")})]


NESTS = {
    "While": while_("i", *while_("j", STEP)),
    "through If": while_("i", if_(while_("j", STEP))),
    "through Do": while_("i", *scoped(*while_("j", STEP))),
    "on the host": while_("i", op("Unique", "one", "unique"), *while_("j", STEP)),
    "ONNXWhile": onnx_while("i", *onnx_while("j", STEP)),
    "both": while_("i", *onnx_while("j", STEP)),
}


def blobs(n):
    return {"x": np.int32([0]), "one": np.int32([1]), "n": np.int32([n]), "c": np.array(True)}


@pytest.mark.parametrize("name", NESTS)
def test_trips_add_up(monkeypatch, name):
    monkeypatch.setenv("C2JAX_MAX_TRIPS", "12")
    after = c2jax.run(net(*NESTS[name]), blobs(3))
    assert after["x"] == 9 and all(blob.isidentifier() for blob in after)
    with pytest.raises(c2jax.OperatorError, match="limit of 12 trips"):
        c2jax.run(net(*NESTS[name]), blobs(4))


@pytest.mark.parametrize("loop", [while_, onnx_while])
@pytest.mark.cpu  # a million trips take minutes on a shared GPU
def test_a_model_with_a_deep_nest_is_stopped(loop):
    nest = loop("i", *loop("j", *loop("k", STEP)))
    with pytest.raises(c2jax.OperatorError, match="C2JAX_MAX_TRIPS"):
        c2jax.Model(net(*nest, outputs="x"), blobs(900_000))({})
