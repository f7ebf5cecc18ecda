"""The check that every native kernel must pass: it gives what its plain function gives."""

import jax
import numpy as np
import pytest
from jax.experimental import checkify

from c2jax.backends.cpu import library
from c2jax.backends.cpu.choose import choose_kernels
from c2jax.ir.interpret import interpret
from c2jax.kernels.target import Target, targeting
from c2jax.values import outermost
from tests.passes.graphs import graph_of, variables

needs_kernels = pytest.mark.skipif(not library.runnable(), reason="the native kernels are not installed")


def builds():
    """One library for each instruction set that this machine has."""
    return [library.load(name) for name in library.runnable()]


def noise(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def spoiled(x, seed):
    """A copy that holds a NaN and both infinities."""
    x = x.copy()
    if x.size:
        x.flat[np.random.default_rng(seed).integers(x.size, size=3)] = np.nan, np.inf, -np.inf
    return x


def function_of(graph):
    def outputs(given):
        with targeting(Target(platform="cpu")):
            env = interpret(graph.nodes, {**graph.constants, **given})
        return [env[var] for var in graph.outputs]

    return outputs


def with_gradients(function, varied):
    """Also the gradients of a fixed random weighting of the first output."""

    def both(given):
        moved = {var: x for var, x in given.items() if var.name in varied}
        y, pull, others = jax.vjp(lambda moved: ((ys := function(given | moved))[0], ys[1:]), moved, has_aux=True)
        return y, others, pull(noise(99, *y.shape).astype(y.dtype))

    return both if varied else function


def assert_like_plain(ops, blobs, *, launches, outputs="", varied="", tolerance=1e-5, prepare=lambda graph, _: graph):
    """For each build: the outputs, the gradients of the blobs in `varied`, and the error, are the plain function's.

    `launches` names C++ kernels that must be called. `tolerance` is relative to each result's largest finite value.
    `prepare` is a pass that comes before the kernels are chosen.
    """
    graph, given = graph_of(ops, outputs) if isinstance(ops, list) else ops, variables(blobs)
    graphs = [graph, *(choose_kernels(prepare(graph, build), build) for build in builds())]
    checked = [checkify.checkify(with_gradients(function_of(each), varied.split())) for each in graphs]
    with outermost():
        lowered = jax.jit(lambda given: [each(given) for each in checked]).lower(given)
        (expected_error, expected), *found = lowered.compile()(given)
    text = lowered.as_text()
    assert [name for name in launches.split() if f'kernel = "{name}"' not in text] == []
    for build, (error, results) in zip(builds(), found, strict=True):
        assert error.get() == expected_error.get()
        if not error.get():
            jax.tree.map(lambda *pair, name=build.name: _assert_close(*pair, tolerance, name), results, expected)


def _assert_close(got, want, tolerance, build):
    got, want = np.asarray(got), np.asarray(want)
    scale = np.abs(want[np.isfinite(want)]).max(initial=0) if want.dtype.kind == "f" else 0
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale, err_msg=build, strict=True)
