"""Local response normalization, with the exponent that nearly every model has."""

from collections.abc import Sequence
from typing import Any

from jax import Array

from c2jax.backends.cpu.kernel import Kernel, are_float32, serves
from c2jax.backends.cpu.library import floats
from c2jax.ops.tensors import channel_axis


@serves("LRN")
class LocalResponse(Kernel):
    name = "lrn"

    def supports(self, *inputs: Any) -> bool:
        return are_float32(*inputs) and self.arguments["beta"] == 0.75

    def run(self, *inputs: Any) -> list[Array]:
        """The second output has a launch of its own, since it is seldom read."""
        return [self._launch("lrn", inputs[0], scales=scales) for scales in (False, True)]

    def pull_back(self, inputs: Sequence[Any], cotangents: Sequence[Array | None]) -> list[Array] | None:
        dy, *of_scales = cotangents
        if dy is None or any(each is not None for each in of_scales):
            return None
        return [self._launch("lrn_gradient", inputs[0], dy=dy)]

    def _launch(self, kernel: str, x: Array, **given: Any) -> Array:
        size, axis = self.arguments["size"], channel_axis(self.arguments["order"], x.ndim)
        given |= {"size": size, "weight": self.arguments["alpha"] / size, "bias": float(self.arguments["bias"])}
        return self.library.launch(kernel, [floats(*x.shape)], x=x, axis=axis, **given)[0]
