"""The type annotations of operator signatures, and helpers for dtypes and axes.

An input's annotation is checked on every call: `Float`, `Int` and `Bool` name a kind of dtype, and a plain
`Array` takes any. `Weight` is a `Float` that a model's init net fills, never a model's input. `Fed`
is the opposite: it describes the data, so what an init net has for it is only an example. A `Moment` is an
optimizer's state or a running statistic, which scripts often start as `np.zeros(shape)`. One of integers or float64
takes the parameter's dtype.
"""

import math
from typing import Annotated, Any, Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from c2jax.errors import OperatorError
from c2jax.ops.checks import require
from c2jax.proto import TensorProto
from c2jax.values import DTYPES

Float: TypeAlias = Annotated[Array, "float"]
Int: TypeAlias = Annotated[Array, "integer"]
Ints: TypeAlias = Annotated[Array, "integer", "flat"]  # of any shape, and given to the function as a vector
Bool: TypeAlias = Annotated[Array, "bool"]
Weight: TypeAlias = Annotated[Array, "float", "weight"]
Moment: TypeAlias = Annotated[Array, "float", "weight", "moment"]
Fed: TypeAlias = Annotated[Array, "float", "fed"]
Concrete: TypeAlias = np.ndarray  # a `static` input, or a result that is known while tracing
Order: TypeAlias = Literal["NCHW", "NHWC"]


def widest(dtype: DTypeLike) -> np.dtype:
    """`dtype`, or its 32-bit form inside a caller's 32-bit trace. Write `widest(np.int64)` for int64."""
    return np.dtype(jax.dtypes.canonicalize_dtype(dtype))


def numpy_for(*sizes: Any) -> Any:
    """NumPy, whose results are known while tracing, or else `jax.numpy` if one of these sizes is still open."""
    return np if all(isinstance(size, int | np.integer) for size in sizes) else jnp


def at_least_float32(x: Array) -> Array:
    """x in a dtype that can hold its squares and long sums, which overflow float16."""
    return x.astype(jnp.promote_types(x.dtype, np.float32))


def dtype_of(data_type: int | str) -> np.dtype:
    """The dtype that a `dtype` or `to` argument names, by `TensorProto.DataType` number or name."""
    numbers: dict[Any, int] = dict(TensorProto.DataType.items())
    number = numbers.get(data_type.upper(), -1) if isinstance(data_type, str) else data_type
    if number not in DTYPES:
        raise OperatorError(f"{data_type!r} is not a tensor type; use a value of TensorProto.DataType")
    return DTYPES[number] if number == TensorProto.STRING else widest(DTYPES[number])


def axis_of(axis: int, ndim: int) -> int:
    """`axis` counted from the front."""
    require(-ndim <= axis < ndim, "axis {} is out of range for {} dimensions", axis, ndim)
    return axis % ndim


def as_matrix(x: Array, axis: int) -> Array:
    """Caffe2's usual view of a tensor: the dimensions before `axis` are rows, the rest columns."""
    axis = axis if axis == x.ndim else axis_of(axis, x.ndim)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def matrix_at(x: Array, axis: int) -> Array:
    """`as_matrix` for an operand of a product, whose `axis` must be one that it has."""
    return as_matrix(x, axis_of(axis, x.ndim))


def as_examples(x: Array) -> Array:
    """A matrix with one row for each example. A vector is a single example."""
    return as_matrix(x, 1 if x.ndim > 1 else 0)


def scalar(x: Array, name: str) -> Array:
    """The one number in an input such as `lr`, whatever its shape."""
    require(x.size == 1, "its input {!r} must hold one number, not {}", name, x.size)
    return x.reshape(())


def channel_axis(order: Order, ndim: int) -> int:
    return 1 if order == "NCHW" else ndim - 1


def per_channel(values: Array, order: Order, ndim: int) -> Array:
    """One value for each channel, shaped to broadcast against an image."""
    return values.reshape(-1, *[1] * (ndim - 1 - channel_axis(order, ndim)))
