"""How quantized filters are laid out. A constant is packed once, as a NumPy array, and any other in the call."""

import math
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct

from c2jax.backends.cpu.library import Library
from c2jax.kernels.integer import phase_filters
from c2jax.values import Int8Tensor


@dataclass(frozen=True)
class Filters:
    """Packed filters are their weights, and for each filter the sum of those, counted from the zero point."""

    shape: tuple[int, ...]
    scale: float
    zero_point: int
    width: int  # the filters that a kernel applies at once

    def pack(self, library: Library, w: Any) -> tuple[Any, Any]:
        raise NotImplementedError

    def levels(self, weights: Array) -> Array:
        raise NotImplementedError

    def unpack(self, data: Any) -> Int8Tensor:
        return Int8Tensor(self.levels(data[0]).reshape(self.shape), self.scale, self.zero_point)


@dataclass(frozen=True)
class Taps(Filters):
    """Depthwise filters as int16 [panels][pairs of rows][columns][width][2], counted from the zero point."""

    def pack(self, library: Library, w: Any) -> tuple[Any, Any]:
        steps = w.astype(np.int16) - np.int16(self.zero_point)
        whole = _padded(_padded(steps, 0, self.width), 1, 2)
        pairs = whole.reshape(-1, self.width, whole.shape[1] // 2, 2, whole.shape[2])
        return pairs.transpose(0, 2, 4, 1, 3), steps.sum((1, 2, 3), dtype=np.int32)

    def levels(self, weights: Array) -> Array:
        channels, rows, columns, _ = self.shape
        whole = weights.transpose(0, 3, 1, 4, 2).reshape(len(weights) * self.width, -1, columns)
        return (whole[:channels, :rows] + self.zero_point).astype(np.uint8)


@dataclass(frozen=True)
class Panels(Filters):
    """Filters as [groups][panels][words][width]. A word holds `word` weights, each the signed byte `level - 128`."""

    word: int
    matrices: tuple[int, int, int]  # the groups, the filters of each, and the weights of a filter

    def pack(self, library: Library, w: Any) -> tuple[Any, Any]:
        w, (groups, filters, depth) = w.reshape(self.matrices), self.matrices
        shape, dtype = (
            (groups, math.ceil(filters / self.width), math.ceil(depth / self.word), self.width),
            f"u{self.word}",
        )
        if not isinstance(w, np.ndarray):
            types = ShapeDtypeStruct(shape, dtype), ShapeDtypeStruct((groups, filters), np.uint32)
            panels, sums = library.launch("int8_pack", types, w=w, w_zero=self.zero_point)
            return panels, sums
        signed = _padded(_padded(w ^ np.uint8(128), 1, self.width), 2, self.word)
        words = np.ascontiguousarray(signed).view(dtype)
        zeros = np.uint32(depth * self.zero_point % 2**32)
        return words.reshape(*shape[:2], self.width, -1).swapaxes(2, 3), w.sum(2, dtype=np.uint32) - zeros

    def levels(self, weights: Array) -> Array:
        groups, filters, depth = self.matrices
        words = weights.swapaxes(2, 3).reshape(groups, -1, weights.shape[2])
        return words.view(np.uint8)[:, :filters, :depth] ^ np.uint8(128)


@dataclass(frozen=True)
class BlockDiagonal(Panels):
    """Groups that are too narrow to fill a panel, `merged` at a time. Each has zeros for the others' inputs."""

    merged: int

    def pack(self, library: Library, w: Any) -> tuple[Any, Any]:
        blocks = w.reshape(self.matrices[0], self.merged, -1, 1, self.shape[-1])
        diagonal = np.eye(self.merged, dtype=bool).reshape(1, self.merged, 1, self.merged, 1)
        return super().pack(library, w.__array_namespace__().where(diagonal, blocks, np.uint8(self.zero_point)))

    def levels(self, weights: Array) -> Array:
        blocks = super().levels(weights).reshape(self.matrices[0], self.merged, -1, self.merged, self.shape[-1])
        return jnp.stack([blocks[:, i, :, i] for i in range(self.merged)], 1)


@dataclass(frozen=True)
class Phases(Panels):
    """A transposed convolution's filters, as the panels of its `phase_filters`."""

    strides: tuple[int, ...]

    def pack(self, library: Library, w: Any) -> tuple[Any, Any]:
        return super().pack(library, phase_filters(Int8Tensor(w, self.scale, self.zero_point), self.strides).data)

    def levels(self, weights: Array) -> Array:
        (inputs, height, width, outputs), (down, across) = self.shape, self.strides
        phases = super().levels(weights).reshape(down, across, outputs, math.ceil(height / down), -1, inputs)
        whole = phases[:, :, :, ::-1, ::-1].transpose(5, 3, 0, 4, 1, 2)
        return whole.reshape(inputs, whole.shape[1] * down, -1, outputs)[:, :height, :width]


def _padded(x: Any, axis: int, multiple: int) -> Any:
    edges = [(0, -n % multiple if i == axis else 0) for i, n in enumerate(x.shape)]
    return x.__array_namespace__().pad(x, edges) if x.shape[axis] % multiple else x
