"""Column types: NumPy dtypes, whose shape is that of one row. `np.void` stands for an unknown type."""

from typing import Any

import numpy as np

from c2jax.proto import TensorProto
from c2jax.values import DTYPES

_TYPES: dict[int, type] = {
    number: str if number == TensorProto.STRING else dtype.type
    for number, dtype in DTYPES.items()
    if number != TensorProto.BYTE
}


def column_type(dtype: Any) -> np.dtype:
    """`dtype` as a scalar field holds it. In `(type, n)`, each row is a vector of n."""
    if isinstance(dtype, tuple):
        if dtype[0] is np.void:
            raise TypeError("A column of unknown type cannot have a shape. Name the type of its elements.")
        dtype = (dtype[0], (dtype[1],)) if isinstance(dtype[1], int | np.integer) else dtype
    return np.dtype(np.void if dtype is None else dtype)


def data_type_for_dtype(dtype: np.dtype) -> int:
    """The `TensorProto.DataType` of a column's elements."""
    element = np.dtype(dtype).base.type
    for number, each in _TYPES.items():
        if issubclass(element, each):
            return number
    raise TypeError(f"Caffe2 has no tensor type for {np.dtype(dtype).base}.")


def dtype_for_core_type(core_type: int) -> type:
    """The element type that a `TensorProto.DataType` names."""
    if core_type not in _TYPES:
        raise TypeError(f"{core_type!r} is not a tensor type. Use a value of TensorProto.DataType.")
    return _TYPES[core_type]
