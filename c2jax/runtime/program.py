"""Nodes cut into stages: compiled segments, and the host operators between them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

import jax
import numpy as np

from c2jax.errors import NeedsValuesError
from c2jax.forks import require_own_threads
from c2jax.kernels.precision import as_default_precision
from c2jax.kernels.target import TARGET, targeting
from c2jax.runtime.cpu.lanes import Lanes
from c2jax.runtime.graph import require_known
from c2jax.runtime.interpret import apply, known_while_tracing
from c2jax.runtime.node import STREAM, Node, Var, free_variables, needed
from c2jax.runtime.parallel.placement import Placer, following, gathered_on
from c2jax.runtime.parallel.replicas import Replicated, is_pinned, mesh_for
from c2jax.runtime.parallel.twins import Scopes
from c2jax.runtime.ragged import with_heads_apart
from c2jax.runtime.segment import Segment
from c2jax.runtime.widths import interpret_in_trace
from c2jax.values import Value, adopt, is_traced, on_host, outermost

Stage = Callable[[Mapping[Var, Value]], Mapping[Var, Value]]

MOST_KEYED = 8  # elements: enough for a shape


class Program:
    """Computes `outputs` from the nodes' free variables, less `constants`. `reuse` is as for `Segment`."""

    def __init__(
        self,
        nodes: Sequence[Node],
        outputs: Sequence[Var],
        reuse: Mapping[Var, Var] | None = None,
        cuts: Collection[Node] = (),
        constants: Mapping[Var, Value] | None = None,
    ) -> None:
        require_known(nodes)
        self.nodes, self.outputs, self.place = nodes, outputs, Placer(nodes)
        self.constants = self.place(constants, TARGET.get()) if constants else {}
        self.traced = is_traced(list(self.constants.values()))
        self.inputs = {var: node for var, node in free_variables(nodes).items() if var not in self.constants}
        fixed = {var for var, value in self.constants.items() if isinstance(value, jax.Array)}
        scopes = Scopes(() if constants else nodes)
        self.replicas = mesh_for(scopes)
        self.stages: list[Stage] = []
        later = set(outputs)
        for run in reversed(_runs(with_heads_apart(nodes), cuts)):
            if run[0].host or run[0].literal:
                self.stages.append(partial(_run_on_host, run[0]))
            else:
                made = [var for node in run for var in node.outputs if var in later]
                spare = {old: new for old, new in (reuse or {}).items() if old not in later}
                segment = Segment(run, made, spare, fixed)
                alone = Lanes(segment) if constants else segment
                whole = Replicated(segment, scopes, self.replicas) if self.replicas else alone
                self.stages.append(_Compiled(segment, whole, spare))
            later.update(var for node in run for var in node.inputs)
        self.stages.reverse()

    def __call__(self, given: Mapping[Var, Value]) -> dict[Var, Value]:
        if self.traced or is_traced(list(given.values())):  # in the caller's own trace, whose settings hold
            require_own_threads()
            with as_default_precision():
                results = interpret_in_trace(self.nodes, self.constants | dict(given), self.outputs)
            return {var: adopt(value) for var, value in results.items()}
        if self.replicas and not is_pinned():  # each of its segments places its own inputs
            return self._run(given)
        target = following(TARGET.get(), given.values())
        if not target.device and not target.mesh:
            return self._run(given)
        with targeting(target), jax.default_device(target.device or jax.config.jax_default_device):
            results = self._run(self.place(given, target))
        return gathered_on(target.device, results) if target.device else results

    def sole_segment(self, given: Mapping[Var, Value]) -> Segment | None:
        """The program as one computation, if a call on these inputs found no need to cut it, or the batch."""
        if self.traced or self.replicas or len(self.stages) != 1 or not isinstance(stage := self.stages[0], _Compiled):
            return None
        if stage.variants or isinstance(stage.stage, Program) or set(stage.segment.varying) - given.keys():
            return None
        in_lanes = isinstance(stage.whole, Lanes) and stage.whole.width({**self.constants, **given})
        return None if in_lanes else stage.segment

    def _run(self, given: Mapping[Var, Value]) -> dict[Var, Value]:
        env = {**self.constants, **given}
        with outermost():
            for stage in self.stages:
                env.update(stage(env))
        return {var: adopt(env[var]) for var in self.outputs}


def _runs(nodes: Sequence[Node], cuts: Collection[Node]) -> list[list[Node]]:
    """Literals read nothing, so they go first, where they cut no segment."""
    runs = [[node] for node in nodes if node.literal]
    closed = True
    for node in nodes:
        if not node.literal:
            if closed or node.host or node in cuts:
                runs.append([])
            runs[-1].append(node)
            closed = node.host
    return runs


def _run_on_host(node: Node, env: Mapping[Var, Value]) -> dict[Var, Value]:
    return dict(zip(node.outputs, apply(node, [env[var] for var in node.inputs]), strict=True))


class _Compiled:
    """A segment, cut further when its inputs turn out not to suit one computation.

    Strings send the nodes that they reach to the host. And where a shape is computed from real data, it
    is the shape that belongs in the cache key, not the data, so the segment is cut before its reader.
    A node that finds it cannot be traced, such as an If whose branches differ in shape, stays on the host.
    """

    def __init__(self, segment: Segment, whole: Stage, reuse: Mapping[Var, Var]) -> None:
        self.segment, self.whole, self.reuse = segment, whole, reuse
        self.variants: dict[tuple[frozenset[Var], frozenset[Var]], Stage] = {}
        self.stage: Stage = self._run

    def __call__(self, env: Mapping[Var, Value]) -> Mapping[Var, Value]:
        try:
            return self.stage(env)
        except NeedsValuesError as error:
            if error.node not in self.segment.nodes:
                raise
            nodes = [replace(node, host=True) if node is error.node else node for node in self.segment.nodes]
        self.stage = Program(nodes, self.segment.outputs, self.reuse)
        return self.stage(env)

    def _run(self, env: Mapping[Var, Value]) -> Mapping[Var, Value]:
        segment = self.segment
        strings = frozenset(v for v in (*segment.varying, *segment.keyed) if on_host(env[v]))
        bulky = frozenset(v for v in segment.keyed if v.version == STREAM or not _is_key(env[v]))
        if not strings and not bulky:
            return self.whole(env)
        if (strings, bulky) not in self.variants:
            self.variants[strings, bulky] = self._cut(strings, bulky)
        return self.variants[strings, bulky](env)

    def _cut(self, strings: frozenset[Var], bulky: frozenset[Var]) -> Stage:
        segment = self.segment
        if strings:  # what the first readers make shows in turn, when the rest is called
            nodes = [n if strings.isdisjoint(n.inputs) else replace(n, host=True) for n in segment.nodes]
            return Program(nodes, segment.outputs, self.reuse)
        cuts = [node for i, node in enumerate(segment.nodes) if _derives(segment.nodes[:i], node, bulky)]
        return Program(segment.nodes, segment.outputs, self.reuse, cuts[:1]) if cuts else self.whole


def _is_key(value: Value) -> bool:
    return hasattr(value, "dtype") and np.size(value) <= MOST_KEYED


def _derives(before: Sequence[Node], node: Node, bulky: frozenset[Var]) -> bool:
    """Whether one of the node's static inputs is computed from the values of `bulky`."""
    computed = [node.inputs[i] for i in node.static if node.inputs[i] not in bulky]
    chain = [replace(link, static=()) for link in needed(before, computed)] if computed else []
    return not bulky.isdisjoint(known_while_tracing(chain, computed)[1])
