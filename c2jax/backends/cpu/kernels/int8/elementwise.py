"""Quantizing floats, and adding quantized tensors."""

from typing import Any

from c2jax.backends.cpu.kernel import are_float32, serves
from c2jax.backends.cpu.kernels.int8.levels import Int8Kernel
from c2jax.ops.quantized.int8 import fixed_point
from c2jax.ops.quantized.requantize import ratio
from c2jax.values import Int8Tensor


@serves("Int8Quantize")
class Quantize(Int8Kernel):
    name = "int8_quantize"

    def supports(self, *inputs: Any) -> bool:
        return are_float32(*inputs)

    def run(self, *inputs: Any) -> list[Int8Tensor]:
        (x,) = inputs
        return [Int8Tensor(self.launch("int8_quantize", x.shape, x=x, factor=ratio(1, self.y_scale)))]


@serves("Int8Add", "Int8AddRelu", "Int8Sum", "Int8SumRelu")
class Add(Int8Kernel):
    name = "int8_add"

    def supports(self, *xs: Any) -> bool:
        return len(xs) == 2 and super().supports(*xs) and min(x.scale for x in xs) > 0

    def run(self, *xs: Any) -> list[Int8Tensor]:
        factors, shift = fixed_point(xs, self.y_scale)
        offset = -sum(factor * int(x.zero_point) for factor, x in zip(factors, xs, strict=True))
        terms: dict[str, Any] = {"xs": tuple(x.data for x in xs), "factors": tuple(factors), "offset": offset}
        return [Int8Tensor(self.launch("int8_add", xs[0].shape, shift=shift, **terms))]
