"""Relu and Sum on large images, where no convolution takes them in: that is, in training.

XLA's loops are as fast, but they run on other threads than the kernels around them. XLA also recomputes a whole
residual chain for each of its readers.
"""

from collections.abc import Sequence
from typing import Any

from jax import Array

from c2jax.backends.cpu.kernel import Kernel, are_float32, serves
from c2jax.backends.cpu.library import floats

LEAST_SIZE = 2**15  # XLA runs smaller loops on the calling thread, and fuses them with their neighbours


class _Elementwise(Kernel):
    name = "elementwise"

    def supports(self, *inputs: Any) -> bool:
        return are_float32(*inputs) and inputs[0].ndim >= 4 and inputs[0].size >= LEAST_SIZE

    def _map(self, kernel: str, **operands: Array) -> Array:
        return self.library.launch(kernel, [floats(*next(iter(operands.values())).shape)], **operands)[0]


@serves("Relu")
class Relu(_Elementwise):
    def run(self, *inputs: Any) -> list[Array]:
        return [self._map("relu", x=inputs[0])]

    def pull_back(self, inputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Array]:
        """By the result, which the next layer's gradient needs anyway. So the input need not be kept."""
        return [self._map("relu_gradient", y=self.run(*inputs)[0], dy=cotangents[0])]


@serves("Sum")
class Sum(_Elementwise):
    def supports(self, *inputs: Any) -> bool:
        return len(inputs) == 2 and inputs[0].shape == inputs[1].shape and super().supports(*inputs)

    def run(self, *inputs: Any) -> list[Array]:
        return [self._map("add", a=inputs[0], b=inputs[1])]

    def pull_back(self, inputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Array]:
        return [cotangents[0]] * 2
