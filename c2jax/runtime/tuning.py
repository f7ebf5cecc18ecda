"""The tuned path: a net whose weights are fixed, run through the passes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count
from typing import TypeAlias

import jax
import numpy as np

from c2jax.caches import bytes_in
from c2jax.devices import is_split
from c2jax.errors import BlobError
from c2jax.kernels.target import TARGET
from c2jax.ops.checks import require
from c2jax.passes.dataflow import free_blobs, prune, readers, single_assignment, split_constants, with_ops
from c2jax.passes.filters import round_filters
from c2jax.passes.folding import fold_affine
from c2jax.passes.layout import channels_last
from c2jax.proto import NetDef
from c2jax.runtime.api import gather
from c2jax.runtime.graph import Graph, link
from c2jax.runtime.node import STREAM, Var, needed
from c2jax.runtime.program import Program
from c2jax.values import Value, adopt, is_traced
from c2jax.workspace import DEFAULT_STREAM, State, new_stream, read

Runner: TypeAlias = Callable[[dict[str, Value]], list[Value]]

RUNS: ContextVar[list[tuple[Program, dict[Var, Value]]] | None] = ContextVar("runs", default=None)
"""Where a profiler collects the programs that a model runs, with their inputs."""


@dataclass(frozen=True)
class Predictor:
    """Some outputs of a net as a function of whichever blobs are not `constants`."""

    program: Program
    outputs: Sequence[str]
    constants: dict[str, Value]  # those that are outputs too; the program holds the rest
    calls: Iterator[int] = field(default_factory=count)

    @classmethod
    def plain(cls, graph: Graph, outputs: Sequence[str], constants: Mapping[str, Value]) -> "Predictor":
        wanted = [graph.final[name] for name in outputs if name in graph.final and graph.final[name].version]
        bound = {var: constants[var.name] for var in graph.inputs if not var.version and var.name in constants}
        writers = [node for node in graph.nodes if node.unsafe and not node.outputs]  # such as an allowed Save
        kept = {*writers, *needed(graph.nodes, [*wanted, *(var for node in writers for var in node.inputs)])}
        program = Program([node for node in graph.nodes if node in kept], wanted, constants=bound)
        return cls(program, outputs, {name: constants[name] for name in outputs if name in constants})

    @classmethod
    def tuned(cls, net: NetDef, outputs: Sequence[str], constants: Mapping[str, Value]) -> "Predictor":
        once, net = split_constants(prune(single_assignment(with_ops(net, net.op, outputs))), constants)
        computed = cls.plain(link(once), once.external_output, constants)({})
        values = {**constants, **dict(zip(once.external_output, computed, strict=True))}
        whole = [n for n in readers(net) if isinstance(values.get(n), jax.Array) and not is_split(values[n])]
        arrays = {name: np.asarray(values[name]) for name in whole}
        net, made = channels_last(*fold_affine(net, arrays))
        if TARGET.get().precision == "bfloat16":
            net, made = round_filters(net, made)
        kept = {n: values[n] if n in values else adopt(made[n]) for n in readers(net) if n in values or n in made}
        return cls.plain(link(net), net.external_output, kept)

    def __call__(self, inputs: dict[str, Value]) -> list[Value]:
        blobs = self.constants | inputs
        given = gather(self.program.inputs, State(blobs, self._fresh_streams(), {}))
        if (runs := RUNS.get()) is not None:
            runs.append((self.program, given))
        results = self.program(given)
        blobs |= {var.name: value for var, value in results.items()}
        return [read(blobs, name) for name in self.outputs]

    def _fresh_streams(self) -> dict[int, np.ndarray]:
        """As in Caffe2, each call draws new random numbers."""
        drawers = {int(var.name): node for var, node in self.program.inputs.items() if var.version == STREAM}
        if drawers and isinstance(jax.lax.iota(np.int32, 1), jax.core.Tracer):
            raise BlobError(
                f"{next(iter(drawers.values())).site.describe()} draws random numbers, which your own jit would "
                "repeat in every call. Use c2jax.as_function, and pass it a fresh `key`."
            )
        step = np.array([0, next(self.calls) % 2**32], np.uint32)
        return {seed: new_stream(0 if seed == DEFAULT_STREAM else seed) + step for seed in drawers}


def tuned(net: NetDef, outputs: Sequence[str], constants: Mapping[str, Value]) -> Runner:
    """Raises `OperatorError` for a net that must run as it is written.

    The passes cannot see into a subnet. But detectors keep a head inside an If that tests for boxes, so
    each side of such an If is joined to the rest of the net and tuned, and Python chooses between them.
    """
    node = next((node for node in link(net).nodes if not node.plain), None)
    if node is None:
        return Predictor.tuned(net, outputs, constants)
    require(node.site.type == "If" and node.has_head, "the passes cannot follow {}", node.site.type)
    at = node.site.index
    first, subnets = with_ops(net, net.op[:at]), {argument.name: argument.n.op for argument in net.op[at].arg}
    sides = [with_ops(net, [*subnets.get(side, ()), *net.op[at + 1 :]]) for side in ("else_net", "then_net")]
    written = {name for op in first.op for name in op.output}
    taken = {name for side in sides for name in [*free_blobs(side), *_not_written(side, outputs)]}
    require(taken.isdisjoint({var.name for var in node.outputs} - written), "one side leaves a blob unset")
    before = Predictor.tuned(first, [node.site.inputs[0], *sorted(taken & written)], constants)
    unchanged = {name: value for name, value in constants.items() if name not in written}
    branches = [tuned(side, outputs, unchanged) for side in sides]

    def fork(inputs: dict[str, Value]) -> list[Value]:
        flag, *values = before(inputs)
        require(not is_traced(flag) and getattr(flag, "dtype", None) == np.bool_ and flag.size == 1, "it needs a bool")
        return branches[bool(flag)](inputs | dict(zip(before.outputs[1:], values, strict=True)))

    return fork


def copied_bytes(runner: Runner, weights: Mapping[str, Value]) -> int:
    """The memory that a runner holds beside the weights that it was made from. A fork is taken to copy them all."""
    if not isinstance(runner, Predictor):
        return bytes_in(weights)
    shared = set(map(id, weights.values()))
    return bytes_in([value for value in runner.program.constants.values() if id(value) not in shared])


def _not_written(net: NetDef, names: Sequence[str]) -> set[str]:
    return set(names).difference(*(op.output for op in net.op))
