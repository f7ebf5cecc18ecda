import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from c2jax.backends.cpu.choose import choose_kernels
from c2jax.backends.cpu.kernels.filter_gradients import filter_gradient
from c2jax.kernels.window import Window
from tests.backends.cpu.kernels.compare import (
    assert_like_plain,
    builds,
    function_of,
    needs_kernels,
    noise,
    spoiled,
    with_gradients,
)
from tests.backends.cpu.kernels.test_convolution import convolutions, layer, three_by_three
from tests.nets import op
from tests.passes.graphs import graph_of, variables

pytestmark = needs_kernels


def check(conv, blobs, launches):
    assert_like_plain([conv], blobs, launches=launches if blobs["x"].size else "", varied=" ".join(blobs))


@settings(max_examples=6)
@given(convolutions(st.integers(1, 3), st.integers(2, 15), st.integers(1, 40)))
def test_direct(case):
    check(*case, "filter_gradient")


@settings(max_examples=4)
@given(convolutions(st.integers(2, 40), st.just(1), st.integers(1, 2)))
def test_depthwise(case):
    check(*case, "depthwise_filter_gradient")


small_groups = st.sampled_from([4, 8, 2]).flatmap(
    lambda n: convolutions(st.sampled_from([8, 24, 3]), st.just(n), st.just(n))
)


@settings(max_examples=5)
@given(small_groups)
def test_small_groups(case):
    check(*case, "layers")


@pytest.mark.slow
@settings(max_examples=60)
@given(convolutions(st.integers(1, 9), st.integers(1, 40), st.integers(1, 40)) | small_groups)
def test_any_convolution(case):
    check(*case, "layers")


@pytest.mark.parametrize(
    ("x", "w", "arguments", "launches"),
    [
        ((3, 41, 37, 3), (9, 7, 7, 3), {"stride": 2, "pad": 3, "activation": "Relu"}, "bias_gradient"),
        ((2, 21, 17, 2), (9, 7, 7, 2), {"stride": 2, "pad": 3}, "overlap_add"),  # in vectors of any width
        ((2, 23, 23, 6), (8, 6, 5, 3), {"stride": 5, "group": 2}, "overlap_add"),
        ((2, 30, 9, 300), (270, 1, 1, 300), {"stride": 2, "legacy_pad": 2}, "filter_gradient"),
        ((3, 12, 12, 20), (70, 5, 5, 20), {}, "overlap_add"),
        ((1, 20, 20, 10), (5, 3, 3, 10), {"dilation": 24, "pad": 24}, "filter_gradient"),
    ],
    ids=["stem", "narrow stem", "many phases", "wide", "no padding", "far taps"],
)
def test_kinds_of_layer(x, w, arguments, launches):
    blobs = {"x": noise(0, *x), "w": noise(1, *w), "b": noise(2, w[0])}
    check(op("Conv", "x w b", "y", kernels=w[1:3], order="NHWC", **arguments), blobs, launches)


@settings(max_examples=4)
@given(
    st.tuples(st.integers(2, 9), st.integers(12, 30), st.integers(12, 30), st.integers(16, 70), st.integers(16, 50)),
    st.lists(st.integers(0, 3), min_size=4, max_size=4),
)
def test_winograd(sizes, pads):
    check(three_by_three(pads), layer(*sizes), "winograd_filter_gradient")


@pytest.mark.parametrize("bad", ["x", "scale"])
def test_winograd_keeps_what_is_not_finite_to_its_own_taps(bad):
    blobs = layer(2, 9, 10, 16, 16) | {"scale": noise(3, 2, 9, 10, 16)}
    blobs[bad] = spoiled(blobs[bad], 4)
    ops = [three_by_three(), op("Mul", "y scale", "z")]
    assert_like_plain(ops, blobs, outputs="z", varied="x w b", launches="winograd_filter_gradient")


@pytest.mark.parametrize("build", builds(), ids=str)
def test_a_huge_value_that_meets_no_gradient_spoils_nothing(build):
    gradient = jax.jit(lambda x, dy: filter_gradient(build, x, dy, Window((3, 3), (1, 1), (1, 1), ((1, 1),) * 2), 1))
    x, dy = noise(0, 2, 12, 12, 16), noise(1, 2, 12, 12, 16)
    dy[0, 4:7, 4:7] = 0
    expected = np.asarray(gradient(x, dy))
    x[0, 5, 5] = 1e8
    np.testing.assert_allclose(gradient(x, dy), expected, rtol=0, atol=1e-3)


def test_a_long_filter_takes_little_memory():
    graph = graph_of([op("ConvTranspose", "x w", "y", kernels=[1025])], "y")
    blobs = variables({"x": noise(0, 1, 1, 16000), "w": noise(1, 1, 1, 1025)})
    compiled = jax.jit(function_of(choose_kernels(graph, builds()[0]))).lower(blobs).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 2**20


def test_a_reach_beyond_the_kernels_takes_the_plain_gradient():
    graph = graph_of([op("Conv", "x w", "y", kernels=[3], dilations=[600_000], group=8, order="NHWC")], "y")
    blobs = variables({"x": jax.ShapeDtypeStruct((1, 1_200_004, 8), np.float32), "w": noise(1, 8, 3, 1)})
    lowered = jax.jit(with_gradients(function_of(choose_kernels(graph, builds()[0])), ["x"])).lower(blobs)
    assert lowered.as_text().count('kernel = "layers"') == 1


@pytest.mark.parametrize("filters", [4, 8, 16])
def test_groups_whose_filters_together_fill_one_vector(filters):
    blobs = {"x": noise(0, 1, 5, 5, 300), "w": noise(1, filters, 1, 1, 150)}
    conv = op("Conv", "x w", "y", kernel=1, group=2, order="NHWC")
    assert_like_plain([conv], blobs, launches="filter_gradient", varied="w")
