"""Autodiff against central differences, in float64.

The gradient is judged at two points. Near the given one, off any kink or tie, every direction must agree. At the
given point itself, only those along which the net turns out to be smooth must.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from c2jax.autodiff.gradients import needs_values, source_variables, values_for
from c2jax.autodiff.probes import Objective, Prober
from c2jax.autodiff.report import BlobCheck, GradientReport
from c2jax.errors import BlobError
from c2jax.ir.analysis import known_while_tracing, needed
from c2jax.ir.graph import Graph, Node, Var
from c2jax.ir.interpret import call
from c2jax.ir.link import link
from c2jax.ir.netdefs import as_names, net_of
from c2jax.ir.table import Wrapper, wrapped
from c2jax.proto import NetDef, TensorProto
from c2jax.runtime.prepare import execute
from c2jax.values import Value, adopt, is_float
from c2jax.workspace import State, Workspace, unwrap

_JITTER = 1e-3
_MOST_GROUPS = 8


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
    The gradient is judged at the given inputs, and also up to 0.1% away, off any kink or tie that they sit on.
    `progress` is told (groups done, groups in all). StopGradient and NegateGradient falsify a gradient, so they fail.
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
    floats = {
        var: np.asarray(value, np.float64)
        for var, value in fed.items()
        if is_float(value) and (value.dtype != np.float16 or var in sources)
    }
    given = fed | {var: adopt(x) for var, x in floats.items()}
    moved = given | {var: adopt(_jittered(x, rng)) for var, x in floats.items() if var not in exact}
    objective = Objective(nodes, ends, sources, needs_values(nodes, given, sources))
    nearby, here = (Prober(objective, point, zeros, rng, tolerance) for point in (moved, given))

    groups = np.array_split(np.arange(len(sources)), min(len(sources), _MOST_GROUPS))
    checks: list[BlobCheck] = []
    for done, group in enumerate(groups, 1):
        blobs = [sources[i] for i in group]
        found = nearby.check(blobs, samples if len(group) == 1 else (samples + 1) // 2)
        fault = here.fault_at_kink(blobs) if all(blob.error <= tolerance for blob in found) else None
        checks += [fault] if fault else found
        if progress:
            progress(done, len(groups))
    worst = GradientReport(tuple(checks), tolerance).worst
    if worst.entry is None and worst.error <= tolerance:
        checks[checks.index(worst)] = nearby.steepest_entry(next(v for v in sources if v.name == worst.name), worst)
    return GradientReport(tuple(checks), tolerance)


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


def _jittered(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Values shrink and zeros grow, which keeps probabilities and variances within their bounds."""
    noise = _JITTER * rng.uniform(0.1, 1, x.shape)
    return np.where(x == 0, noise, x * (1 - noise))


def _casting_to_double(net: NetDef) -> NetDef:
    """A cast to float32 on the way would round the differences away."""
    net = NetDef.FromString(net.SerializeToString())
    for argument in (argument for op in net.op for argument in op.arg if argument.name == "to"):
        if argument.i == TensorProto.FLOAT or argument.s.lower() == b"float":
            argument.ClearField("s")
            argument.i = TensorProto.DOUBLE
    return net


class _Widened(Wrapper):
    """Fills and the like make float32 whatever they are given."""

    def call(self, node: Node, *inputs: Value, count: Any = None) -> list[Value]:
        outputs = call(wrapped(node), *inputs, count=count)
        return [y.astype(np.float64) if getattr(y, "dtype", None) == np.float32 else y for y in outputs]


_widened = _Widened("AsFloat64")
