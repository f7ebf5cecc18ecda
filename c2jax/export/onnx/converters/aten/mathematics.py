"""ATen's elementwise operators and reductions. `dtype` is that of the result."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from c2jax.export.onnx.builder import Builder, Converter, Tensor
from c2jax.export.onnx.converters import elementwise, layers
from c2jax.export.onnx.converters.indexing import top
from c2jax.ops.aten.mathematics import Dims
from c2jax.ops.checks import require

_KINDS = {"b": 0, "i": 1, "u": 1, "f": 2}


def _in_dtype(convert: Converter) -> Converter:
    """`convert`, with its tensors in the dtype of the result."""
    return lambda g, *xs, dtype: convert(g, *(g.cast(x, dtype) if isinstance(x, Tensor) else x for x in xs))


def _promoted(g: Builder, *xs: Tensor) -> list[Tensor]:
    """As in PyTorch, a scalar does not widen a tensor of its own kind."""
    kind = max(_KINDS[x.dtype.kind] for x in xs)
    leading = [x for x in xs if _KINDS[x.dtype.kind] == kind]
    dtype = np.result_type(*(x.dtype for x in [x for x in leading if x.ndim] or leading))
    return [g.cast(x, dtype) for x in xs]


def _binary(op_type: str) -> Converter:
    """Caffe2's operator of this name, with NumPy's broadcasting."""
    how = {"broadcast": False, "axis": -1, "axis_str": "", "order": "NCHW"}
    return lambda g, a, b: elementwise.CONVERTERS[op_type](g, *_promoted(g, a, b), **how)


def _scaled(x: Tensor, alpha: float) -> Tensor:
    return x if alpha == 1 else x * alpha


def _truncated(g: Builder, x: Tensor) -> Tensor:
    return g("Sign", x) * g("Floor", g("Abs", x))


def _fmod(g: Builder, a: Tensor, b: Tensor) -> Tensor:
    return g("Mod", a, b, fmod=1) if a.dtype.kind == "f" else a - a / b * b


def _remainder(g: Builder, a: Tensor, b: Tensor) -> Tensor:
    rest = _fmod(g, a, b)
    return g("Where", g("Less", g("Sign", rest) * g("Sign", b), 0), rest + b, rest)


def _clamp(g: Builder, x: Tensor, low: Any, high: Any) -> Tensor:
    x = x if low is None else g("Max", x, low)
    return x if high is None else g("Min", x, high)


def _where(g: Builder, condition: Tensor, a: Tensor, b: Tensor, *, dtype: np.dtype) -> Tensor:
    return elementwise.select(g, g.cast(condition, bool), g.cast(a, dtype), g.cast(b, dtype))


def _axes(x: Tensor, dim: Dims) -> list[int] | None:
    return None if dim is None else sorted({int(axis) % x.ndim for axis in np.ravel(dim)}) or None


def _reduction(op_type: str) -> Callable[..., Tensor]:
    return lambda g, x, dim, keepdim: g(op_type, x, _axes(x, dim), keepdims=int(keepdim))


def _count(truth: bool, g: Builder, x: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    hits = g.cast(g("Equal", g.cast(x, bool), truth), np.int64)
    return g("ReduceSum", hits, _axes(x, dim), keepdims=int(keepdim))


def _position(op_type: str, g: Builder, x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    if dim is None:
        return g.reshape(g(op_type, g.vector(x)), g.integers(None, [1] * x.ndim * keepdim))
    return g(op_type, x, axis=dim % x.ndim, keepdims=int(keepdim))


def _extreme(
    kind: str, g: Builder, x: Tensor, other: Tensor | None, dim: int | None, keepdim: bool
) -> Sequence[Tensor]:
    if other:
        return [g(kind, *_promoted(g, x, other))]
    if dim is None:
        return [g(f"Reduce{kind}", x, keepdims=0)]
    return _reduction(f"Reduce{kind}")(g, x, dim, keepdim), _position(f"Arg{kind}", g, x, dim, keepdim)


def norm(g: Builder, x: Tensor, p: float, dim: Dims, keepdim: bool) -> Tensor:
    named = {1: "ReduceL1", 2: "ReduceL2", math.inf: "ReduceMax", -math.inf: "ReduceMin"}
    axes, size = _axes(x, dim), g("Abs", g.wide(x))
    if p in named:
        return g(named[p], size, axes, keepdims=int(keepdim))
    total = g("ReduceSum", g("Pow", size, p) if p else g("Sign", size), axes, keepdims=int(keepdim))
    return g("Pow", total, 1 / p) if p else total


def _variance(g: Builder, x: Tensor, dim: Dims, unbiased: bool, keepdim: bool) -> Tensor:
    axes, x = _axes(x, dim), g.wide(x)
    count = g("ReduceProd", g("Gather", g("Shape", x), axes), keepdims=0) if axes else g("Size", x)
    squares = g("ReduceSumSquare", x - g("ReduceMean", x, axes), axes, keepdims=int(keepdim))
    return squares / g.cast(count - int(unbiased), x.dtype)


def _topk(g: Builder, x: Tensor, k: Tensor, dim: int, largest: bool, *_: bool) -> Sequence[Tensor]:
    axis = dim % x.ndim
    shape = g.join(g("Shape", x, end=axis), k, g("Shape", x, start=axis + 1))
    return [g.reshape(y, shape) for y in top(g, x, k, axis, largest=largest)]


def _sort(g: Builder, x: Tensor, dim: int, descending: bool) -> Sequence[Tensor]:
    return _topk(g, x, g.dim(x, dim % x.ndim), dim, descending)


def _round(op_type: str) -> Converter:
    return lambda g, x: g(op_type, x) if x.dtype.kind == "f" else x


def _mul(g: Builder, a: Tensor, b: Tensor) -> Tensor:
    return g("And" if a.dtype == bool else "Mul", a, b)


def _add(g: Builder, a: Tensor, b: Tensor, alpha: float) -> Tensor:
    require(a.dtype != bool, "ONNX cannot add booleans")
    return a + _scaled(b, alpha)


_AS_IN_CAFFE2 = (
    "Abs Acos Asin Atan Cos Cosh Erf Exp Log Log1p Reciprocal Relu Rsqrt Sigmoid Sign Sin Sinh Sqrt Tan Tanh"
)

_IN_DTYPE: dict[str, Converter] = {
    **{name.lower(): elementwise.CONVERTERS[name] for name in _AS_IN_CAFFE2.split()},
    **{name.lower(): _round(name) for name in ("Ceil", "Floor", "Round")},
    **{kind.lower(): _reduction(f"Reduce{kind}") for kind in ("LogSumExp", "Mean", "Prod", "Sum")},
    "add": _add,
    "amax": _reduction("ReduceMax"),
    "amin": _reduction("ReduceMin"),
    "bitwise_not": lambda g, x: g("Not" if x.dtype == bool else "BitwiseNot", x),
    "clamp clamp_min hardtanh": _clamp,
    "clamp_max": lambda g, x, high: _clamp(g, x, None, high),
    "cumsum": lambda g, x, dim: g("CumSum", x, np.int64(dim)),
    "div": lambda g, a, b: a / b,
    "erfc": lambda g, x: g("Sub", 1, g("Erf", x)),
    "expm1": lambda g, x: g("Tanh", x / 2) * (g("Exp", x) + 1),  # which does not cancel near 0
    "fmod": _fmod,
    "gelu": partial(elementwise.gelu, fast_gelu=False),
    "hardsigmoid": lambda g, x: g("HardSigmoid", x, alpha=1 / 6),
    "hardswish": lambda g, x: g("HardSwish", x),
    "log10": lambda g, x: g("Log", x) / math.log(10),
    "log2": lambda g, x: g("Log", x) / math.log(2),
    "log_sigmoid": lambda g, x: g("Neg", g("Softplus", g("Neg", x))),
    "log_softmax": lambda g, x, dim: g("LogSoftmax", x, axis=dim),
    "logical_and": lambda g, a, b: g("And", a, b),
    "logical_not": lambda g, x: g("Not", x),
    "logical_or": lambda g, a, b: g("Or", a, b),
    "matmul mm bmm": layers.product,
    "maximum": lambda g, a, b: g("Max", a, b),
    "minimum": lambda g, a, b: g("Min", a, b),
    "mul": _mul,
    "neg": lambda g, x: g("Neg", x),
    "norm frobenius_norm": norm,
    "pow": lambda g, a, b: g("Pow", a, b),
    "remainder": _remainder,
    "rsub": lambda g, a, b, alpha: b - _scaled(a, alpha),
    "silu": elementwise.CONVERTERS["Swish"],
    "softmax": lambda g, x, dim: g("Softmax", x, axis=dim),
    "std": lambda g, *given: g("Sqrt", _variance(g, *given)),
    "sub": lambda g, a, b, alpha: a - _scaled(b, alpha),
    "threshold": lambda g, x, threshold, value: g("Where", g("LessOrEqual", x, threshold), value, x),
    "trunc": lambda g, x: _truncated(g, x) if x.dtype.kind == "f" else x,
    "var": _variance,
}
_CASTS = " ".join(f"_cast_{name}" for name in ("Byte", "Char", "Short", "Int", "Long", "Half", "Float", "Double"))

CONVERTERS: dict[str, Converter] = {
    **{names: _in_dtype(convert) for names, convert in _IN_DTYPE.items()},
    **{name.lower(): _binary(name) for name in ("EQ", "GE", "GT", "LE", "LT", "NE")},
    f"{_CASTS} clone contiguous detach type_as": lambda g, x, *others: x,
    "__and__": _binary("BitwiseAnd"),
    "__or__": _binary("BitwiseOr"),
    "all": lambda g, *given: g("Equal", _count(False, g, *given), 0),
    "any": lambda g, *given: g("Greater", _count(True, g, *given), 0),
    "argmax": partial(_position, "ArgMax"),
    "argmin": partial(_position, "ArgMin"),
    "argsort": lambda g, *given: _sort(g, *given)[1],
    "isnan": lambda g, x: g("Not", g("Equal", x, x)),
    "masked_fill": lambda g, x, mask, value, *, dtype: _where(g, mask, value, x, dtype=dtype),
    "max": partial(_extreme, "Max"),
    "min": partial(_extreme, "Min"),
    "sort": _sort,
    "topk": _topk,
    "where _s_where": _where,
}
