"""A prepared graph: compiled segments, and the host operators between them."""

import logging
from collections.abc import Callable, Collection, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeAlias

import jax

from c2jax.backends.cpu.choose import choose_kernels, library_for
from c2jax.backends.cpu.packing import separated
from c2jax.backends.numpy.op_by_op import op_by_op
from c2jax.backends.sharded.placement import Placer, following, gathered_on
from c2jax.backends.sharded.replicas import Replicas, Replicated, find_replicas, is_pinned
from c2jax.errors import NeedsValuesError, OperatorError
from c2jax.forks import require_own_threads
from c2jax.ir.graph import Graph, Node, Var
from c2jax.ir.interpret import apply
from c2jax.kernels.precision import as_default_precision
from c2jax.kernels.target import Target, targeting
from c2jax.modes import choosing
from c2jax.ops.pullback import PULLBACK
from c2jax.passes.partition import cut_before_shape, is_key, partition, runs_on_host, stages, to_host
from c2jax.passes.residuals import share_residuals
from c2jax.runtime.debugging import OBSERVER, one_by_one
from c2jax.runtime.diagnosis import diagnosed
from c2jax.runtime.segment import BeforeDonating, Segment, Shortcut, Values
from c2jax.runtime.waiting import Pauses, uses_channel
from c2jax.runtime.widths import interpret_in_trace
from c2jax.values import Value, adopt, is_traced, on_host, outermost

Stage: TypeAlias = Callable[[Values, BeforeDonating | None], Values]


class Program:
    """Computes a graph's outputs from its inputs. `donate` and `atomic` are as for `prepare`."""

    def __init__(
        self,
        graph: Graph,
        target: Target,
        donate: Collection[Var] = (),
        atomic: bool = False,
        source: Graph | None = None,
    ) -> None:
        """`source` is the graph before the passes."""
        self.graph, self.target, self.donate, self.atomic, self.source = graph, target, donate, atomic, source
        self.place = Placer(graph.nodes)

    def __call__(
        self, given: Values, before_donating: BeforeDonating | None = None, pauses: Pauses | None = None
    ) -> dict[Var, Value]:
        """Host nodes are run through `pauses`, if that is given."""
        env = {**self.graph.constants, **given}
        try:
            traced = is_traced(list(given.values()))
            results = self._trace(env) if traced else self._run(env, given, before_donating, pauses)
        except OperatorError as error:
            with targeting(self.target):
                if self.source and not self.is_observed and (plain := diagnosed(self.source, env, given, error)):
                    raise plain from plain.__cause__
            raise
        return results

    def _trace(self, env: dict[Var, Value]) -> dict[Var, Value]:
        """In the caller's own trace, nothing is cut or compiled."""
        require_own_threads()
        with targeting(self.target), as_default_precision():
            graph = choose_kernels(share_residuals(self.graph), library_for(self.target))
            results = interpret_in_trace(graph, env | self._separate_weights)
        return {var: adopt(value) for var, value in results.items()}

    @cached_property
    def _separate_weights(self) -> dict[Var, Value]:
        return separated(self.graph.constants)

    def _run(
        self, env: dict[Var, Value], given: Values, before_donating: BeforeDonating | None, pauses: Pauses | None
    ) -> dict[Var, Value]:
        run = self._run_observed if self.is_observed else self.run_stages
        with targeting(target := self.target_for(given)):
            if not target.device and not target.mesh:
                return run(env, before_donating, pauses)
            with jax.default_device(target.device or jax.config.jax_default_device):
                env.update(self.place(given, target))
                results = run(env, before_donating, pauses)
        return gathered_on(target.device, results) if target.device else results

    def target_for(self, given: Values) -> Target:
        spread = self.replicas and not is_pinned(self.target)  # then each segment places its own inputs
        return self.target if spread else following(self.target, given.values())

    def run_stages(
        self, env: dict[Var, Value], before_donating: BeforeDonating | None, pauses: Pauses | None = None
    ) -> dict[Var, Value]:
        with outermost():
            for stage in self.stages:
                _run_stage(stage, env, before_donating, pauses)
        return {var: adopt(env[var]) for var in self.graph.outputs}

    @property
    def is_observed(self) -> bool:
        """A stage's own programs have the same target, but no source."""
        return self.target.observed and self.source is not None

    def _run_observed(self, env: dict[Var, Value], _: BeforeDonating | None, pauses: Pauses | None) -> dict[Var, Value]:
        for part, stage in zip(self.parts, self.stages, strict=True):
            with outermost():
                _run_stage(stage, env, None, pauses)
            if observer := OBSERVER.get():
                observer.after(part.nodes[0], env)
        return {var: adopt(env[var]) for var in self.graph.outputs}

    def shortcut(self, given: Values) -> Shortcut | None:
        """After a call that was one executable and no more: that executable, for inputs of the same types.

        It maps the values of `given` to those of the outputs. A large model leaves the processor's caches cold, and
        then finding the executable again takes 0.4 ms, a twentieth of MobileNet.
        """
        if not (stage := self._only_stage) or not self.may_have_shortcut or self.target_for(given) != self.target:
            return None
        env = {**self.graph.constants, **given}
        with targeting(self.target), outermost():
            for literal in self.stages[:-1]:
                env |= {var: adopt(value) for var, value in literal(env, None).items()}
            return None if stage.recut(env) else stage.segment.bound(env, list(given), self.graph.outputs)

    @property
    def may_have_shortcut(self) -> bool:
        return bool(self._only_stage and self._only_stage.segment.ran_compiled)

    @cached_property
    def _only_stage(self) -> "CompiledStage | None":
        """The one that does all the work, after any fills that only return their arguments."""
        stage = self.stages[-1] if self.stages and not (self.target.device or self.target.mesh) else None
        if (
            not isinstance(stage, CompiledStage)
            or stage.replicated
            or self.is_observed
            or (self.atomic and self.donate)
        ):
            return None
        return stage if all(part.nodes[0].traits.literal for part in self.parts[:-1]) else None

    @cached_property
    def replicas(self) -> Replicas | None:
        return None if self.graph.constants or self.target.observed else find_replicas(self.graph)

    @cached_property
    def parts(self) -> list[Graph]:
        return one_by_one(self.graph) if self.is_observed else stages(partition(self.graph, self.donate))

    @cached_property
    def stages(self) -> list[Stage]:
        found: list[Stage] = []
        later = set(self.graph.outputs)
        for part in reversed(self.parts):
            # Only its last reader may take an input's memory.
            spare = [] if self.atomic and found else [var for var in self.donate if var not in later]
            updates = {var: self.graph.updates[var] for var in spare if var in self.graph.updates}
            host = runs_on_host(part.nodes[0])
            found.append(HostStage(part.nodes[0]) if host else CompiledStage(self, part, updates))
            later.update(part.inputs)
        return found[::-1]

    @cached_property
    def fresh_outputs(self) -> list[Var]:
        """Those that no host operator can have seen or made, and so share their memory with nothing."""
        last = max((i for i, part in enumerate(self.parts) if runs_on_host(part.nodes[0])), default=-1)
        made = {var for part in self.parts[last + 1 :] for var in part.outputs}
        return [var for var in self.graph.outputs if var in made]


