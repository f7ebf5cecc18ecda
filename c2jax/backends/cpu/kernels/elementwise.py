"""A training step's large loops: Relu and Sum where no convolution takes them in, and the update by momentum.

XLA's loops are as fast, but they run on other threads than the kernels around them. XLA also recomputes a whole
residual chain for each of its readers, and copies a moment before it updates that in place.
"""

from collections.abc import Sequence
from typing import Any

from jax import Array

from c2jax.backends.cpu.composite import RELU_GRADIENT, SUM_RELU
from c2jax.backends.cpu.kernel import Kernel, are_float32, serves
from c2jax.backends.cpu.library import Library, floats

LEAST_SIZE = 2**15  # XLA runs smaller loops on the calling thread, and fuses them with their neighbours


def are_alike(*inputs: Any) -> bool:
    return all(x is not None and x.shape == inputs[0].shape for x in inputs) and are_float32(*inputs)


def relu_gradient(library: Library, y: Array, *terms: Array) -> Array:
    """The cotangent is the sum of one or two terms."""
    return library.launch("relu_gradient", [floats(*y.shape)], y=y, terms=terms)[0]


class _Elementwise(Kernel):
    name = "elementwise"

    def supports(self, *inputs: Any) -> bool:
        return are_alike(*inputs) and inputs[0].ndim >= 4 and inputs[0].size >= LEAST_SIZE


@serves("Relu", SUM_RELU)
class Relu(_Elementwise):
    def run(self, *terms: Array) -> Sequence[Array]:
        return self.library.launch("relu", [floats(*terms[0].shape)], terms=terms)

    def pull_back(self, inputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Array]:
        """By the result, which the next layer's gradient needs anyway. So the input need not be kept."""
        return [relu_gradient(self.library, *self.run(*inputs), *cotangents)] * len(inputs)


@serves(RELU_GRADIENT)
class ReluGradient(_Elementwise):
    def run(self, *inputs: Array) -> list[Array]:
        return [relu_gradient(self.library, *inputs)]


@serves("Sum")
class Sum(_Elementwise):
    def supports(self, *inputs: Any) -> bool:
        return len(inputs) == 2 and super().supports(*inputs)

    def run(self, *terms: Array) -> Sequence[Array]:
        return self.library.launch("add", [floats(*terms[0].shape)], terms=terms)

    def pull_back(self, inputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Array]:
        return [cotangents[0]] * 2


@serves("MomentumSGDUpdate")
class Momentum(_Elementwise):
    def supports(self, *inputs: Any) -> bool:
        grad, moment, lr, param = inputs
        return are_alike(grad, moment, param) and are_float32(lr) and param.size >= LEAST_SIZE

    def run(self, *inputs: Array) -> Sequence[Array]:
        given: dict[str, Any] = dict(zip(("grad", "moment", "lr", "param"), inputs, strict=True))
        given |= {"momentum": float(self.arguments["momentum"]), "nesterov": self.arguments["nesterov"]}
        return self.library.launch("momentum", [floats(*inputs[0].shape), "moment", "param"], **given)
