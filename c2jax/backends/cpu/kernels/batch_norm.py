"""Batch normalization in training mode."""

from collections.abc import Sequence
from typing import Any

from jax import Array

from c2jax.backends.cpu.kernel import Kernel, are_float32, serves
from c2jax.backends.cpu.library import floats
from c2jax.ops.tensors import channel_axis


@serves("SpatialBN")
class BatchNorm(Kernel):
    name = "batch_norm"

    def supports(self, *inputs: Any) -> bool:
        return not self.arguments["is_test"] and self.arguments["num_batches"] <= 1 and are_float32(*inputs)

    def run(self, *inputs: Any) -> list[Array]:
        x, scale, bias = inputs[:3]
        *running, center, inverse = self._statistics(inputs)
        (y,) = self._launch("batch_norm", [x], x, center=center, inverse=inverse, scale=scale, bias=bias)
        return [y, *running, center, inverse]

    def pull_back(self, inputs: Sequence[Any], cotangents: Sequence[Array | None]) -> Sequence[Array] | None:
        (x, scale, bias), (dy, *of_statistics) = inputs[:3], cotangents
        if dy is None or any(each is not None for each in of_statistics):
            return None
        center, inverse = self._statistics(inputs)[2:]
        like = [x, scale, bias]
        return self._launch("batch_norm_gradient", like, x, dy=dy, center=center, inverse=inverse, scale=scale)

    def _statistics(self, inputs: Sequence[Any]) -> Sequence[Array]:
        """A launch of its own, so that a gradient which is computed apart repeats only this."""
        x, _, _, mean, var = inputs[:5]
        rates = {name: float(self.arguments[name]) for name in ("momentum", "epsilon")}
        like = [mean, var, floats(mean.size), floats(var.size)]
        return self._launch("batch_statistics", like, x, mean=mean, var=var, **rates)

    def _launch(self, kernel: str, like: Sequence[Any], x: Array, **given: Any) -> Sequence[Array]:
        axis = channel_axis(self.arguments["order"], x.ndim)
        return self.library.launch(kernel, [floats(*each.shape) for each in like], x=x, axis=axis, **given)