def _run_stage(
    stage: Stage, env: dict[Var, Value], before_donating: BeforeDonating | None, pauses: Pauses | None
) -> None:
    if pauses and isinstance(stage, HostStage):
        pauses(stage.node, env, partial(stage, env, None))
    else:
        env.update(stage(env, before_donating))


@dataclass(frozen=True)
class HostStage:
    node: Node

    def __call__(self, env: Values, _: BeforeDonating | None) -> Values:
        node = self.node
        inputs = [env[var] for var in node.inputs]
        if node.op is PULLBACK and uses_channel(node, env):
            raise OperatorError(
                f"{node.site.describe()}: its forward operator would have to use a queue again. "
                "Move the queue's operator out of the subnet."
            )
        if node.on_host and node.traits.shape_outputs == (0,):  # given NumPy, it would compile a copy for each shape
            inputs = list(map(adopt, inputs))
        is_foreign = node.traits.unsafe and not node.subgraphs  # a Python operator gets JAX as it is
        with nullcontext() if node.traits.literal or is_foreign else op_by_op():
            return dict(zip(node.outputs, apply(node, inputs), strict=True))


class CompiledStage:
    """A segment, cut further where its inputs show that it cannot be one computation."""

    def __init__(self, program: Program, graph: Graph, updates: Mapping[Var, Var]) -> None:
        self.graph, self.segment = graph, Segment(graph, updates)
        self.replicated = program.replicas and Replicated(graph, program.replicas, lambda merged: Segment(merged, {}))
        self._subprogram = partial(Program, target=program.target, donate=list(updates), atomic=program.atomic)
        self._variants: dict[tuple[tuple[Var, ...], ...], Program | None] = {}
        self._untraceable: Program | None = None

    def __call__(self, env: Values, before_donating: BeforeDonating | None) -> Values:
        if program := self.recut(env):
            return program.run_stages(dict(env), before_donating)
        whole = partial(self.segment, before_donating=before_donating)
        try:
            if not self.replicated:
                return whole(env)
            with choosing("compiled"):
                return self.replicated(env, whole)
        except NeedsValuesError as error:  # only tracing tells, as of an If whose branches differ in shape
            if not (nodes := [node for node in self.graph.nodes if node.site is error.site]):
                raise
            logging.getLogger("c2jax").info("An operator moves to the host: %s", error)
            self._untraceable = self.without(nodes, str(error))
        return self(env, before_donating)

    def without(self, nodes: Collection[Node], reason: str) -> Program:
        """The same stage with these nodes on the host."""
        return self._subprogram(to_host(self.graph, nodes, reason))

    def recut(self, env: Values) -> Program | None:
        """Strings send their readers to the host, and a shape that is computed from data starts a new segment."""
        if self._untraceable:
            return self._untraceable
        strings = tuple(var for var in self.segment.varying if on_host(env[var]))
        data = tuple(var for var in self.segment.static if not is_key(var, env[var]))
        if not strings and not data:
            return None
        if (strings, data) not in self._variants:
            readers = [node for node in self.graph.nodes if any(var in strings for var in node.inputs)]
            cut = to_host(self.graph, readers, "it reads strings") if strings else cut_before_shape(self.graph, data)
            self._variants[strings, data] = self._subprogram(cut) if cut else None
        return self._variants[strings, data]
