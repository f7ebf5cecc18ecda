"""Strided views, through which a kernel reads or writes a part of an array without a copy."""

import math
from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class View:
    """Strides and the offset count elements. For an output that does not exist yet, `array` is a `ShapeDtypeStruct`."""

    array: Any
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def of(cls, array: Any, *shape: int) -> "View":
        """All of an array, reshaped if a shape is given."""
        shape = shape or array.shape
        if math.prod(shape) != math.prod(array.shape):
            raise ValueError(f"cannot view {array.shape} as {shape}")
        return cls(array, shape, tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))))

    @property
    def is_dense(self) -> bool:
        """Whether it is the start of its array, in order."""
        axes = enumerate(zip(self.shape, self.strides, strict=True))
        return not self.offset and all(n == 1 or stride == math.prod(self.shape[i + 1 :]) for i, (n, stride) in axes)

    def transpose(self, *axes: int) -> "View":
        return replace(self, shape=tuple(self.shape[i] for i in axes), strides=tuple(self.strides[i] for i in axes))

    def split(self, parts: int) -> "View":
        """With its first axis as two, of which the outer counts the parts."""
        size = self.shape[0] // parts
        return replace(self, shape=(parts, size, *self.shape[1:]), strides=(size * self.strides[0], *self.strides))

    def __getitem__(self, slices: tuple[slice, ...]) -> "View":
        """One slice for each axis."""
        ranges = [range(n)[each] for n, each in zip(self.shape, slices, strict=True)]
        strides = tuple(stride * each.step for stride, each in zip(self.strides, ranges, strict=True))
        offset = self.offset + sum(stride * each.start for stride, each in zip(self.strides, ranges, strict=True))
        return View(self.array, tuple(map(len, ranges)), strides, offset)
