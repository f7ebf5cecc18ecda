"""Which operator has the wrong gradient: each is checked alone, on the values that it meets in the net.

By the chain rule, a net's gradient is right if each operator's is. A wrong one is to blame only if the input varies
with the blobs that are being checked, and the output moves the net's.
"""

import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np

from c2jax.autodiff import rounding
from c2jax.autodiff.gradients import needs_values, nudge_of
from c2jax.autodiff.probes import Objective, Prober, jittered
from c2jax.autodiff.report import BlobCheck, OperatorCheck
from c2jax.errors import Error
from c2jax.ir.analysis import map_leaves, walk
from c2jax.ir.graph import STREAM, Graph, Node, Site, Var
from c2jax.ir.interpret import call
from c2jax.ir.table import Primitive, Wrapper, wrapped
from c2jax.runtime.debugging import Observer, observing
from c2jax.runtime.prepare import execute
from c2jax.values import Value, adopt, is_float

_SHAKE = 0.03  # relative, and enough to show in bfloat16
_UNMOVED = 1e-12


class _Call(NamedTuple):
    """One run of an operator. The node's inputs are as if they came from a workspace."""

    node: Node
    inputs: dict[Var, Value]
    outputs: list[Value]
    varied: tuple[Var, ...] = ()

    @property
    def precision(self) -> np.dtype | None:
        return rounding.precision_of(self.node, self.inputs, self.varied, self.outputs)


_Check: TypeAlias = Callable[[_Call, Sequence[int]], Iterator[OperatorCheck]]
"""A way to check a call's gradient, for the outputs in some slots."""


@dataclass(frozen=True)
class _Recorder(Observer):
    """It keeps a checksum of all that each input holds, and of a loop's calls the first, second, fourth and so on."""

    calls: list[_Call] = field(default_factory=list)
    checksums: dict[tuple[Site, Var], int] = field(default_factory=dict)
    counts: Counter[Site] = field(default_factory=Counter)

    def after(self, node: Node, env: Mapping[Var, Value]) -> None:
        if node.subgraphs or isinstance(node.op, Primitive):
            return
        fed = [var if var.version == STREAM else Var(var.name, role=f"version {var.version}") for var in node.inputs]
        inputs = {new: env[old] for new, old in zip(fed, node.inputs, strict=True)}
        for slot, var in enumerate(fed):
            if is_float(inputs[var]) and slot not in node.traits.static:
                key = node.site, var
                self.checksums[key] = zlib.crc32(np.asarray(inputs[var]).tobytes(), self.checksums.get(key, 0))
        self.counts[node.site] += 1
        if self.counts[node.site].bit_count() == 1:
            self.calls.append(_Call(replace(node, inputs=tuple(fed)), inputs, [env[var] for var in node.outputs]))


