"""Activations, arithmetic, comparisons, casts and copies."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from c2jax.export.onnx.builder import Builder, Converter, Tensor, same
from c2jax.ops.checks import require
from c2jax.ops.tensors import Order


def aligned(g: Builder, a: Tensor, b: Tensor, broadcast: bool, axis: int, axis_str: str, order: Order) -> Tensor:
    """b, such that NumPy's broadcasting lines it up with a as `broadcast` and `axis` do."""
    axis, spare = order.index(axis_str) if axis_str else axis, a.ndim - b.ndim
    if not broadcast or (axis == -1 and spare >= 0):
        return b
    return g.unsqueeze(b, range(b.ndim, a.ndim - axis)) if 0 <= axis <= spare else g.scalar(b)


def binary(op_type: str, for_bools: str | None = None, *, negated: bool = False) -> Converter:
    def convert(g: Builder, a: Tensor, b: Tensor, *, broadcast: bool, axis: int, axis_str: str, order: Order) -> Tensor:
        b = aligned(g, a, b, broadcast, axis, axis_str, order)
        if a.dtype != bool:
            y = g(op_type, a, b)
        else:
            y = g(for_bools, a, b) if for_bools else g(op_type, g.cast(a, np.int32), g.cast(b, np.int32))
        return g("Not", y) if negated else y

    return convert


def power(
    g: Builder,
    a: Tensor,
    b: Tensor | None = None,
    *,
    exponent: float | None,
    broadcast: bool,
    axis: int,
    axis_str: str,
    order: Order,
) -> Tensor:
    return g("Pow", a, aligned(g, a, b, broadcast, axis, axis_str, order) if b else exponent)


def total(g: Builder, *xs: Tensor) -> Tensor:
    return g("Sum", *xs) if xs[0].dtype.kind == "f" else reduce(Tensor.__add__, xs)


def weighted_sum(g: Builder, *pairs: Tensor) -> Tensor:
    terms = zip(_as_first(g, pairs[::2]), pairs[1::2], strict=True)
    return total(g, *(x * g.scalar(g.cast(w, x.dtype)) for x, w in terms))


def _as_first(g: Builder, xs: Sequence[Tensor]) -> list[Tensor]:
    """ONNX would broadcast [N] against [N, 1]."""
    return [x if x.ndim == xs[0].ndim else g.reshape(x, g("Shape", xs[0])) for x in xs]


