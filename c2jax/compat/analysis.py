"""What can be said about nets without running them: shapes, types and costs."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import ShapeDtypeStruct

from c2jax.errors import OperatorError
from c2jax.proto import NetDef, OperatorDef
from c2jax.runtime.graph import link, require_known
from c2jax.runtime.shapes import infer_shapes
from c2jax.values import DTYPES, Value

_CODES = {dtype: code for code, dtype in DTYPES.items()}


def shapes_and_types(nets: Iterable[NetDef], given: Mapping[str, Value]) -> tuple[dict[str, list[int]], dict[str, int]]:
    """Of the given tensors, and of each one that the nets would write, as far as that can be told."""
    known = dict(given)
    for net in nets:
        for step in infer_shapes(net, dict(known)):
            known.update(zip(step.site.outputs, step.outputs, strict=True))
    tensors = {name: value for name, value in known.items() if getattr(value, "dtype", None) is not None}
    types = {name: _CODES[tensor.dtype] for name, tensor in tensors.items() if tensor.dtype in _CODES}
    return {name: list(tensors[name].shape) for name in types}, types


class Cost(NamedTuple):
    flops: int
    bytes_written: int
    bytes_read: int
