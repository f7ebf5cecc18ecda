"""Pooling of quantized images."""

import math
from typing import Any, cast

from c2jax.backends.cpu.kernel import serves
from c2jax.backends.cpu.kernels.int8.levels import Int8Kernel, can_index
from c2jax.kernels.window import Window
from c2jax.ops.nn.pooling import pool_window
from c2jax.ops.nn.windows import WindowArguments
from c2jax.ops.quantized.requantize import ratio
from c2jax.values import Int8Tensor


class _Pool(Int8Kernel):
    def supports(self, *inputs: Any) -> bool:
        """With fewer channels, XLA is faster."""
        (x,) = inputs
        return super().supports(x) and x.shape[3] >= 4 and can_index(x.shape, self.window(x))

    def window(self, x: Int8Tensor) -> Window:
        given = cast(WindowArguments, self.arguments)
        return pool_window(x.data, range(1, 3), self.arguments["global_pooling"], given)


@serves("Int8MaxPool", "Int8MaxPoolRelu")
class MaxPool(_Pool):
    name = "int8_max_pool"

    def run(self, *inputs: Any) -> list[Int8Tensor]:
        (x,) = inputs
        return [Int8Tensor(self.slide("int8_max_pool", x, self.window(x), x.shape[3], y_zero=int(x.zero_point)))]


@serves("Int8AveragePool", "Int8AveragePoolRelu")
class AveragePool(_Pool):
    name = "int8_average_pool"

    def supports(self, *inputs: Any) -> bool:
        """Within these bounds, neither the plain function's float64 rounds nor int32 overflows."""
        (x,) = inputs
        return super().supports(x) and math.prod(self.window(x).kernel) <= 2**18 and 2**-21 <= self.factor(x) <= 16

    def factor(self, x: Int8Tensor) -> float:
        return ratio(x.scale, self.y_scale, math.prod(self.window(x).kernel))

    def run(self, *inputs: Any) -> list[Int8Tensor]:
        (x,) = inputs
        mantissa, exponent = math.frexp(self.factor(x))
        factor = {"multiplier": int(mantissa * 2**31), "shift": 31 - exponent}
        return [Int8Tensor(self.slide("int8_average_pool", x, self.window(x), x.shape[3], **factor))]
