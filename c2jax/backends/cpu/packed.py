"""Constant weights, in the form that their kernels read."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import jax
import numpy as np
from jax import Array

from c2jax.values import DeviceObject, Value


class Layout(Protocol):
    """How a weight is packed. It must be hashable."""

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the weight."""

    def unpack(self, data: Any) -> Value:
        """The weight, for the plain function."""


@dataclass(frozen=True)
class AsItIs:
    shape: tuple[int, ...]

    def unpack(self, data: Array) -> Array:
        return data


@dataclass(frozen=True)
class Part:
    """Where an array lies in a vector that holds several."""

    start: int
    shape: tuple[int, ...]

    def of(self, vector: Any) -> Any:
        return vector[self.start : self.start + math.prod(self.shape)].reshape(self.shape)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Packed(DeviceObject):
    """A constant weight, laid out for its kernel."""

    data: Any  # arrays
    layout: Layout = field(metadata={"static": True})
    part: Part | None = field(default=None, metadata={"static": True})  # if it shares `data` with other weights

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.shape

    @property
    def dtype(self) -> np.dtype:
        return jax.tree.leaves(self.data)[0].dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def unpacked(value: Value) -> Value:
    if not isinstance(value, Packed):
        return value
    return value.layout.unpack(value.part.of(value.data) if value.part else value.data)


def unpacked_with_gradient(value: Value) -> tuple[Value, Callable[[Array], Value]]:
    """Also what turns a gradient of the weight into one of `value`."""
    weight, pull = jax.vjp(unpacked, value)
    return weight, lambda gradient: pull(gradient)[0]
