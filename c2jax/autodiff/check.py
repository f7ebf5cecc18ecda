"""Autodiff against central differences, in float64.

The gradient is judged at two points. Near the given one, off any kink or tie, every direction must agree. At the
given point itself, only those along which the net turns out to be smooth must. If that fails, or if some
operator computes in lower precision, each operator is checked alone.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import jax
import numpy as np

from c2jax.autodiff.blame import Survey
from c2jax.autodiff.double import in_double
from c2jax.autodiff.gradients import needs_values, source_variables, values_for
from c2jax.autodiff.probes import Objective, Prober, jittered
from c2jax.autodiff.report import BlobCheck, GradientReport
from c2jax.errors import BlobError, brief
from c2jax.ir.analysis import known_while_tracing, needed
from c2jax.ir.graph import Graph, Node, Var
from c2jax.ir.link import link
from c2jax.ir.netdefs import as_names, net_of
from c2jax.proto import NetDef
from c2jax.runtime.callers import limits_for, workspace_for
from c2jax.runtime.prepare import execute
from c2jax.values import adopt, is_float
from c2jax.workspace import State, new_stream, unwrap

_MOST_GROUPS = 8
_Progress: TypeAlias = Callable[[int, int], None] | None


@brief
def check_gradients(
    net: Any,
    workspace: Mapping[str, Any],
    outputs: Iterable[str] | None = None,
    wrt: Iterable[str] | None = None,
    *,
    samples: int = 2,
    tolerance: float = 1e-4,
    seed: int | jax.Array = 0,
    progress: _Progress = None,
) -> GradientReport:
    """Check the gradient of `outputs` (the net's own by default) for each blob in `wrt`.

    By default `wrt` is every float input but labels, statistics and what decides a shape.
    `samples` random directions are spent on each blob or, past 8 blobs, shared out among 8 groups of them.
    The gradient is judged at the given inputs, and also up to 0.1% away, off any kink or tie that they sit on.
    `progress` is told (groups done, groups in all). StopGradient and NegateGradient falsify a gradient, so they fail.
    The report names the operators at fault, and those that could be checked only as finely as their precision allows.
    """
    if samples < 1:
        raise ValueError("samples must be at least 1")
    proto, rng = net_of(net), np.random.default_rng(np.asarray(new_stream(seed)))
    with limits_for(net):
        state, graph = unwrap(workspace_for(net, workspace)), link(proto)
        ends, sources = _ends_and_sources(proto, graph, state, outputs, wrt)
        nodes = in_double(needed(graph.nodes, ends + sources))
        return _check(nodes, state, ends, sources, rng, samples, tolerance, progress)


def _check(
    nodes: Sequence[Node],
    state: State,
    ends: list[Var],
    sources: list[Var],
    rng: np.random.Generator,
    samples: int,
    tolerance: float,
    progress: _Progress,
) -> GradientReport:
    exact = held_variables(nodes).difference(sources)
    fed = values_for(nodes, ends + sources, state)
    floats = {
        var: np.asarray(value, np.float64)
        for var, value in fed.items()
        if is_float(value) and (value.dtype != np.float16 or var in sources)
    }
    given = fed | {var: adopt(x) for var, x in floats.items()}
    moved = given | {var: adopt(jittered(x, rng)) for var, x in floats.items() if var not in exact}
    objective = Objective(nodes, ends, sources, needs_values(nodes, given, sources))
    survey = partial(Survey, objective, rng=rng, tolerance=tolerance, samples=samples)

    if (whole := survey(moved, sources)).rounds():
        operators = whole.examine()
        return GradientReport(whole.by_chain_rule(operators), tolerance, operators)
    zeros = {var for var in sources if var in fed and not np.any(np.asarray(fed[var]))}
    nearby, here = (Prober(objective, point, zeros, rng, tolerance) for point in (moved, given))
    checks = _check_blobs(nearby, here, samples, progress)
    if not (failed := [blob for blob in checks if blob.error > tolerance]):
        return GradientReport(checks, tolerance)
    passed = {blob.name: blob for blob in checks if blob.error <= tolerance}
    point = given if all(blob.at_kink for blob in failed) else moved
    suspects = survey(point, [var for var in sources if var.name not in passed])
    operators = suspects.examine(not_finite=any(np.isinf(blob.error) for blob in failed))
    if any(each.precision for each in operators):
        checks = (*passed.values(), *suspects.by_chain_rule(operators))
    return GradientReport(checks, tolerance, operators)


def _ends_and_sources(
    net: NetDef, graph: Graph, state: State, outputs: Iterable[str] | None, wrt: Iterable[str] | None
) -> tuple[list[Var], list[Var]]:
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
    return ends, sources


def _check_blobs(nearby: Prober, here: Prober, samples: int, progress: _Progress) -> tuple[BlobCheck, ...]:
    sources, tolerance = nearby.objective.sources, nearby.tolerance
    groups = np.array_split(np.arange(len(sources)), min(len(sources), _MOST_GROUPS))
    checks: list[BlobCheck] = []
    for done, group in enumerate(groups, 1):
        blobs = [sources[int(i)] for i in group]
        found = nearby.check(blobs, samples if len(group) == 1 else (samples + 1) // 2)
        fault = here.fault_at_kink(blobs) if all(blob.error <= tolerance for blob in found) else None
        checks += [fault] if fault else found
        if progress:
            progress(done, len(groups))
    worst = GradientReport(tuple(checks), tolerance).worst
    if worst.entry is None and worst.error <= tolerance:
        checks[checks.index(worst)] = nearby.steepest_entry(next(v for v in sources if v.name == worst.name), worst)
    return tuple(checks)


def _floats_among(ends: list[Var], nodes: Sequence[Node], state: State) -> list[Var]:
    """A net may also declare predicted classes or Reshape's old shape, beside an output that has a gradient."""
    if len(ends) < 2:
        return ends
    used = needed(nodes, ends)
    return [
        var for var, y in execute(Graph(tuple(used), tuple(ends)), values_for(used, ends, state)).items() if is_float(y)
    ]


def held_variables(nodes: Sequence[Node]) -> set[Var]:
    """What decides a shape or serves only as labels or statistics. Moved, it might no longer be valid."""
    read = [(var, slot in node.traits.constant) for node in nodes for slot, var in enumerate(node.inputs)]
    constant = {var for var, held in read if held} - {var for var, held in read if not held}
    return constant.union(known_while_tracing(nodes)[1])
