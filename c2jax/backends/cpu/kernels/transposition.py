"""Images and filters from one layout to the other."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

from c2jax.backends.cpu.kernel import Kernel, are_float32, serves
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


@serves("Transpose")
class FilterTransposition(Kernel):
    """[outputs, inputs, *kernel] to [*kernel, inputs, outputs] or back, which a training step does to every filter."""

    name = "transpose"

    def supports(self, w: Any) -> bool:
        axes = tuple(self.arguments["axes"])
        return are_float32(w) and w.size >= 1 << 14 and w.ndim > 2 and axes in (_packing(w.ndim), _unpacking(w.ndim))

    def run(self, w: Array) -> list[Array]:
        return [self._moved(w, tuple(self.arguments["axes"]) == _packing(w.ndim))]

    def pull_back(self, inputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Array]:
        return [self._moved(cotangents[0], tuple(self.arguments["axes"]) != _packing(inputs[0].ndim))]

    def _moved(self, w: Array, packs: bool) -> Array:
        """XLA is quick to move the inputs, since it copies whole rows for that."""
        if packs:
            return jnp.moveaxis(channels_last(self.library, w[None])[0], 0, -2)
        return channels_first(self.library, jnp.moveaxis(w, -2, 0)[None])[0]


def _packing(rank: int) -> tuple[int, ...]:
    return *range(2, rank), 1, 0


def _unpacking(rank: int) -> tuple[int, ...]:
    return rank - 1, rank - 2, *range(rank - 2)
