"""The table that drives the tests which every operator must pass: each module here lists its `CASES`."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Case:
    op: str  # Caffe2's name
    inputs: tuple  # arrays, or functions from a NumPy generator to an array
    arguments: dict
    want: Callable | None  # a few lines of NumPy: the inputs to the output, or to the first few outputs
    wrt: tuple | None  # inputs to check against finite differences; by default every drawn float one

    def draw(self, seed=0):
        rng = np.random.default_rng(seed)
        return [x(rng) if callable(x) else np.asarray(x) for x in self.inputs]


def case(op, *inputs, want=None, wrt=None, **arguments):
    return Case(op, inputs, arguments, want, wrt)


def floats(*shape, low=-2.0, high=2.0):
    return lambda rng: rng.uniform(low, high, shape).astype(np.float32)


def positive(*shape):
    return floats(*shape, low=0.5, high=2.0)


def ints(*shape, low=0, high=5, dtype=np.int32):
    return lambda rng: np.asarray(rng.integers(low, high, shape), dtype)


def bools(*shape):
    return lambda rng: np.asarray(rng.random(shape) < 0.5)


def all_cases():
    modules = [importlib.import_module(m.name) for m in pkgutil.walk_packages(__path__, f"{__name__}.") if not m.ispkg]
    return [row for module in modules for row in module.CASES]
