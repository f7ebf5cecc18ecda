"""Images from one layout to the other."""

import math
from collections.abc import Sequence
from typing import Any

from jax import Array

from c2jax.backends.cpu.kernel import Kernel, serves
from c2jax.backends.cpu.library import Library, floats


def channels_last(library: Library, x: Array) -> Array:
    batch, channels, *size = x.shape
    return _transposed(library, x, channels, math.prod(size), (batch, *size, channels))


def channels_first(library: Library, x: Array) -> Array:
    batch, *size, channels = x.shape
    return _transposed(library, x, math.prod(size), channels, (batch, channels, *size))


def _transposed(library: Library, x: Array, rows: int, columns: int, shape: Sequence[int]) -> Array:
    if 1 in (rows, columns):
        return x.reshape(shape)
    return library.launch("transpose", [floats(*shape)], x=x, rows=rows, columns=columns)[0]


@serves("NCHW2NHWC", "NHWC2NCHW")
class Transposition(Kernel):
    name = "transpose"

    def run(self, *inputs: Any) -> list[Array]:
        return [(channels_last if self.node.op.name == "NCHW2NHWC" else channels_first)(self.library, *inputs)]

    def pull_back(self, inputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Array]:
        return [(channels_first if self.node.op.name == "NCHW2NHWC" else channels_last)(self.library, *cotangents)]
