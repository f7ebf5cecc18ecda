"""Autodiff against central differences, in float64.

A probe compares the two along a random direction, so two runs of the net test millions of entries at
once. A probe that fails is halved, again and again, down to one blob and then one entry.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from c2jax.autodiff.gradients import (
    gradient_program,
    needs_values,
    nudge_of,
    nudged,
    require_float,
    seed_of,
    source_variables,
    values_for,
)
from c2jax.autodiff.report import BlobCheck, GradientReport
from c2jax.errors import BlobError
from c2jax.proto import NetDef, TensorProto
from c2jax.runtime.api import as_names
from c2jax.runtime.graph import link, net_of
from c2jax.runtime.interpret import known_while_tracing
from c2jax.runtime.node import Node, Var, needed
from c2jax.runtime.program import Program
from c2jax.values import Value, adopt, is_float
from c2jax.workspace import State, Workspace, unwrap

_STEPS = (1e-7, 1e-9, 1e-5)  # relative; the others are tried when the first may have crossed a kink
_JITTER = 1e-3
_MOST_GROUPS = 8

Direction = dict[Var, np.ndarray]


def check_gradients(
    net: NetDef,
    workspace: Mapping[str, Any],
    outputs: Iterable[str] | None = None,
    wrt: Iterable[str] | None = None,
    *,
    samples: int = 2,
    tolerance: float = 1e-4,
    seed: int = 0,
    progress: Callable[[int, int], None] | None = None,
) -> GradientReport:
    """Check the gradient of `outputs` (the net's own by default) for each blob in `wrt`.

    By default `wrt` is every float input but labels, statistics and what decides a shape.
    `samples` random directions are spent on each blob or, past 8 blobs, shared out among 8 groups of them.
    The inputs are first moved by up to 0.1%, off any kink or tie that they sit on. `progress` is told
    (groups done, groups in all). StopGradient and NegateGradient falsify a gradient, so they fail the check.
    """
    if samples < 1:
        raise ValueError("samples must be at least 1")
    net = _casting_to_double(net_of(net))
    state, graph = unwrap(Workspace(workspace)), link(net)
    ends = [graph.var(name) for name in as_names(net.external_output if outputs is None else outputs)]
    if outputs is None:
        ends = _floats_among(ends, graph.nodes, state)
    if wrt is None:
        used = needed(graph.nodes, ends)
        held = held_variables(used)
        wrt = [var.name for var, value in values_for(used, (), state).items() if is_float(value) and var not in held]
    sources = source_variables(graph, state, as_names(wrt))
    if not ends or not sources:
        raise BlobError(f"There is no gradient to check in net {graph.name!r}. Name blobs in `outputs` and `wrt`.")
    nodes, rng = [_widened(node) for node in needed(graph.nodes, ends + sources)], np.random.default_rng(seed)
    exact = held_variables(nodes).difference(sources)
    fed = values_for(nodes, ends + sources, state)
    zeros = {var for var in sources if var in fed and not np.any(np.asarray(fed[var]))}
    given = {
        var: adopt(_jittered(np.asarray(value, np.float64), rng, 0 if var in exact else _JITTER))
        if is_float(value) and (value.dtype != np.float16 or var in sources)
        else value
        for var, value in fed.items()
    }
    prober = _Prober(nodes, given, ends, sources, zeros, rng, tolerance)

    groups = np.array_split(np.arange(len(sources)), min(len(sources), _MOST_GROUPS))
    checks: list[BlobCheck] = []
    for done, group in enumerate(groups, 1):
        checks += prober.check([sources[i] for i in group], samples if len(group) == 1 else (samples + 1) // 2)
        if progress:
            progress(done, len(groups))
    worst = GradientReport(tuple(checks), tolerance).worst
    if worst.entry is None:
        checks[checks.index(worst)] = prober.steepest_entry(next(v for v in sources if v.name == worst.name), worst)
    return GradientReport(tuple(checks), tolerance)


def _floats_among(ends: list[Var], nodes: Sequence[Node], state: State) -> list[Var]:
    """A net may also declare predicted classes or Reshape's old shape, beside an output that has a gradient."""
    if len(ends) < 2:
        return ends
    used = needed(nodes, ends)
    return [var for var, y in Program(used, ends)(values_for(used, ends, state)).items() if is_float(y)]


def held_variables(nodes: Sequence[Node]) -> set[Var]:
    """What decides a shape or serves only as labels or statistics. Moved, it might no longer be valid."""
    read = [(var, slot in node.constant) for node in nodes for slot, var in enumerate(node.inputs)]
    constant = {var for var, held in read if held} - {var for var, held in read if not held}
    return constant.union(known_while_tracing(nodes)[1])


class _Slopes(NamedTuple):
    error: float
    autodiff: float
    numeric: float


@dataclass
class _Prober:
    """The outputs, summed with random weights, as a function of the sources."""

    nodes: Sequence[Node]
    given: dict[Var, Value]
    ends: Sequence[Var]
    sources: Sequence[Var]
    zeros: set[Var]  # before the jitter, which is too small to be their scale: rounding would hide a fault
    rng: np.random.Generator
    tolerance: float

    def __post_init__(self) -> None:
        inner = [var for var in self.sources if var.version]
        made = Program(needed(self.nodes, inner), inner)(self.given)
        values = {var: np.asarray(require_float(var.name, (self.given | made)[var])) for var in self.sources}
        self.scales = {v: np.sqrt(np.mean(x**2)) if x.any() and v not in self.zeros else 1.0 for v, x in values.items()}
        self.origin = self.given | {nudge_of(var): adopt(np.zeros_like(values[var])) for var in inner}
        self.forward = Program(nudged(self.nodes, inner), self.ends)
        results = {var: np.asarray(require_float(var.name, y)) for var, y in self.forward(self.origin).items()}
        self.weights = {var: self.rng.standard_normal(y.shape) for var, y in results.items()}
        self.rounding = 1e-15 * sum(np.abs(self.weights[var] * y).sum() for var, y in results.items())
        eager = needs_values(self.nodes, self.given, self.sources)
        seeds = {seed_of(var): adopt(weights) for var, weights in self.weights.items()}
        found = gradient_program(self.nodes, self.ends, self.sources, eager)(self.given | seeds)
        self.gradient = dict(zip(self.sources, map(np.asarray, found.values()), strict=True))

    def check(self, group: Sequence[Var], samples: int) -> list[BlobCheck]:
        error = 0.0
        for _ in range(samples):
            direction = {var: self.scales[var] * self.rng.standard_normal(self.gradient[var].shape) for var in group}
            error = max(error, self.slopes(direction).error)
            if error > self.tolerance:
                return [self.culprit(direction, error)]
        return [BlobCheck(var.name, error) for var in group]

    def culprit(self, direction: Direction, error: float) -> BlobCheck:
        while len(direction) > 1:
            items = list(direction.items())
            direction = self._worse(dict(items[::2]), dict(items[1::2]))
        ((var, along),) = direction.items()
        while len(live := np.flatnonzero(along)) > 1:
            first = np.arange(along.size).reshape(along.shape) < live[len(live) // 2]
            along = self._worse({var: along * first}, {var: along * ~first})[var]
        return self._at(var, int(live[0]), error)

    def steepest_entry(self, var: Var, passed: BlobCheck) -> BlobCheck:
        slopes = np.abs(self.gradient[var])
        return self._at(var, int(slopes.argmax()), passed.error) if slopes.size else passed

    def slopes(self, direction: Direction, steps: Sequence[float] = _STEPS) -> _Slopes:
        terms = np.concatenate([(self.gradient[var] * along).ravel() for var, along in direction.items()])
        tried = []
        for step in steps:
            above, below = (self._outputs(direction, sign * step) for sign in (1, -1))
            numeric = sum(np.vdot(w, above[var] - below[var]) for var, w in self.weights.items()) / (2 * step)
            gap, size = abs(terms.sum() - numeric), max(np.linalg.norm(terms), abs(numeric))
            error = gap and gap / (size + self.rounding / step / self.tolerance)
            tried.append(_Slopes(float(np.nan_to_num(error, nan=np.inf)), float(terms.sum()), float(numeric)))
            if error <= self.tolerance:
                break
        return min(tried)

    def _outputs(self, direction: Direction, step: float) -> dict[Var, np.ndarray]:
        moved = {nudge_of(v): np.asarray(self.origin[nudge_of(v)]) + step * along for v, along in direction.items()}
        return {var: np.asarray(y) for var, y in self.forward(self.origin | moved).items()}

    def _worse(self, *halves: Direction) -> Direction:
        slopes = [self.slopes(half, _STEPS[:1]) for half in halves]
        return halves[int(np.argmax([abs(each.autodiff - each.numeric) for each in slopes]))]

    def _at(self, var: Var, flat: int, error: float) -> BlobCheck:
        along = np.zeros(self.gradient[var].shape)
        along.flat[flat] = scale = float(self.scales[var])
        found = self.slopes({var: along})
        entry = tuple(map(int, np.unravel_index(flat, along.shape)))
        return BlobCheck(var.name, max(error, found.error), entry, found.autodiff / scale, found.numeric / scale)


def _jittered(x: np.ndarray, rng: np.random.Generator, amount: float) -> np.ndarray:
    """Values shrink and zeros grow, which keeps probabilities and variances within their bounds."""
    noise = amount * rng.uniform(0.1, 1, x.shape)
    return np.where(x == 0, noise, x * (1 - noise))


def _casting_to_double(net: NetDef) -> NetDef:
    """A cast to float32 on the way would round the differences away."""
    net = NetDef.FromString(net.SerializeToString())
    for argument in (argument for op in net.op for argument in op.arg if argument.name == "to"):
        if argument.i == TensorProto.FLOAT or argument.s.lower() == b"float":
            argument.ClearField("s")
            argument.i = TensorProto.DOUBLE
    return net


def _widened(node: Node) -> Node:
    """Fills and the like make float32 whatever they are given."""

    def call(*inputs: Value, count: Any = None) -> list[Value]:
        outputs = node.call(*inputs, count=count)
        return [y.astype(np.float64) if getattr(y, "dtype", None) == np.float32 else y for y in outputs]

    return replace(node, call=call)
