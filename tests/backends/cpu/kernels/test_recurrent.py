import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from c2jax.backends.cpu.choose import choose_kernels
from tests.backends.cpu.kernels.compare import assert_like_plain, builds, function_of, needs_kernels, noise, spoiled
from tests.control.test_recurrent import ELMAN, recurrent
from tests.nets import op
from tests.passes.graphs import graph_of, variables

pytestmark = needs_kernels

TIMESTEP = np.array([1], np.int32)


def lengths(batch, steps):
    return np.resize(np.array([steps, 1, 2**31 - 1, -5, 2], np.int32), batch)


@settings(max_examples=8)
@given(st.sampled_from([3, 4]), st.integers(0, 7), st.sampled_from([1, 8, 37]), st.booleans(), st.booleans())
def test_units(gates, batch, size, has_lengths, drop_states):
    blobs = {"h": noise(0, 1, batch, size), "c": noise(1, 1, batch, size), "n": lengths(batch, 3), "t": TIMESTEP}
    blobs["g"] = spoiled(3 * noise(2, 1, batch, gates * size), 3)
    clock, arguments = " n t" * has_lengths, {"sequence_lengths": has_lengths, "drop_states": drop_states}
    if gates == 3:
        ops, kernels = [op("GRUUnit", "h g" + clock, "y", **arguments)], "gru_unit gru_unit_gradient"
    else:
        unit = op("LSTMUnit", "h c g" + clock, "a b", forget_bias=0.5, **arguments)
        ops, kernels = [unit, op("Sub", "a b", "y")], "lstm lstm_gradient"
    assert_like_plain(ops, blobs, launches=kernels if batch else "", outputs="y", varied="h c g")


def test_activations_are_accurate_for_tiny_and_huge_gates():
    x = np.geomspace(1e-30, 80, 5000, dtype=np.float32)
    x, huge = np.concatenate([x, -x]).reshape(1, -1, 1), np.full((1, 10_000, 1), 1e30, np.float32)
    graph, exact = graph_of([op("GRUUnit", "h g", "y", sequence_lengths=False)], "y"), x.astype(np.float64)
    for build in builds():
        unit = jax.jit(function_of(choose_kernels(graph, build)))
        for gates, want in [((x, x, 0 * x), 1 / (1 + np.exp(-exact))), ((x, -huge, x), np.tanh(exact))]:
            (got,) = unit(variables({"h": np.ones_like(x), "g": np.concatenate(gates, 2)}))
            np.testing.assert_allclose(got, want, rtol=4e-7)


def lstm(**arguments):
    clock = " n" * arguments.get("sequence_lengths", True) + " timestep"
    return recurrent(
        [*ELMAN[:2], op("LSTMUnit", "p q g" + clock, "h c", forget_bias=1.0, **arguments)],
        "x h0 c0 w b n",
        recurrent_states=["S", "C"],
        initial_recurrent_state_ids=[1, 2],
        link_internal=["p", "h", "q", "c", "x_t"],
        link_external=["S", "S", "C", "C", "x"],
        link_offset=[0, 1, 0, 1, 0],
        alias_src=["S", "C"],
    )


@pytest.mark.parametrize(
    ("batch", "size", "arguments"),
    [
        (14, 37, {}),
        (5, 3, {"drop_states": True}),
        pytest.param(2, 8, {"sequence_lengths": False}, marks=pytest.mark.slow),
        pytest.param(1, 256, {}, marks=pytest.mark.slow),
        pytest.param(70, 290, {}, marks=pytest.mark.slow),
    ],
)
def test_a_whole_lstm_is_one_kernel(batch, size, arguments):
    blobs = {"x": noise(0, 4, batch, 4 * size), "h0": noise(1, 1, batch, size), "c0": noise(2, size)}
    blobs |= {"w": noise(3, 4 * size, size) / size**0.5, "b": noise(4, 4 * size), "n": lengths(batch, 4)}
    blobs["x"][np.arange(4)[:, None] >= blobs["n"]] = np.nan
    graph = graph_of([lstm(**arguments), op("Concat", "all last", "y parts", axis=0)], "y")
    assert_like_plain(graph, blobs, launches="lstm lstm_gradient", varied="x h0 c0 w b")
    traced = jax.make_jaxpr(function_of(choose_kernels(graph, builds()[0])))(variables(blobs))
    assert "scan" not in [equation.primitive.name for equation in traced.eqns]


def test_other_cells_pack_their_weights_before_the_first_step():
    blobs = {"x": noise(0, 4, 7, 21), "h0": noise(1, 21), "w": noise(2, 21, 21) / 4, "b": noise(3, 21)}
    graph = graph_of([recurrent(ELMAN)], "all")
    assert_like_plain(graph, blobs, launches="pack_panels packed_product", varied="x h0 w b")


@pytest.mark.parametrize("usual", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_inference_lstm(usual):
    shapes = [(20, 10), (20, 5), *[(20,)] * 2 * usual] * 4
    blobs = {"x": noise(0, 3, 3, 10), "h": noise(1, 4, 3, 5), "c": noise(2, 4, 3, 5)}
    blobs |= {f"w{i}": noise(i, *shape) / 3 for i, shape in enumerate(shapes)}
    arguments = {"num_layers": 2, "bidirectional": True, "has_biases": usual, "batch_first": not usual}
    assert_like_plain([op("InferenceLSTM", " ".join(blobs), "y hs cs", **arguments)], blobs, launches="lstm")
