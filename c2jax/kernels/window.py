"""The geometry that convolution and pooling share."""

from collections.abc import Iterator
from dataclasses import dataclass

from jax import Array, lax


@dataclass(frozen=True)
class Window:
    """One entry for each spatial axis."""

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: tuple[tuple[int, int], ...]

    def output_size(self, size: tuple[int, ...]) -> tuple[int, ...]:
        axes = zip(size, self.kernel, self.strides, self.dilations, self.pads, strict=True)
        return tuple((n + sum(pad) - (k - 1) * d - 1) // s + 1 for n, k, s, d, pad in axes)


def taps(x: Array, axis: int, kernel: int, stride: int, dilation: int = 1) -> Iterator[Array]:
    """For each position in a kernel, the elements that it covers as the kernel slides along `axis`."""
    span = x.shape[axis] - (kernel - 1) * dilation
    return (lax.slice_in_dim(x, k * dilation, k * dilation + span, stride, axis) for k in range(kernel))