@dataclass
class Survey:
    """The operators through which some sources reach the outputs, at one point."""

    objective: Objective
    point: dict[Var, Value]
    sources: Sequence[Var]
    rng: np.random.Generator
    tolerance: float
    samples: int

    def rounds(self) -> bool:
        """Whether some operator is too coarse for differences of the whole net, as far as is cheap to tell."""
        suspected = any(map(rounding.may_round, self.objective.graph.nodes))
        return suspected and any(each.precision for each in self._calls if rounding.may_round(each.node))

    def examine(self, not_finite: bool = False) -> tuple[OperatorCheck, ...]:
        """The operators that are wrong or compute in low precision. `not_finite` tells of the net's gradient."""
        found = self._examine(self._near)
        return found or self._examine(self._singular if not_finite else self._at_kink)

    def by_chain_rule(self, operators: Sequence[OperatorCheck]) -> tuple[BlobCheck, ...]:
        """Each source, with the greatest error that these operators put between it and the outputs."""
        errors = {(each.site, each.input.name): each.input.error or float(each.is_undecided) for each in operators}
        worst: defaultdict[Var, float] = defaultdict(float)
        for node in reversed(self.objective.graph.nodes):
            inner = {each.site for each in walk([node])} - {node.site}
            later = [*(worst[var] for var in node.outputs), *(e for (site, _), e in errors.items() if site in inner)]
            for var in node.inputs:
                worst[var] = max(worst[var], errors.get((node.site, var.name), 0.0), *later)
        return tuple(BlobCheck(var.name, worst[var]) for var in self.sources)

    def _examine(self, check: _Check) -> tuple[OperatorCheck, ...]:
        worst: dict[tuple[Site, str], OperatorCheck] = {}
        for each in self._calls:
            for found in self._where_it_matters(each, check):
                key = found.site, found.input.name
                worst[key] = max(worst.get(key, found), found, key=lambda one: (one.input.error, one.resolution))
        return tuple(worst.values())

    def _where_it_matters(self, each: _Call, check: _Check) -> list[OperatorCheck]:
        slots = [slot for slot, y in enumerate(each.outputs) if is_float(y) and y.size]
        found = list(check(each, slots)) if slots else []
        if all(one.passes(self.tolerance) for one in found):
            return found
        moving = [slot for slot in slots if self._moves_outputs(each.node.site, slot)]
        return found if moving == slots else list(check(each, moving)) if moving else []

    def _near(self, each: _Call, slots: Sequence[int]) -> Iterator[OperatorCheck]:
        """Even from a point off any kink, inner values may sit on one, as Relu's zeros do."""
        if not all(np.isfinite(each.inputs[var]).all() for var in each.varied):
            return  # an earlier operator is the cause
        site, moved = each.node.site, {var: adopt(jittered(each.inputs[var], self.rng)) for var in each.varied}
        with suppress(Error):  # such as labels that no longer sum to 1
            prober = self._prober(each, slots, moved)
            if not _finite(prober.results.values()) and _finite(each.outputs[slot] for slot in slots):
                return
            is_narrow = any(x.dtype != np.float64 for x in [*moved.values(), *(each.outputs[i] for i in slots)])
            if not (is_narrow or rounding.may_round(each.node) or self._faults(prober, each.varied)):
                return
            if precision := each.precision:
                for var in each.varied:
                    error, resolution = rounding.judge(prober, var, precision)
                    yield OperatorCheck(site, BlobCheck(var.name, error), precision.name, resolution)
            else:
                yield from (OperatorCheck(site, fault) for v in each.varied for fault in self._faults(prober, [v]))

    def _faults(self, prober: Prober, group: Sequence[Var]) -> list[BlobCheck]:
        return [blob for blob in prober.check(group, self.samples) if blob.error > self.tolerance]

    def _at_kink(self, each: _Call, slots: Sequence[int]) -> Iterator[OperatorCheck]:
        with suppress(Error):
            prober = self._prober(each, slots, {})
            faults = (prober.fault_at_kink([var]) for var in each.varied)
            yield from (OperatorCheck(each.node.site, fault) for fault in faults if fault)

    def _singular(self, each: _Call, slots: Sequence[int]) -> Iterator[OperatorCheck]:
        """A slope that is infinite only at the very values, as Sqrt's is at 0."""
        with suppress(Error):
            for var, gradient in self._prober(each, slots, {}).gradient.items():
                if _finite([each.inputs[var]]) and not _finite([gradient]):
                    yield OperatorCheck(each.node.site, BlobCheck(var.name, np.inf, at_kink=True))

    def _prober(self, each: _Call, slots: Sequence[int], moved: dict[Var, Value]) -> Prober:
        node, inputs, _, varied = each
        ends, zeros = [node.outputs[slot] for slot in slots], {var for var in varied if not np.any(inputs[var])}
        objective = Objective([node], ends, varied, needs_values([node], inputs, varied))
        return Prober(objective, inputs | moved, zeros, self.rng, self.tolerance)

    @cached_property
    def _origin(self) -> dict[Var, Value]:
        return self.objective.origin(self.point)

    @cached_property
    def _calls(self) -> list[_Call]:
        """Those with an input that varies, which a second run tells better than the wiring does."""
        values, moved = self.objective.values(self.point), {}
        for var in self.sources:
            shaken = jittered(values[var], self.rng, _SHAKE)
            moved[nudge_of(var)] = adopt(shaken - np.asarray(values[var]) if var.version else shaken)
        first, second = _Recorder(), _Recorder()
        with observing(first):
            self.objective.forward(self._origin)
        with observing(second), suppress(Error):  # what it does not reach is taken to vary
            self.objective.forward(self._origin | moved)
        varying = {key for key, checksum in first.checksums.items() if checksum != second.checksums.get(key)}
        calls = (c._replace(varied=tuple(v for v in c.inputs if (c.node.site, v) in varying)) for c in first.calls)
        return [each for each in calls if each.varied]

    def _moves_outputs(self, site: Site, slot: int) -> bool:
        """The maximum that a softmax subtracts does not, so StopGradient on that is no fault."""
        graph = self.objective.graph

        def shaken(node: Node) -> Node:
            return replace(_shaken(node), arguments={"of": node, "slot": slot}) if node.site == site else node

        before = self.objective.forward(self._origin)
        with suppress(Error):
            after = execute(Graph(map_leaves(shaken, graph.nodes), graph.outputs), self._origin)
            return not all(_close(np.asarray(after[var], float), np.asarray(y, float)) for var, y in before.items())
        return True


class _Shaken(Wrapper):
    def call(self, node: Node, *inputs: Value, count: Any = None) -> list[Value]:
        outputs = list(call(wrapped(node), *inputs, count=count))
        y = outputs[node.arguments["slot"]]
        noise = _SHAKE * jax.random.uniform(jax.random.key(0), y.shape, minval=0.5)
        outputs[node.arguments["slot"]] = (y + noise * ((y == 0) - y)).astype(y.dtype)
        return outputs


_shaken = _Shaken("Shaken")


def _close(a: np.ndarray, b: np.ndarray) -> bool:
    return a.shape == b.shape and _finite([b]) and np.allclose(a, b, 0, _UNMOVED * np.abs(b).max(initial=0))


def _finite(arrays: Iterable[Value]) -> bool:
    return all(np.isfinite(np.asarray(x)).all() for x in arrays)
