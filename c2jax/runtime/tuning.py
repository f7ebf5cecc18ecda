"""The tuned path: a net whose weights are fixed, run through the passes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import jax
import numpy as np

from c2jax.passes.dataflow import prune, readers, single_assignment, split_constants, with_ops
from c2jax.passes.filters import transform_filters
from c2jax.passes.folding import fold_affine
from c2jax.passes.layout import channels_last
from c2jax.proto import NetDef
from c2jax.runtime.api import gather
from c2jax.runtime.graph import Graph, link
from c2jax.runtime.node import needed
from c2jax.runtime.program import Program
from c2jax.values import Value, adopt
from c2jax.workspace import State, read


@dataclass(frozen=True)
class Predictor:
    """Some outputs of a net as a function of whichever blobs are not `constants`."""

    program: Program
    outputs: Sequence[str]
    constants: dict[str, Value]  # those that are outputs too; the program holds the rest

    @classmethod
    def plain(cls, graph: Graph, outputs: Sequence[str], constants: Mapping[str, Value]) -> "Predictor":
        wanted = [graph.final[name] for name in outputs if name in graph.final and graph.final[name].version]
        bound = {var: constants[var.name] for var in graph.inputs if not var.version and var.name in constants}
        program = Program(needed(graph.nodes, wanted), wanted, constants=bound)
        return cls(program, outputs, {name: constants[name] for name in outputs if name in constants})

    @classmethod
    def tuned(cls, net: NetDef, outputs: Sequence[str], constants: Mapping[str, Value]) -> "Predictor":
        once, net = split_constants(prune(single_assignment(with_ops(net, net.op, outputs))), constants)
        computed = cls.plain(link(once), once.external_output, constants)({})
        values = {**constants, **dict(zip(once.external_output, computed, strict=True))}
        arrays = {name: np.asarray(values[name]) for name in readers(net) if isinstance(values.get(name), jax.Array)}
        net, made = channels_last(*fold_affine(net, arrays))
        if jax.default_backend() == "cpu":
            net, made = transform_filters(net, made)
        kept = {n: values[n] if n in values else adopt(made[n]) for n in readers(net) if n in values or n in made}
        return cls.plain(link(net), net.external_output, kept)

    def __call__(self, inputs: dict[str, Value]) -> list[Value]:
        blobs = self.constants | inputs
        results = self.program(gather(self.program.inputs, State(blobs, {}, {})))
        blobs |= {var.name: value for var, value in results.items()}
        return [read(blobs, name) for name in self.outputs]
