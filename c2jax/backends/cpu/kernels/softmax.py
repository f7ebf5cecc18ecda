"""Softmax. It ends most classifiers, and XLA runs a program of kernels alone without waking a thread of its own."""

import math
from typing import Any

from jax import Array

from c2jax.backends.cpu.kernel import Kernel, are_float32, serves
from c2jax.backends.cpu.library import floats

_LEAST_CLASSES = 32  # fewer would leave the vectors part empty


@serves("Softmax")
class Softmax(Kernel):
    name = "softmax"

    def supports(self, *inputs: Any) -> bool:
        return are_float32(*inputs) and self._classes(inputs[0]) >= _LEAST_CLASSES

    def run(self, *inputs: Any) -> list[Array]:
        rows = inputs[0].reshape(-1, self._classes(inputs[0]))
        return [self.library.launch("softmax", [floats(*rows.shape)], x=rows)[0].reshape(inputs[0].shape)]

    def _classes(self, x: Array) -> int:
        return math.prod(x.shape[self.arguments["axis"] :])
