"""ATen's elementwise operators and reductions."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from c2jax.kernels import subnormals
from c2jax.kernels.precision import matmul_precision
from c2jax.kernels.ties import keeping_nan, materialized
from c2jax.ops.aten.operator import aten
from c2jax.ops.checks import require
from c2jax.ops.elementwise import clamp, magnitude
from c2jax.ops.nn import activations
from c2jax.ops.tensors import axis_of, widest
from c2jax.values import is_float

Dims = int | Sequence[int] | None

_AS_IN_NUMPY = """acos asin atan ceil cos cosh exp expm1 floor isnan log1p logical_not reciprocal
    round sign sin sinh sqrt tan tanh trunc bitwise_not"""
_UNARY: dict[str, Callable[[Array], Array]] = {
    **{name: getattr(jnp, name) for name in _AS_IN_NUMPY.split()},
    **{name: getattr(jax.nn, name) for name in ("log_sigmoid", "relu")},
    **{name: partial(subnormals.log, logarithm=getattr(jnp, name)) for name in ("log", "log2", "log10")},
    "abs": magnitude,
    "clone": jnp.asarray,
    "contiguous": jnp.asarray,
    "detach": lax.stop_gradient,
    "erf": lax.erf,
    "erfc": lax.erfc,
    "gelu": partial(jax.nn.gelu, approximate=False),
    "hardsigmoid": jax.nn.hard_sigmoid,
    "hardswish": jax.nn.hard_swish,
    "neg": jnp.negative,
    "rsqrt": lax.rsqrt,
    "sigmoid": activations.sigmoid,
    "silu": activations.swish,
}
_BINARY: dict[str, Callable[[Array, Array], Array]] = {
    **{name: getattr(operator, name) for name in ("__and__", "__or__", "eq", "ge", "gt", "le", "lt", "mul", "ne")},
    **{name: getattr(jnp, name) for name in ("atan2", "logical_and", "logical_or", "maximum", "minimum")},
    "div": jnp.true_divide,
}
_C_TYPES = {
    "Byte": "u1",
    "Char": "i1",
    "Short": "i2",
    "Int": "i4",
    "Long": "i8",
    "Half": "f2",
    "Float": "f4",
    "Double": "f8",
}


def _promoted(*operands: Any) -> list[Array]:
    """The operands in one dtype. As in PyTorch, a scalar does not widen a tensor of its own kind."""
    shaped = [x for x in operands if np.ndim(x)]
    dtype = jnp.result_type(*operands)
    if shaped and jnp.result_type(*shaped).kind == dtype.kind:
        dtype = jnp.result_type(*shaped)
    return [jnp.asarray(x, dtype) for x in operands]


def _unary(function: Callable[[Array], Array], self: Array) -> Array:
    return function(self)


def _binary(function: Callable[[Array, Array], Array], self: Array, other: Array) -> Array:
    return function(*_promoted(self, other))


def _modulo(function: Callable[[Array, Array], Array], self: Array, other: Array) -> Array:
    self, other = _promoted(self, other)
    require(is_float(other) or (other != 0).all(), "it divides integers by zero")
    return function(self, other)


@aten()
def add(self: Array, other: Array, alpha: float = 1) -> Array:
    self, other = _promoted(self, other)
    return self + (other if alpha == 1 else alpha * other)


@aten()
def sub(self: Array, other: Array, alpha: float = 1) -> Array:
    self, other = _promoted(self, other)
    return self - alpha * other


@aten()
def rsub(self: Array, other: Array, alpha: float = 1) -> Array:
    return sub(other, self, alpha)


@aten("pow")
def power(self: Array, exponent: Array) -> Array:
    return self**exponent if isinstance(exponent, int) else jnp.power(*_promoted(self, exponent))


@aten("where", "_s_where")
def where(condition: Array, self: Array, other: Array) -> Array:
    return jnp.where(condition, self, other)


@aten()
def masked_fill(self: Array, mask: Array, value: Array) -> Array:
    return jnp.where(mask, jnp.asarray(value, self.dtype), self)


@aten("clamp", "clamp_min")
def clip(self: Array, min: Array | None = None, max: Array | None = None) -> Array:
    return jnp.clip(self, min, max)


@aten()
def clamp_max(self: Array, max: Array) -> Array:
    return clip(self, max=max)


@aten()
def hardtanh(self: Array, min_val: float = -1, max_val: float = 1) -> Array:
    return clamp(self, min_val, max_val)


@aten()
def threshold(self: Array, threshold: float, value: float) -> Array:
    return jnp.where(self <= threshold, value, self)


@aten()
def type_as(self: Array, other: Array) -> Array:
    return self.astype(other.dtype)


def _cast(dtype: str, self: Array, non_blocking: bool = False) -> Array:
    return self.astype(widest(dtype))


def _softmax(function: Callable[..., Array], self: Array, dim: int) -> Array:
    return function(self, dim)


@aten("matmul", "mm", "bmm")
def matmul(self: Array, other: Array) -> Array:
    return jnp.matmul(self, other, precision=matmul_precision())


def _summable(x: Array) -> Array:
    return x if is_float(x) else x.astype(widest(np.int64))


def _reduction(function: Callable[..., Array], self: Array, dim: Dims = None, keepdim: bool = False) -> Array:
    return function(self, axis=None if dim in ((), []) else dim, keepdims=bool(keepdim))


@aten("norm", "frobenius_norm")
def norm(self: Array, p: float = 2, dim: Dims = None, keepdim: bool = False) -> Array:
    return _reduction(partial(jnp.linalg.vector_norm, ord=p), self, dim, keepdim)


def _dispersion(
    function: Callable[..., Array], self: Array, dim: Dims = None, unbiased: bool = True, keepdim: bool = False
) -> Array:
    return _reduction(partial(function, ddof=int(unbiased)), self, dim, keepdim)


def _extreme(
    largest: bool, self: Array, other: Array | None = None, dim: int | None = None, keepdim: bool = False
) -> Array | tuple[Array, Array]:
    """The maximum or minimum: of two tensors, of all elements, or along `dim` with the indices."""
    if other is not None:
        return _binary(jnp.maximum if largest else jnp.minimum, self, other)
    if dim is None:
        return keeping_nan(self, (jnp.max if largest else jnp.min)(materialized(self)))
    indices = (jnp.argmax if largest else jnp.argmin)(self, dim, keepdims=True)
    values = jnp.take_along_axis(self, indices, dim)
    return (values, indices) if keepdim else (values.squeeze(dim), indices.squeeze(dim))


def _cumulative(function: Callable[..., Array], self: Array, dim: int) -> Array:
    return function(_summable(self), axis_of(dim, self.ndim))


@aten()
def argsort(self: Array, dim: int = -1, descending: bool = False) -> Array:
    return jnp.argsort(self, dim, descending=bool(descending)).astype(widest(np.int64))


@aten()
def sort(self: Array, dim: int = -1, descending: bool = False) -> tuple[Array, Array]:
    indices = argsort(self, dim, descending)
    return jnp.take_along_axis(self, indices, dim), indices


@aten()
def topk(self: Array, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> tuple[Array, ...]:
    require(0 <= k <= self.shape[dim], "its k must be between 0 and {}, but is {}", self.shape[dim], k)
    return tuple(lax.slice_in_dim(x, 0, k, axis=dim) for x in sort(self, dim, largest))


# Each function on the left takes one value from its table first, and then the operator's own parameters.
_FAMILIES: dict[Callable[..., Any], dict[str, Any]] = {
    _unary: _UNARY,
    _binary: _BINARY,
    _modulo: {"fmod": jnp.fmod, "remainder": jnp.remainder},
    _reduction: {
        **{name: getattr(jnp, name) for name in ("all", "amax", "amin", "any", "argmax", "argmin", "mean")},
        "logsumexp": jax.nn.logsumexp,
        "prod": lambda x, **how: _summable(x).prod(**how),
        "sum": lambda x, **how: _summable(x).sum(**how),
    },
    _cast: {f"_cast_{name}": dtype for name, dtype in _C_TYPES.items()},
    _softmax: {"log_softmax": jax.nn.log_softmax, "softmax": subnormals.softmax},
    _dispersion: {"std": jnp.std, "var": jnp.var},
    _extreme: {"max": True, "min": False},
    _cumulative: {"cumprod": jnp.cumprod, "cumsum": jnp.cumsum},
}
for family, members in _FAMILIES.items():
    for name, member in members.items():
        aten(name)(partial(family, member))
