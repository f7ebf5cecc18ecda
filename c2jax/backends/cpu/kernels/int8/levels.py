"""What the int8 kernels share."""

import math
from typing import Any

import numpy as np
from jax import Array, ShapeDtypeStruct

from c2jax.backends.cpu.kernel import Kernel
from c2jax.kernels.window import Window

_MOST = 2**31


class Int8Kernel(Kernel):
    def supports(self, *inputs: Any) -> bool:
        return all(math.prod(x.shape) for x in inputs if x is not None)

    @property
    def y_scale(self) -> float:
        return float(self.arguments["Y_scale"])

    def launch(self, kernel: str, shape: tuple[int, ...], y_zero: int | None = None, **given: Any) -> Array:
        """One that gives levels of this shape. A Relu raises them to the zero point."""
        y_zero = int(self.arguments["Y_zero_point"]) if y_zero is None else y_zero
        given |= {"y_zero": y_zero, "lowest": y_zero if self.node.op.name.endswith("Relu") else 0}
        return self.library.launch(kernel, [ShapeDtypeStruct(shape, np.uint8)], **given)[0]

    def slide(self, kernel: str, x: Any, window: Window, channels: int, **given: Any) -> Array:
        """Launch one that slides a window over NHWC images."""
        return self.launch(
            kernel,
            (x.shape[0], *window.output_size(x.shape[1:3]), channels),
            x=x.data,
            x_zero=int(x.zero_point),
            window=window.kernel,
            strides=window.strides,
            dilations=window.dilations,
            pads=tuple(before for before, _ in window.pads),
            **given,
        )


def can_index(shape: tuple[int, ...], window: Window) -> bool:
    """Whether the padded image is so small, and the steps so short, that no product of two of them overflows."""
    padded = math.prod(n + sum(map(abs, pads)) for n, pads in zip(shape[1:3], window.pads, strict=True))
    return max(padded * shape[3], *window.strides, *window.dilations) < _MOST
