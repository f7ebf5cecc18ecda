"""Pooling in 1, 2 or 3 dimensions, and its gradient."""

import math
from collections.abc import Sequence
from typing import Any

from jax import Array, ShapeDtypeStruct

from c2jax.backends.cpu.kernel import Kernel, are_float32, serves
from c2jax.backends.cpu.kernels.layers import Layer, Method, Shape, fits, run_layers
from c2jax.backends.cpu.library import floats
from c2jax.kernels.window import Window
from c2jax.ops.nn.pooling import pixels_inside, pool_window

POOLINGS = [f"{kind}Pool{rank}" for kind in ("Max", "Average") for rank in ("", "1D", "2D", "3D")]


@serves(*POOLINGS)
class Pooling(Kernel):
    name = "pooling"

    def supports(self, x: Any) -> bool:
        """Vectors run along the channels. Where those are few, or would need transposing, XLA is as fast or faster."""
        suits = x.ndim > 2 and self.arguments["order"] == "NHWC" and x.shape[-1] > 3
        return suits and are_float32(x) and fits(self.layer(x.shape).window)

    def run(self, x: Array) -> list[Array]:
        return [run_layers(self.library, x, [self.layer(x.shape)])]

    def pull_back(self, inputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Array]:
        (x,), (dy,) = inputs, cotangents
        layer = self.layer(x.shape)
        return [self._max_gradient(layer, x, dy) if layer.method == Method.MAX else self._mean_gradient(layer, dy)]

    def _max_gradient(self, layer: Layer, x: Array, dy: Array) -> Array:
        y = run_layers(self.library, x, [layer])
        if not self.arguments["caffe2_gradient"]:
            dy = self._launch("share_among_maxima", y.shape, layer.window, x=x, y=y, dy=dy)
        return self._launch("max_pool_gradient", x.shape, layer.window, x=x, y=y, dy=dy)

    def _mean_gradient(self, layer: Layer, dy: Array) -> Array:
        window, scale = layer.window, 1 / math.prod(layer.window.kernel)
        if layer.method == Method.MEAN and any(map(any, window.pads)):
            dy, scale = dy / pixels_inside(layer.shape, dy.shape, window, range(1, dy.ndim - 1)).astype(dy.dtype), 1.0
        return self._launch("sum_pool_gradient", layer.shape, window, dy=dy, scale=scale)

    def _launch(self, kernel: str, shape: Shape, window: Window, **operands: Any) -> Array:
        geometry = {"window": window.kernel, "strides": window.strides, "pads": tuple(low for low, _ in window.pads)}
        return self.library.launch(kernel, [floats(*shape)], **geometry, **operands)[0]

    def layer(self, shape: Shape) -> Layer:
        """For a channels-last input of this shape."""
        images: Any = ShapeDtypeStruct(shape, "float32")
        given: Any = self.arguments
        window = pool_window(images, range(1, len(shape) - 1), given["global_pooling"], given)
        mean = Method.MEAN_WITH_PADDING if given.get("count_include_pad") else Method.MEAN
        return Layer(Method.MAX if self.node.op.name.startswith("Max") else mean, window, shape, shape[-1])
