"""Batch normalization in training mode."""

from collections.abc import Sequence
from typing import Any

from jax import Array

from c2jax.backends.cpu.composite import BATCH_NORM_RELU
from c2jax.backends.cpu.kernel import Kernel, are_float32, serves
from c2jax.backends.cpu.kernels.elementwise import are_alike, relu_gradient
from c2jax.backends.cpu.library import floats
from c2jax.ops.tensors import channel_axis


@serves("SpatialBN")
class BatchNorm(Kernel):
    name = "batch_norm"

    def supports(self, *inputs: Any) -> bool:
        return not self.arguments["is_test"] and self.arguments["num_batches"] <= 1 and are_float32(*inputs)

    def run(self, *inputs: Any) -> list[Array]:
        return [self.normalize(inputs), *self._statistics(inputs)]

    def pull_back(self, inputs: Sequence[Any], cotangents: Sequence[Array | None]) -> Sequence[Array] | None:
        dy, *of_statistics = cotangents
        return None if dy is None or any(each is not None for each in of_statistics) else self.gradients(inputs, dy)

    def normalize(self, inputs: Sequence[Any], residual: Array | None = None, relu: bool = False) -> Array:
        return self._launch("batch_norm", inputs[:1], inputs, residual=residual, relu=relu)[0]

    def gradients(self, inputs: Sequence[Any], dy: Array, relu: bool = False) -> Sequence[Array]:
        """Those of x, the scale and the bias."""
        return self._launch("batch_norm_gradient", inputs[:3], inputs, dy=dy, relu=relu)

    def _launch(self, kernel: str, like: Sequence[Array], inputs: Sequence[Any], **given: Any) -> Sequence[Array]:
        (x, scale, bias), (center, inverse) = inputs[:3], self._statistics(inputs)[2:]
        given |= {"x": x, "center": center, "inverse": inverse, "scale": scale, "bias": bias}
        return self.library.launch(kernel, [floats(*each.shape) for each in like], axis=self._axis(x), **given)

    def _statistics(self, inputs: Sequence[Any]) -> Sequence[Array]:
        """The operator's last four outputs. XLA merges the repeats of this launch."""
        x, _, _, mean, var = inputs[:5]
        rates = {name: float(self.arguments[name]) for name in ("momentum", "epsilon")}
        outputs = [floats(*mean.shape), floats(*var.shape), floats(mean.size), floats(var.size)]
        return self.library.launch("batch_statistics", outputs, x=x, axis=self._axis(x), mean=mean, var=var, **rates)

    def _axis(self, x: Array) -> int:
        return channel_axis(self.arguments["order"], x.ndim)


@serves(BATCH_NORM_RELU)
class BatchNormRelu(Kernel):
    name = "batch_norm_relu"

    @property
    def norm(self) -> BatchNorm:
        return BatchNorm(self.library, self.arguments["parts"][0])

    def supports(self, *inputs: Any) -> bool:
        return self.norm.supports(*inputs[:5]) and are_alike(inputs[0], *inputs[5:])

    def run(self, *inputs: Array) -> list[Array]:
        return [self.norm.normalize(inputs[:5], inputs[5] if len(inputs) > 5 else None, relu=True)]

    def pull_back(self, inputs: Sequence[Any], cotangents: Sequence[Any]) -> Sequence[Array | None]:
        if len(inputs) == 5:
            return self.norm.gradients(inputs, cotangents[0], relu=True)
        of_sum = relu_gradient(self.library, *self.run(*inputs), *cotangents)
        return [*self.norm.gradients(inputs[:5], of_sum), None, None, of_sum]
