"""A probe compares autodiff with central differences along one direction.

So two runs of the net test millions of entries at once. A probe that fails is halved, again and again, down to one
blob and then one entry.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from c2jax.autodiff.gradients import gradient_graph, nudge_of, nudged, require_float, seed_of
from c2jax.autodiff.report import BlobCheck
from c2jax.errors import OperatorError
from c2jax.ir.analysis import needed
from c2jax.ir.graph import Graph, Node, Var
from c2jax.runtime.prepare import execute
from c2jax.values import Value, adopt

# Relative steps. The first may cross a kink, which calls for the second, or drown in rounding, for the third.
_STEP, _FINE_STEP, _COARSE_STEP = 1e-7, 1e-9, 1e-5
_CLEAR = 10  # a gap of this many times the doubt is worth tracing to its entry
_CERTAIN = 1000  # on kinks, which may cancel one another's bends by chance, it takes this many
_JITTER = 1e-3

Direction = dict[Var, np.ndarray]


def jittered(x: Value, rng: np.random.Generator, most: float = _JITTER) -> np.ndarray:
    """Values shrink and zeros grow, which keeps probabilities and variances within their bounds."""
    x, noise = np.asarray(x), most * rng.uniform(0.1, 1, x.shape)
    return np.where(x == 0, noise, x * (1 - noise)).astype(x.dtype)


class Objective:
    """The outputs as a function of the sources. It compiles once for all points."""

    def __init__(self, nodes: Sequence[Node], ends: Sequence[Var], sources: Sequence[Var], eager: bool) -> None:
        self.sources, self.inner = sources, [var for var in sources if var.version]
        self.graph = Graph(tuple(nudged(nodes, self.inner)), tuple(ends))
        self.forward = partial(execute, self.graph)
        self.backward = partial(execute, gradient_graph(nodes, ends, sources, eager))
        self._inner_values = partial(execute, Graph(tuple(needed(nodes, self.inner)), tuple(self.inner)))

    def values(self, point: dict[Var, Value]) -> dict[Var, Value]:
        """Those of the sources."""
        known = point | self._inner_values(point) if self.inner else point
        return {var: require_float(var.name, known[var]) for var in self.sources}

    def origin(self, point: dict[Var, Value]) -> dict[Var, Value]:
        """The inputs of `forward` at a point, with nothing added to the inner sources."""
        values = self.values(point)
        return point | {nudge_of(var): adopt(np.zeros_like(values[var])) for var in self.inner}


class _Slopes(NamedTuple):
    error: float  # the gap, relative to the slopes
    autodiff: float
    numeric: float
    doubt: float  # how far the slopes to the left and to the right differ, plus what rounding may do

    @property
    def gap(self) -> float:
        return float(np.nan_to_num(abs(self.autodiff - self.numeric), nan=np.inf, posinf=np.inf))

    @property
    def clearly_differ(self) -> bool:
        return self.gap > _CLEAR * self.doubt


@dataclass
class Prober:
    """The outputs, summed with random weights, around one point."""

    objective: Objective
    point: dict[Var, Value]
    zeros: set[Var]  # before the jitter, which is too small to be their scale: rounding would hide a fault
    rng: np.random.Generator
    tolerance: float

    def __post_init__(self) -> None:
        objective = self.objective
        self.values = {var: _double(x) for var, x in objective.values(self.point).items()}
        self.scales = {
            var: np.sqrt(np.mean(x**2)) if x.any() and var not in self.zeros else 1.0 for var, x in self.values.items()
        }
        self.origin = objective.origin(self.point)
        self.results = {v: _double(require_float(v.name, y)) for v, y in objective.forward(self.origin).items()}
        self.weights = {var: self.rng.standard_normal(y.shape) for var, y in self.results.items()}
        self.rounding = 1e-15 * sum(np.abs(self.weights[var] * y).sum() for var, y in self.results.items())
        found = objective.backward(self.point | {seed_of(var): adopt(w) for var, w in self.weights.items()})
        self.gradient = dict(zip(objective.sources, map(_double, found.values()), strict=True))

    def check(self, group: Sequence[Var], samples: int) -> list[BlobCheck]:
        """For a point that sits on no kink. A gap within tolerance may still be all of one small entry's slope."""
        error = 0.0
        for _ in range(samples):
            direction = self._direction(group, self._any_way)
            found = self._best_slopes(direction)
            error = max(error, found.error)
            if error > self.tolerance or found.clearly_differ:
                culprit = self._culprit(direction, error)
                if culprit.error > self.tolerance:
                    return [culprit]
        return [BlobCheck(var.name, error) for var in group]

    def fault_at_kink(self, group: Sequence[Var]) -> BlobCheck | None:
        """For any point. A direction counts only if the net is smooth along it, and each kind avoids more kinks."""
        for draw in (self._any_way, self._keeping_ties, self._keeping_ties_and_zeros):
            with suppress(OperatorError):  # a step may leave an operator's domain
                found = self._slopes(self._direction(group, draw), _STEP)
                if found.error <= self.tolerance and draw == self._any_way:
                    return None
                if found.error > self.tolerance and found.clearly_differ:
                    faults = (self._smooth_fault(var, draw) for var in group)
                    if fault := next(filter(None, faults), None):
                        return fault
        return None

    def steepest_entry(self, var: Var, passed: BlobCheck) -> BlobCheck:
        slopes = np.abs(self.gradient[var])
        return self._at(var, int(slopes.argmax()), passed.error) if slopes.size else passed

    def _direction(self, group: Sequence[Var], draw: Callable[[np.ndarray], np.ndarray]) -> Direction:
        return {var: self.scales[var] * draw(self.values[var]) for var in group}

    def _any_way(self, x: np.ndarray) -> np.ndarray:
        return self.rng.standard_normal(x.shape)

    def _keeping_ties(self, x: np.ndarray) -> np.ndarray:
        distinct, which = np.unique(x, return_inverse=True)
        return np.reshape(self._any_way(distinct)[which], x.shape)

    def _keeping_ties_and_zeros(self, x: np.ndarray) -> np.ndarray:
        return np.where(x == 0, 0, self._keeping_ties(x))

    def _smooth_fault(self, var: Var, draw: Callable[[np.ndarray], np.ndarray]) -> BlobCheck | None:
        """A gap along two directions. A jump, as in Sign at 0, has no bend, but its slope depends on the step."""
        for _ in range(2):
            direction = self._direction([var], draw)
            found, wider = (self._slopes(direction, step) for step in (_STEP, 3 * _STEP))
            doubt = found.doubt + abs(found.numeric - wider.numeric)
            gap = min(found.gap, max(abs(found.numeric), 1))  # a huge slope, as of Cbrt at 0, excuses no doubt
            if not (found.error > self.tolerance and gap > _CERTAIN * doubt):
                return None
        return BlobCheck(var.name, found.error, at_kink=True)

    def _culprit(self, direction: Direction, error: float) -> BlobCheck:
        while len(direction) > 1:
            items = list(direction.items())
            direction = self._worse(dict(items[::2]), dict(items[1::2]))
        ((var, along),) = direction.items()
        while len(live := np.flatnonzero(along)) > 1:
            first = np.arange(along.size).reshape(along.shape) < live[len(live) // 2]
            along = self._worse({var: along * first}, {var: along * ~first})[var]
        return self._at(var, int(live[0]), error)

    def _worse(self, *halves: Direction) -> Direction:
        return max(halves, key=lambda half: self._slopes(half, _STEP).gap)

    def _at(self, var: Var, flat: int, error: float) -> BlobCheck:
        along = np.zeros(self.gradient[var].shape)
        along.flat[flat] = scale = float(self.scales[var])
        found = self._best_slopes({var: along})
        entry = tuple(map(int, np.unravel_index(flat, along.shape)))
        return BlobCheck(var.name, max(error, found.error), entry, found.autodiff / scale, found.numeric / scale)

    def _best_slopes(self, direction: Direction) -> _Slopes:
        """A clear gap crossed no kink, and the rounding of a finer step would only hide it."""
        best = self._slopes(direction, _STEP)
        for step in (_COARSE_STEP,) if best.clearly_differ else (_FINE_STEP, _COARSE_STEP):
            if best.error > self.tolerance:
                best = min(best, self._slopes(direction, step))
        return best

    @np.errstate(invalid="ignore")
    def _slopes(self, direction: Direction, step: float) -> _Slopes:
        terms = np.concatenate([self.gradient[var][along != 0] * along[along != 0] for var, along in direction.items()])
        right, left = (self.rise(direction, sign * step) / (sign * step) for sign in (1, -1))
        numeric, rounding = (left + right).sum() / 2, self.rounding / step
        gap, size = abs(terms.sum() - numeric), max(np.linalg.norm(terms), abs(numeric))
        error = np.nan_to_num(gap and gap / (size + rounding / self.tolerance), nan=np.inf)
        return _Slopes(*map(float, (error, terms.sum(), numeric, np.linalg.norm(right - left) + rounding)))

    def rise(self, direction: Direction, step: float) -> np.ndarray:
        """How much one step changes each entry of the weighted outputs."""
        starts = {nudge_of(var): (np.asarray(self.origin[nudge_of(var)]), along) for var, along in direction.items()}
        moved = {var: np.asarray(x + step * along, x.dtype) for var, (x, along) in starts.items()}
        after = self.objective.forward(self.origin | moved)
        if any(np.shape(after[var]) != y.shape for var, y in self.results.items()):
            raise OperatorError("An output changes its shape within a step, so it has no gradient there.")
        return np.concatenate([np.ravel(w * (_double(after[v]) - self.results[v])) for v, w in self.weights.items()])


def _double(x: Value) -> np.ndarray:
    return np.asarray(x, np.float64)
