"""Activations, arithmetic, comparisons, casts and reductions."""

from typing import Any

from onnx import TensorProto

from c2jax.build.onnx.writer import ELEMENTS, TYPES, Converter, Ints, Name, Writer, is_float32, same
from c2jax.ops.checks import require


def power(net: Writer, x: str, exponent: str, **legacy: int) -> str:
    if exponent in net.constants and not net.rank(exponent) and is_float32(net.value(exponent)):
        return net("Pow", x, exponent=net.number(exponent))
    return net("Pow", x, exponent, **legacy)


def clip(net: Writer, x: str, low: Name = None, high: Name = None, *, min: Any = None, max: Any = None) -> str:
    return net("Clip", x, min=net.number(low, min), max=net.number(high, max))


def broadcasting(op_type: str) -> Converter:
    """For an operator whose inputs must have one shape in Caffe2, as they had in ONNX before opset 8."""

    def convert(net: Writer, first: str, *others: str) -> str:
        shapes = {net.shape(x) if net.has_shape(x) else x for x in (first, *others)}
        if net.opset >= 8 and len(shapes) > 1:
            for x in others:
                first = net("Expand", first, net("Shape", x))
            shape = net("Shape", first)
            others = tuple(net("Expand", x, shape) for x in others)
        return net(op_type, first, *others)

    return convert


def prelu(net: Writer, x: str, slope: str) -> str:
    """Caffe2 has a slope for each channel, as ONNX had before it came to broadcast them."""
    shape = net.shape(slope)
    if net.opset < 7 or set(shape) <= {1} or (len(shape) == net.rank(x) - 1 and set(shape[1:]) <= {1}):
        return net("PRelu", x, slope)
    return net("Sub", net("Relu", x), net("Mul", net("Relu", net("Negative", x)), slope))


def dropout(net: Writer, x: str, ratio_input: Name = None, training: Name = None, **ignored: Any) -> str:
    require(not net.value(training), "it is in training mode")
    return x


def cast(net: Writer, x: str, *, to: int | str, saturate: int = 1) -> str:
    code = TensorProto.DataType.Value(to) if isinstance(to, str) else to
    require(
        code in ELEMENTS and code != TensorProto.STRING, "Caffe2 has no cast to {}", TensorProto.DataType.Name(code)
    )
    if code == TensorProto.FLOAT16:
        return net("FloatToHalf", net("Cast", x))
    return net("Cast", x, to=TYPES[ELEMENTS[code]])


def _centred(net: Writer, x: str, axis: int) -> tuple[str, str]:
    """x less its maximum, and the sum of the exponentials of that."""
    centred = net("Sub", x, net("ReduceMax", x, axes=[axis], keepdims=1))
    return centred, net("ReduceSum", net("Exp", centred), axes=[axis], keepdims=1)


def softmax(net: Writer, x: str, *, axis: int | None = None) -> str:
    """Before opset 13, as in Caffe2, it takes all axes from `axis` on."""
    if net.opset < 13:
        return net("Softmax", x, axis=axis)
    if axis is None or axis == -1 or (net.has_shape(x) and axis == net.rank(x) - 1):
        return net("Softmax", x, axis=-1)
    centred, total = _centred(net, x, axis)
    return net("Div", net("Exp", centred), total)


def log_softmax(net: Writer, x: str, *, axis: int | None = None) -> str:
    axis = (1 if net.opset < 13 else -1) if axis is None else axis
    flattens = net.opset < 13 and axis != -1
    centred, total = _centred(net, *((net("Flatten", x, axis=net.axis(x, axis)), 1) if flattens else (x, axis)))
    y = net("Sub", centred, net("Log", total))
    return net("ResizeLike", y, x) if flattens else y


def reduction(op_type: str) -> Converter:
    def convert(
        net: Writer, x: str, given: Name = None, *, axes: Ints = None, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> str:
        chosen = net.value(given, axes)
        require(bool(chosen) or not noop_with_empty_axes, "it reduces no axis")
        if op_type in ("ReduceMax", "ReduceMin") and net.has_shape(x):  # ONNX gives an infinity, and Caffe2 a number
            empty = {axis for axis, size in enumerate(net.shape(x)) if size == 0}
            require(empty.isdisjoint(net.axis(x, axis) for axis in chosen or empty), "it reduces no element")
        return net(op_type, x, axes=chosen or None, keepdims=keepdims)

    return convert


def position(op_type: str) -> Converter:
    def convert(net: Writer, x: str, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> str:
        require(not select_last_index, "Caffe2 gives the first index of a tie")
        return net(op_type, x, axis=net.axis(x, axis), keepdims=keepdims)

    return convert


_AS_IN_CAFFE2 = """
    Abs Acos Add And Asin Atan Ceil Cos Cosh Div Elu Erf Exp Floor HardSigmoid LeakyRelu Log Mul Not Or Reciprocal
    Relu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Tan Tanh ThresholdedRelu Xor
"""
_COMPARISONS = {"Equal": "EQ", "Greater": "GT", "GreaterOrEqual": "GE", "Less": "LT", "LessOrEqual": "LE"}

CONVERTERS: dict[str, Converter] = {
    **{name: same(name) for name in _AS_IN_CAFFE2.split()},
    **{name: same(op_type) for name, op_type in _COMPARISONS.items()},
    **{name: broadcasting(name) for name in ("Max", "Mean", "Min", "Sum", "Where")},
    **{f"Reduce{name}": reduction(f"Reduce{name}") for name in ("L1", "L2", "Max", "Mean", "Min", "Sum")},
    **{name: position(name) for name in ("ArgMax", "ArgMin")},
    "Cast": cast,
    "Clip": clip,
    "Dropout": dropout,
    "Gelu": lambda net, x, *, approximate="none": net("Gelu", x, fast_gelu=approximate == "tanh"),
    "HardSwish": lambda net, x: net("Mul", x, net("HardSigmoid", x, alpha=1 / 6, beta=0.5)),
    "Identity": same("Copy"),
    "LogSoftmax": log_softmax,
    "Neg": same("Negative"),
    "Pow": power,
    "PRelu": prelu,
    "Selu": lambda net, x, *, alpha=None, gamma=None: net("Selu", x, alpha=alpha, scale=gamma),
    "Softmax": softmax,
}
