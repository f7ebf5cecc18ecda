"""Small graphs for one pass to work on, and the check that it changed no answer."""

from dataclasses import replace

import jax
import numpy as np
from jax.experimental import checkify

from c2jax.ir.graph import Var
from c2jax.ir.interpret import interpret
from c2jax.ir.link import link
from c2jax.values import outermost
from tests.nets import net


def variables(blobs):
    return {Var(name): value for name, value in blobs.items()}


def graph_of(ops, outputs="", constants=None):
    """Its outputs are the blobs named, or else all that it writes."""
    graph = link(net(*ops))
    wanted = tuple(map(graph.var, outputs.split())) or graph.outputs
    return replace(graph, outputs=wanted, constants=variables(constants or {}))


def kinds(graph):
    return " ".join(node.op.name.removeprefix("c2jax::") for node in graph.nodes)


def values(graph, given):
    """The outputs, in order. One jit is quicker than compiling each primitive apart."""

    def outputs(inputs):
        env = interpret(graph.nodes, {**graph.constants, **dict(zip(graph.inputs, inputs, strict=True))})
        return [env[var] for var in graph.outputs]

    with outermost():
        error, results = jax.jit(checkify.checkify(outputs))([given[var] for var in graph.inputs])
    error.throw()
    return results


def assert_same_values(before, after, blobs):
    assert after.outputs == before.outputs
    for got, want in zip(values(after, variables(blobs)), values(before, variables(blobs)), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=True)
