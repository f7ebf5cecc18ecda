"""One operator in ONNX Runtime against c2jax, at sizes that its export has not seen."""

import tempfile
from pathlib import Path

import numpy as np
import onnx

import c2jax
from c2jax.export.onnx import files
from tests.nets import net, op


def named(inputs):
    return {f"x{i}": np.asarray(x) for i, x in enumerate(inputs)}


def model_of(op_type, outputs, inputs, **arguments):
    results = " ".join(f"y{i}" for i in range(outputs))
    return c2jax.Model(net(op(op_type, " ".join(named(inputs)), results, **arguments), outputs=results), {})


def exported(op_type, outputs, inputs, **arguments):
    """The export as a function, with every axis left open."""
    with tempfile.TemporaryDirectory() as folder:
        c2jax.export_onnx(model_of(op_type, outputs, inputs, **arguments), Path(folder, "m.onnx"), named(inputs))
        proto = onnx.load(Path(folder, "m.onnx"))
    for value in (*proto.graph.input, *proto.graph.output):
        for dim in value.type.tensor_type.shape.dim:
            dim.Clear()
    run = files.runner(proto.SerializeToString(), op_type)
    return lambda *inputs: run(named(inputs))


def assert_same(got, wanted):
    for name, want in wanted.items():
        if want.dtype.kind == "f":
            np.testing.assert_allclose(got[name], want, 1e-4, 1e-4, err_msg=name, strict=True)
        else:
            np.testing.assert_array_equal(got[name], want, err_msg=name, strict=True)


def agrees(op_type, outputs, draw, sizes, **arguments):
    """`draw(rng, *size)` gives the inputs. Those for the first size are the example."""
    rng = np.random.default_rng(0)
    example, *others = (draw(rng, *size) for size in sizes)
    run, model = exported(op_type, outputs, example, **arguments), model_of(op_type, outputs, example, **arguments)
    for inputs in others:
        assert_same(run(*inputs), model(named(inputs)))