def select(g: Builder, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """ONNX Runtime has no Where for booleans or short integers."""
    choices = [g.cast(x, np.int32) if x.dtype.kind in "biu" and x.dtype.itemsize < 4 else x for x in (a, b)]
    return g("Where", condition, *choices)


def where(g: Builder, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """A condition of lower rank picks whole rows."""
    return select(g, g.unsqueeze(condition, range(condition.ndim, a.ndim)), a, b)


def mod(g: Builder, x: Tensor, *, divisor: int, sign_follow_divisor: bool) -> Tensor:
    x = g.cast(x, np.int64)
    return g("Mod", x, divisor) if sign_follow_divisor else x - x / divisor * divisor  # `fmod` would round large ids


def log1p(g: Builder, x: Tensor) -> Tensor:
    """Near 0, it makes up for what the sum rounds away."""
    rounded = x + 1
    return g("Log", rounded) + g("Where", g("Less", g("Abs", x), 1), (x - (rounded - 1)) / rounded, 0)


def logit(g: Builder, x: Tensor, *, eps: float) -> Tensor:
    p = g("Clip", x, eps, 1 - eps)
    return g("Log", p / g("Sub", 1, p))


def gelu(g: Builder, x: Tensor, *, fast_gelu: bool) -> Tensor:
    if fast_gelu:
        return x * (g("Tanh", (x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)) + 1) * 0.5
    return x * (g("Erf", x / math.sqrt(2)) + 1) * 0.5


def glu(g: Builder, x: Tensor, *, dim: int) -> Tensor:
    values, gates = g.with_outputs("Split", [x.dtype] * 2, x, axis=dim, num_outputs=2)
    return values * g("Sigmoid", gates)


def softmax(g: Builder, x: Tensor, *, axis: int) -> Tensor:
    """ONNX's Softmax takes one axis, and Caffe2's all from that one on."""
    if axis in (-1, x.ndim - 1):
        return g("Softmax", x, axis=-1)
    return g.reshape(g("Softmax", g("Flatten", x, axis=axis), axis=-1), g("Shape", x))


def dropout(g: Builder, x: Tensor, *, ratio: float, is_test: bool) -> Sequence[Tensor]:
    if is_test:
        return x, g("Expand", np.True_, g("Shape", x))
    return g.with_outputs("Dropout", [x.dtype, bool], x, np.float32(ratio), np.True_)


def cast(g: Builder, x: Tensor, *, outputs: Sequence[Tensor]) -> Tensor:
    if outputs[0].dtype == object:
        require(x.dtype.kind != "f", "ONNX writes floats as other text than Caffe2 does")
        return g.cast(x, np.int64)
    narrows = x.dtype.kind == "f" and outputs[0].dtype.kind in "iu" and outputs[0].dtype.itemsize < 4
    return g.cast(x, np.int32) if narrows else x  # from there Caffe2 wraps around


def float_to_half(g: Builder, x: Tensor, *, clip: bool) -> Tensor:
    largest = float(np.finfo(np.float16).max)
    return g("Clip", x, -largest, largest) if clip else x


def square_root_divide(g: Builder, x: Tensor, scale: Tensor) -> Tensor:
    scale = g.cast(g.fail_if(g("Less", scale, 0), scale), x.dtype)
    return x / g.unsqueeze(g.vector(g("Sqrt", g("Where", g("Equal", scale, 0), 1, scale))), range(1, x.ndim))


_AS_IN_ONNX = [
    *("Abs", "Acos", "Asin", "Atan", "Ceil", "Cos", "Cosh", "Erf", "Exp", "Floor", "IsNaN", "Log", "Mean"),
    *("Mish", "Not", "Reciprocal", "Relu", "Sigmoid", "Sign", "Sin", "Sinh", "Softplus", "Softsign", "Sqrt"),
    *("Tan", "Tanh"),
]
_UNCHANGED = ["Copy", "CopyOnDeviceLike", "HalfToFloat", "NegateGradient", "StopGradient"]

CONVERTERS: dict[str, Converter] = {
    **{name: same(name) for name in _AS_IN_ONNX},
    **dict.fromkeys(_UNCHANGED, lambda g, x, *others: x),
    **{name: binary(name) for name in ("Add", "Sub", "Mul", "Div")},
    **{name: binary(name, name) for name in ("And", "Or", "Xor")},
    **{f"Bitwise{name}": binary(f"Bitwise{name}", name) for name in ("And", "Or", "Xor")},
    "EQ": binary("Equal", "Equal"),
    "NE": binary("Equal", "Equal", negated=True),
    "LT": binary("Less"),
    "LE": binary("LessOrEqual"),
    "GT": binary("Greater"),
    "GE": binary("GreaterOrEqual"),
    "Cast": cast,
    "Cbrt": lambda g, x: g("Sign", x) * g("Pow", g("Abs", x), 1 / 3),
    "Clip": lambda g, x, *, min, max: g("Clip", x, min, max),
    "Conditional": where,
    "Cube": lambda g, x: x * x * x,
    "Dropout": dropout,
    "NanCheck": lambda g, x, *others: g.fail_if(g("IsNaN", x - x), x),
    "Elu": lambda g, x, *, alpha: g("Elu", x, alpha=alpha),
    "FloatToHalf": float_to_half,
    "Gelu": gelu,
    "Glu": glu,
    "HardSigmoid": lambda g, x, *, alpha, beta: g("HardSigmoid", x, alpha=alpha, beta=beta),
    "LeakyRelu": lambda g, x, *, alpha: g("LeakyRelu", x, alpha=alpha),
    "Log1p": log1p,
    "Logit": logit,
    "Mod": mod,
    "Negative": same("Neg"),
    "Pow": power,
    "PRelu": lambda g, x, slope, *, order: g("PRelu", x, g.per_channel(g.cast(slope, x.dtype), order, x.ndim)),
    "ReluN": lambda g, x, *, n: g("Clip", x, 0, n),
    "ReplaceNaN": lambda g, x, *, value: g("Where", g("IsNaN", x), value, x),
    "RowMul": lambda g, x, w: x * g.unsqueeze(g.vector(w), range(1, x.ndim)),
    "Rsqrt": lambda g, x: g("Reciprocal", g("Sqrt", x)),
    "Scale": lambda g, x, *, scale: x * scale,
    "Selu": lambda g, x, *, alpha, scale: g("Selu", x, alpha=alpha, gamma=scale),
    "Softmax": softmax,
    "Sqr": lambda g, x: x * x,
    "SquareRootDivide": square_root_divide,
    "Sum": total,
    "SumRelu": lambda g, *xs: g("Relu", total(g, *xs)),
    "Swish": lambda g, x: x * g("Sigmoid", x),
    "ThresholdedRelu": lambda g, x, *, alpha: g("ThresholdedRelu", x, alpha=alpha),
    "Max": lambda g, *xs: g("Max", *_as_first(g, xs)),
    "Min": lambda g, *xs: g("Min", *_as_first(g, xs)),
    "WeightedSum": weighted_sum,
    "Where": where,
}
