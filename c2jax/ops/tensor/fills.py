"""Tensors made from arguments: constants, listed values and ranges. All are known while tracing."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from jax import Array

from c2jax import limits
from c2jax.ops.checks import require, require_same_dtype
from c2jax.ops.families import define
from c2jax.ops.registry import operator
from c2jax.ops.tensors import Concrete, dtype_of, numpy_for, widest
from c2jax.proto import TensorProto

__all__ = [
    "constant_fill",
    "diagonal_fill",
    "float16_constant_fill",
    "given_tensor_bool_fill",
    "given_tensor_byte_string_to_uint8_fill",
    "given_tensor_double_fill",
    "given_tensor_fill",
    "given_tensor_int16_fill",
    "given_tensor_int64_fill",
    "given_tensor_int_fill",
    "given_tensor_string_fill",
    "range",
    "range_fill",
]

ShapeArgument: TypeAlias = Sequence[int] | int  # a single number is refused, unless an input gives the shape


def shape_input(*others: str) -> Callable[[Mapping[str, Any]], tuple[str, ...]]:
    """The `static` trait of a fill: the values of `x` matter only under `input_as_shape`."""
    return lambda arguments: ("x", *others) if arguments["input_as_shape"] else others


def fill_shape(x: Any, shape: ShapeArgument, extra_shape: Sequence[int], input_as_shape: bool) -> tuple[int, ...]:
    """The shape of a fill: `shape`, or else the shape of x or the one that it lists, then `extra_shape`."""
    if isinstance(shape, int):
        require(x is not None, "its argument 'shape' must be a list; write [{}]", shape)
        shape = ()
    if x is None:
        require(not extra_shape and not input_as_shape, "extra_shape and input_as_shape need an input")
    else:
        require(not shape, "it has both an input and the argument 'shape'; leave one out")
        if input_as_shape:
            require(x.ndim == 1 and x.dtype.kind in "iu", "with input_as_shape its input must list integers")
        shape = (*(x.tolist() if input_as_shape else x.shape), *extra_shape)
    require(all(size >= 0 for size in shape), "shape {} has a negative size", tuple(shape))
    limits.BYTES.require(4 * math.prod(shape))
    return tuple(shape)


def _converted(values: Any, dtype: np.dtype) -> np.ndarray:
    """`values` as `dtype`, where that changes no more than the rounding of a float."""
    values = np.asarray(values)
    if values.size == 0:
        return values.astype(dtype)
    text = values.dtype.kind in "OSU"
    require(text == (dtype.kind == "O"), "its dtype asks for {}", "numbers" if text else "strings")
    with np.errstate(invalid="ignore"):
        result = values.astype(dtype, copy=False)
    require(dtype.kind in "fO" or np.array_equal(result, values), "its values do not all fit in {}", dtype)
    return result


def _makes_strings(arguments: Mapping[str, Any]) -> bool:
    return bool(arguments["dtype"] == TensorProto.STRING)


@operator(
    "ConstantFill",
    static=shape_input("fill"),
    shape_outputs=(0,),
    host=_makes_strings,
    strings=True,
    differentiable=False,
)
def constant_fill(
    x: Array | None = None,
    fill: Concrete | None = None,
    *,
    value: float | int | bytes | None = None,
    dtype: int | None = None,
    shape: ShapeArgument = (),
    extra_shape: Sequence[int] = (),
    input_as_shape: bool = False,
) -> Concrete:
    """`value`, or the one element of `fill`, everywhere. Without `dtype`, an integer value gives int64."""
    kind = dtype_of(dtype or (TensorProto.INT64 if isinstance(value, int) else TensorProto.FLOAT))
    if fill is not None:
        require(fill.size == 1, "its second input must be a single value")
        value = fill.item()
    if value is None:
        value = b"" if kind.kind == "O" else 0
    element = _converted(np.array(value, object if isinstance(value, bytes) else None), kind)
    # A view with no strides takes no memory, and `as_broadcast` keeps it so in compiled code.
    shape = fill_shape(x, shape, extra_shape, input_as_shape)
    return numpy_for(*shape).broadcast_to(element, shape)


@operator(
    "GivenTensorFill",
    literal=True,
    static=shape_input(),
    shape_outputs=(0,),
    host=_makes_strings,
    differentiable=False,
)
def given_tensor_fill(
    x: Array | None = None,
    *,
    values: np.ndarray | None = None,
    dtype: int = TensorProto.FLOAT,
    shape: ShapeArgument = (),
    extra_shape: Sequence[int] = (),
    input_as_shape: bool = False,
) -> Concrete:
    """The listed `values`, in the given shape."""
    shape = fill_shape(x, shape, extra_shape, input_as_shape)
    values = _converted(() if values is None else values, dtype_of(dtype))
    size = math.prod(shape)
    require(values.size == size, "shape {} needs {} values, but it has {}", shape, size, values.size)
    return values.reshape(shape)


def _given(kind: str, dtype: int) -> Callable[..., Concrete]:
    """GivenTensorFill for one dtype, whatever a `dtype` argument says."""

    def function(
        x: Array | None = None,
        *,
        values: np.ndarray | None = None,
        shape: ShapeArgument = (),
        extra_shape: Sequence[int] = (),
        input_as_shape: bool = False,
    ) -> Concrete:
        return given_tensor_fill(
            x, values=values, dtype=dtype, shape=shape, extra_shape=extra_shape, input_as_shape=input_as_shape
        )

    return define(
        f"GivenTensor{kind}Fill",
        function,
        f"The listed `values` as {TensorProto.DataType.Name(dtype).lower()}, in the given shape.",
        literal=True,
        static=shape_input(),
        shape_outputs=(0,),
        host=dtype == TensorProto.STRING,
        differentiable=False,
    )


given_tensor_bool_fill = _given("Bool", TensorProto.BOOL)
given_tensor_double_fill = _given("Double", TensorProto.DOUBLE)
given_tensor_int16_fill = _given("Int16", TensorProto.INT16)
given_tensor_int_fill = _given("Int", TensorProto.INT32)
given_tensor_int64_fill = _given("Int64", TensorProto.INT64)
given_tensor_string_fill = _given("String", TensorProto.STRING)


@operator("GivenTensorByteStringToUInt8Fill", literal=True, shape_outputs=(0,), differentiable=False)
def given_tensor_byte_string_to_uint8_fill(*, values: Sequence[bytes], shape: ShapeArgument = ()) -> Concrete:
    """The bytes of the one string in `values` as uint8, in the given shape."""
    require(len(values) == 1, "its argument 'values' must be a list of one string, but has {}", len(values))
    return given_tensor_fill(values=np.frombuffer(values[0], np.uint8), dtype=TensorProto.UINT8, shape=shape)


@operator("Range", static=("start", "stop", "step"), shape_outputs=(0,), differentiable=False)
def range(start: Concrete, stop: Concrete | None = None, step: Concrete | None = None) -> Concrete:
    """start, start + step, ... up to but without stop. A lone input is the stop, as in Python."""
    given: list[Any] = [x for x in (start, stop, step) if x is not None]
    require_same_dtype(*given)
    require(all(x.size == 1 for x in given), "each input must be a single number")
    require(
        start.dtype != bool and np.isfinite([x.item() for x in given]).all(),
        "its inputs must be finite numbers",
    )
    first, last = (np.zeros_like(start), start) if stop is None else (start, stop)
    first, last, stride = (x.reshape(()) for x in (first, last, np.ones_like(start) if step is None else step))
    require(stride != 0, "its step must not be 0")
    if start.dtype.kind == "f":
        count = math.ceil((last - first) / stride)
    else:
        count = -((int(first) - int(last)) // int(stride))
    limits.BYTES.require(count * start.itemsize)
    return (np.arange(count).astype(start.dtype) * stride + first).astype(widest(start.dtype))


@operator("RangeFill", static=shape_input(), shape_outputs=(0,), strings=True, differentiable=False)
def range_fill(
    x: Array | None = None, *, shape: ShapeArgument = (), extra_shape: Sequence[int] = (), input_as_shape: bool = False
) -> Concrete:
    """The floats 0, 1, 2, ... in the given shape."""
    shape = fill_shape(x, shape, extra_shape, input_as_shape)
    return np.arange(math.prod(shape)).astype(np.float32).reshape(shape)


@operator("DiagonalFill", static=shape_input(), shape_outputs=(0,), differentiable=False)
def diagonal_fill(
    x: Array | None = None,
    *,
    value: float | int | None = None,
    dtype: int | None = None,
    shape: ShapeArgument = (),
    extra_shape: Sequence[int] = (),
    input_as_shape: bool = False,
) -> Concrete:
    """`value` on the diagonal and 0 elsewhere. In a tall matrix the diagonal starts again after a row of zeros."""
    shape = fill_shape(x, shape, extra_shape, input_as_shape)
    require(len(shape) == 2 or (len(shape) > 2 and len(set(shape)) == 1), "shape {} is no matrix or cube", shape)
    element = constant_fill(value=value, dtype=dtype)
    result = np.zeros(shape, element.dtype)
    np.fill_diagonal(result, element, wrap=True)
    return result


@operator("Float16ConstantFill", shape_outputs=(0,), differentiable=False)
def float16_constant_fill(*, value: float = 0.0, shape: ShapeArgument = ()) -> Concrete:
    """`value` everywhere, as float16."""
    return constant_fill(value=value, dtype=TensorProto.FLOAT16, shape=shape)
