"""Lists of ids or boxes are padded to a few capacities, or a net would compile anew for every batch."""

import math
from collections.abc import Iterable, Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import dataclass, field

import jax
import numpy as np

from c2jax.ir.graph import Var
from c2jax.passes.padding import Axis
from c2jax.values import Value

_LEAST_CAPACITY = 256
_BOX_CAPACITIES = (8, 25, 50, 100, 150, 300, 500, 1000)  # nets limit their boxes to round numbers
_TIGHT_FITS = 4
_SEVERAL = 4


@dataclass
class Buckets:
    """The capacities that one segment has been compiled for. They affect its speed, never its answers.

    All axes are bucketed together: chosen apart, 26 id lists would make millions of combinations.
    """

    first: tuple[int, ...] | None = None
    capacities: list[tuple[int, ...]] = field(default_factory=list)

    def choose(self, sizes: tuple[int, ...]) -> tuple[int, ...] | None:
        """A capacity for each axis, or None for the sizes seen first, if they could be those of every batch."""
        self.first = self.first or sizes
        if sizes == self.first and not _look_ragged(sizes):
            return None
        return self.capacities_for(sizes)

    def capacities_for(self, sizes: tuple[int, ...]) -> tuple[int, ...]:
        headroom = 1.25 * 1.5 ** len(self.capacities)  # each miss widens the margins, which bounds the misses
        most = 4 * headroom * (sum(sizes) + _LEAST_CAPACITY * len(sizes))
        near = [known for known in self.capacities if sum(known) <= most]
        fitting = [known for known in near if all(n <= c for n, c in zip(sizes, known, strict=True))]
        if fitting:
            return min(fitting, key=sum)
        wanted = np.maximum(headroom * np.maximum(sizes, np.mean(sizes)), _LEAST_CAPACITY)
        rounded = np.ceil(wanted / _LEAST_CAPACITY) * _LEAST_CAPACITY
        self.capacities.append(tuple(map(int, np.max([rounded, *near], axis=0))))
        return self.capacities[-1]


def _look_ragged(sizes: tuple[int, ...]) -> bool:
    """Lists of a fixed length are multiples of the batch size. Others are padded from the first batch on.

    That saves the slower of two compilations: XLA compiles a kernel once for all axes of the same size.
    """
    return len(set(sizes)) >= _SEVERAL and math.gcd(*sizes) == 1


@dataclass
class BoxBuckets:
    """Each box costs a run of the net's head, so the first few capacities fit closely. All axes share one."""

    first: tuple[int, ...] | None = None
    capacities: set[int] = field(default_factory=set)

    def choose(self, sizes: tuple[int, ...]) -> tuple[int, ...] | None:
        self.first = self.first or sizes
        if sizes == self.first:
            return None
        misses = len(self.capacities) - _TIGHT_FITS
        fitting = [known for known in self.capacities if known >= max(sizes) and misses >= 0]
        wanted = max(sizes) * 2 ** max(misses, 0)
        capacity = min(fitting or [c for c in _BOX_CAPACITIES if c >= wanted] or [-(-wanted // 1000) * 1000])
        self.capacities.add(capacity)
        return (capacity,) * len(sizes)


class Padder:
    """Pads the inputs of one segment, and trims its outputs."""

    def __init__(self, axes: Sequence[Axis], inputs: Iterable[Var]) -> None:
        self.axes, self.fed = axes, [[var for var in inputs if var in axis.variables] for axis in axes]
        self.ragged = {var for fed in self.fed for var in fed}
        self.per_box = any(axis.per_box for axis in axes)
        self.buckets = BoxBuckets() if self.per_box else Buckets()

    def pad(self, env: Mapping[Var, Value]) -> dict[Var, Value]:
        """The padded inputs, and the count of each axis. Nothing, if they may stay as they are."""
        sizes: dict[int, int] = {}
        for index, (axis, fed) in enumerate(zip(self.axes, self.fed, strict=True)):
            lengths = {np.shape(env[var])[:1] for var in fed}
            lengths |= {(sum(sizes[part] for part in axis.parts),)} if axis.parts else set()
            if len(lengths) != 1 or () in lengths:  # a mismatch is for the operator to report
                return {}
            sizes[index] = lengths.pop()[0]
        arriving = [index for index, axis in enumerate(self.axes) if axis.per_box or not axis.parts]
        if not arriving or not (capacities := self.buckets.choose(tuple(sizes[index] for index in arriving))):
            return {}
        pairs = zip(arriving, capacities, strict=True)
        padded = {var: pad(env[var], capacity) for index, capacity in pairs for var in self.fed[index]}
        return padded | {self.axes[index].count: np.int32(size) for index, size in sizes.items()}

    def preview(self, types: Mapping[Var, Value]) -> dict[Var, int]:
        """How many rows `pad` would give each input. This uses up no bucket, and copies no data."""
        shapes = {var: getattr(types[var], "shape", ()) for fed in self.fed for var in fed}
        trial = copy(self)
        trial.buckets = deepcopy(self.buckets)
        padded = trial.pad({var: np.empty((shape[0], 0) if shape else ()) for var, shape in shapes.items()})
        return {var: len(rows) for var, rows in padded.items() if var in shapes}

    def trim(self, outputs: Mapping[Var, Value], padded: Mapping[Var, Value]) -> dict[Var, Value]:
        counts = {var: padded[axis.count] for axis in self.axes for var in axis.variables}
        return {var: unpad(value, counts[var]) if var in counts else value for var, value in outputs.items()}


def pad(value: Value, capacity: int) -> Value:
    """Copies of the last row are valid wherever that row is: as ids, and under a logarithm."""

    def extend(leaf: Value) -> np.ndarray:
        rows = np.asarray(leaf)
        padded = np.empty((capacity, *rows.shape[1:]), rows.dtype)
        padded[: len(rows)], padded[len(rows) :] = rows, rows[-1] if len(rows) else 0
        return padded

    return jax.tree.map(extend, value)


def unpad(value: Value, size: int) -> Value:
    return jax.tree.map(lambda rows: np.asarray(rows)[:size], value)
