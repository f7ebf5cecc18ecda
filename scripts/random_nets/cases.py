"""What the two Pythons share: a net with Caffe2's answers."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np


@dataclass
class Answer:
    value: np.ndarray
    noise: float  # how far Caffe2's own value moves when the inputs move by a few roundings


@dataclass
class Backward:
    net: bytes  # with its gradient operators
    names: dict[str, str | tuple[str, str]]  # where it leaves each gradient
    gradients: dict[str, Answer]


@dataclass
class Case:
    seed: int
    net: bytes
    inputs: dict[str, np.ndarray]
    weights: dict[str, np.ndarray]
    blobs: dict[str, Answer]  # all that the net writes
    cotangents: dict[str, np.ndarray] = field(default_factory=dict)
    gradients: dict[str, Answer] = field(default_factory=dict)
    backward: Backward | None = None  # of the net as it is written, if Caffe2 can make one


def largest(x):
    """The largest finite magnitude."""
    return np.abs(x[np.isfinite(x)]).max(initial=0)


def seed_of(name):
    return f"{name}_seed"


def plain_names(gradient_map):
    """A blob's gradient is in one blob, or in a pair of indices and rows."""
    return {str(x): tuple(map(str, dx)) if isinstance(dx, tuple) else str(dx) for x, dx in gradient_map.items()}


def dense_gradient(fetch, names, like):
    if isinstance(names, str):
        return fetch(names)
    indices, rows = map(fetch, names)
    total = np.zeros_like(like)
    np.add.at(total, indices.ravel(), rows.reshape(indices.size, *like.shape[1:]))
    return total
