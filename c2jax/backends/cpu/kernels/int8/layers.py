"""Quantized convolution, transposed convolution and FC, with their rounding. All are one product of patches."""

import math
from dataclasses import replace
from typing import Any, cast

import jax.numpy as jnp
import numpy as np
from jax import Array

from c2jax.backends.cpu.kernel import serves
from c2jax.backends.cpu.kernels.int8.filters import BlockDiagonal, Filters, Panels, Phases, Taps
from c2jax.backends.cpu.kernels.int8.levels import Int8Kernel, can_index
from c2jax.backends.cpu.library import Library
from c2jax.backends.cpu.packed import Packed
from c2jax.errors import OperatorError
from c2jax.kernels.integer import by_phase
from c2jax.kernels.window import Window
from c2jax.ops.nn.windows import per_axis, sliding_window, stated_window
from c2jax.ops.quantized.requantize import product_ratio
from c2jax.values import Int8Tensor


def word_size(library: Library) -> int:
    """How many products a lane sums in one instruction. The build that emulates AVX-512 emulates VNNI too."""
    return 4 if library.name == "emulated512" or (library.name == "avx512" and library.can_run("vnni")) else 2


class _Layer(Int8Kernel):
    def layout(self, w: Int8Tensor) -> Filters | None:
        """None if the weights do not suit the node, for which the operator has an error."""
        raise NotImplementedError

    def common(self, w: Int8Tensor) -> tuple[tuple[int, ...], float, int, int]:
        return w.shape, w.scale, int(w.zero_point), 2 * self.library.lanes

    def pack(self, *constants: Any, **_: Any) -> dict[int, Packed]:
        w = constants[1] if len(constants) > 1 else None
        if not (isinstance(w, Int8Tensor) and w.data.dtype == np.uint8 and w.data.size and 0 <= w.zero_point <= 255):
            return {}
        layout = self.layout(w)
        return {1: Packed(layout.pack(self.library, np.asarray(w.data)), layout)} if layout else {}

    def packed(self, w: Any) -> Any:
        if isinstance(w, Packed):
            return w
        layout = self.layout(w)
        return layout and Packed(layout.pack(self.library, jnp.asarray(w.data)), layout)

    def supports(self, *inputs: Any) -> bool:
        """With a smaller factor the plain function's float64 is no longer exact. A larger one has no shift to fuse."""
        x, w, *_ = inputs
        factor = product_ratio(x.scale, cast(Any, w.layout if isinstance(w, Packed) else w).scale, self.y_scale)
        return super().supports(*inputs) and 2**-21 <= factor < 0.5

    def convolve(self, x: Int8Tensor, w: Any, bias: Array | None, window: Window) -> Array:
        layout = w.layout
        mantissa, exponent = math.frexp(product_ratio(x.scale, layout.scale, self.y_scale))
        given = {"w": w.data, "b": bias, "multiplier": int(mantissa * 2**31), "shift": -exponent}
        if isinstance(layout, Taps):
            return self.slide("int8_depthwise", x, window, layout.outputs, **given)
        return self.slide("int8_convolution", x, window, layout.outputs, w_zero=layout.zero_point, **given)


@serves("Int8Conv", "Int8ConvRelu")
class Convolution(_Layer):
    name = "int8_convolution"

    def layout(self, w: Int8Tensor) -> Filters | None:
        groups = self.arguments["group"]
        if len(w.shape) != 4 or groups < 1 or w.shape[0] % groups:
            return None
        if groups == w.shape[0] > 1 and w.shape[3] == 1:
            return Taps(*self.common(w))
        filters, depth, word = w.shape[0] // groups, math.prod(w.shape[1:]), word_size(self.library)
        merged = max((n for n in range(2, 2 * self.library.lanes // filters + 1) if groups % n == 0), default=1)
        if merged == 1:
            return Panels(*self.common(w), word, (groups, filters, depth))
        return BlockDiagonal(*self.common(w), word, (groups // merged, merged * filters, merged * depth), merged)

    def window(self, x: Any, w: Any) -> Window:
        return sliding_window(self.arguments, x.shape[1:3], w.shape[1:3])

    def supports(self, *inputs: Any) -> bool:
        x, w, *_ = inputs
        return super().supports(*inputs) and can_index(x.shape, self.window(x, w))

    def run(self, *inputs: Any) -> list[Int8Tensor]:
        x, w, b, *_ = *inputs, None
        return [Int8Tensor(self.convolve(x, self.packed(w), b and b.data, self.window(x, w)))]


@serves("Int8FC")
class FullyConnected(_Layer):
    name = "int8_fc"

    def layout(self, w: Int8Tensor) -> Filters | None:
        axis = self.arguments["axis_w"]
        return Panels(
            *self.common(w), word_size(self.library), (1, math.prod(w.shape[:axis]), math.prod(w.shape[axis:]))
        )

    def run(self, *inputs: Any) -> list[Int8Tensor]:
        x, w, b = inputs
        rows = x.shape[: self.arguments["axis"]]
        pixels = replace(x, data=x.data.reshape(math.prod(rows), 1, 1, -1))
        y = self.convolve(pixels, self.packed(w), b.data, Window((1, 1), (1, 1), (1, 1), ((0, 0), (0, 0))))
        return [Int8Tensor(y.reshape(*rows, -1))]


@serves("Int8ConvTranspose")
class TransposedConvolution(_Layer):
    name = "int8_transposed_convolution"

    def layout(self, w: Int8Tensor) -> Filters | None:
        try:
            window = stated_window(self.arguments, w.shape[1:3]) if len(w.shape) == 4 else None
        except OperatorError:
            return None
        # Strides longer than the kernel would make phases of nothing but zeros, and there is no limit to those.
        if not window or window.kernel != w.shape[1:3] or np.greater(window.strides, window.kernel).any():
            return None
        taps = math.prod(math.ceil(k / stride) for k, stride in zip(window.kernel, window.strides, strict=True))
        matrices = 1, math.prod(window.strides) * w.shape[3], taps * w.shape[0]
        return Phases(*self.common(w), word_size(self.library), matrices, window.strides)

    def supports(self, *inputs: Any) -> bool:
        w = inputs[1]
        return super().supports(*inputs) and (isinstance(w, Packed) or self.layout(w) is not None)

    def run(self, *inputs: Any) -> list[Int8Tensor]:
        x, w, b, *_ = *inputs, None
        window, extra = stated_window(self.arguments, w.shape[1:3]), per_axis(self.arguments, "adj", (0, 0))
        w, bias = self.packed(w), b and jnp.tile(b.data, math.prod(window.strides))
        return [Int8Tensor(by_phase(lambda phase: self.convolve(x, w, bias, phase), x.shape[1:3], window, extra))]
