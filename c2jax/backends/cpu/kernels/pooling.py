"""Pooling in 1, 2 or 3 dimensions."""

from typing import Any

from jax import Array, ShapeDtypeStruct

from c2jax.backends.cpu.kernel import Kernel, are_float32, serves
from c2jax.backends.cpu.kernels.layers import Layer, Method, Shape, fits, run_layers
from c2jax.ops.nn.pooling import pool_window

POOLINGS = [f"{kind}Pool{rank}" for kind in ("Max", "Average") for rank in ("", "1D", "2D", "3D")]


@serves(*POOLINGS)
class Pooling(Kernel):
    name = "pooling"

    def supports(self, x: Any) -> bool:
        return are_float32(x) and x.ndim > 2 and self.arguments["order"] == "NHWC" and fits(self.layer(x.shape).window)

    def run(self, x: Array) -> list[Array]:
        return [run_layers(self.library, x, [self.layer(x.shape)])]

    def layer(self, shape: Shape) -> Layer:
        """For a channels-last input of this shape."""
        images: Any = ShapeDtypeStruct(shape, "float32")
        given: Any = self.arguments
        window = pool_window(images, range(1, len(shape) - 1), given["global_pooling"], given)
        mean = Method.MEAN_WITH_PADDING if given.get("count_include_pad") else Method.MEAN
        return Layer(Method.MAX if self.node.op.name.startswith("Max") else mean, window, shape, shape[-1])
