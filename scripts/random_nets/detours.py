"""The same mathematics in a form whose gradient Caffe2 has, and gets right. See docs/differences.md."""

import numpy as np
from caffe2.proto.caffe2_pb2 import OperatorDef
from caffe2.python import utils
from caffe2.python.core import CreateOperator as Op


def rewritten(ops, values):
    """Each operator reads copies, since Caffe2 adds up wrongly the gradients of some that share an input."""
    for original in ops:
        op = OperatorDef.FromString(original.SerializeToString())
        for slot, name in enumerate(original.input):
            if values[name].dtype == np.float32 and name not in op.output:
                op.input[slot] = f"{op.output[0]}_input{slot}"
                yield Op("Scale", name, op.input[slot])
        arguments = utils.ArgsToDict(op.arg)
        if has_wrong_gradient(original, values):
            yield from batch_norm(op, arguments) if op.type == "SpatialBN" else channels_first(op)
        elif op.type == "Gather" and "axis" not in arguments:
            yield from dense_gather(op)
        elif op.type.startswith("Sparse"):
            table, op.input[0] = op.input[0], f"{op.input[0]}_dense"
            yield from [Op("EnsureDense", table, op.input[0]), op]
        else:
            yield op


def has_wrong_gradient(op, values):
    arguments = utils.ArgsToDict(op.arg)
    if op.type in ("Conv", "Conv3D"):
        return arguments["order"] == b"NHWC" and values[op.input[0]].ndim == 5
    return op.type == "SpatialBN" and arguments["is_test"]


def batch_norm(op, arguments):
    (x, scale, bias, mean, variance), y = op.input, op.output[0]
    yield Op("ConstantFill", variance, f"{y}_epsilon", value=arguments.get("epsilon", 1e-5))
    yield Op("Add", [variance, f"{y}_epsilon"], f"{y}_sum")
    yield Op("Rsqrt", f"{y}_sum", f"{y}_factor")
    yield from [Op("StopGradient", name, name) for name in (f"{y}_factor", mean)]
    yield Op("Mul", [scale, f"{y}_factor"], f"{y}_scale")
    yield Op("Mul", [f"{y}_scale", mean], f"{y}_shift")
    yield Op("Sub", [bias, f"{y}_shift"], f"{y}_bias")
    yield Op("AffineChannel", [x, f"{y}_scale", f"{y}_bias"], y, order=arguments["order"], is_learnable=1)


def channels_first(op):
    (x, w, *bias), y = op.input, op.output[0]
    yield from [Op("NHWC2NCHW", name, f"{name}_turned") for name in (x, w)]
    others = [argument for argument in op.arg if argument.name != "order"]
    yield Op(op.type, [f"{x}_turned", f"{w}_turned", *bias], f"{y}_turned", arg=others)
    yield Op("NCHW2NHWC", f"{y}_turned", y)


def dense_gather(op):
    """Few operators take a sparse gradient, and EnsureDense only where the ids are a vector."""
    (table, ids), y = op.input, op.output[0]
    yield Op("ExpandDims", table, f"{y}_table", dims=[0])
    yield Op("BatchGather", [f"{y}_table", ids], f"{y}_rows")
    yield Op("Squeeze", f"{y}_rows", y, dims=[0])
