import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from c2jax.backends.cpu.choose import choose_kernels
from tests.backends.cpu.kernels.compare import assert_like_plain, builds, needs_kernels, noise, spoiled
from tests.nets import op
from tests.passes.graphs import graph_of, values, variables

pytestmark = needs_kernels

OUTPUTS = "y mean var center inverse"


def spatial_bn(order="NHWC", **arguments):
    return op("SpatialBN", "x scale bias mean var", OUTPUTS, order=order, is_test=0, **arguments)


def blobs_for(x, order="NHWC"):
    """`x` is NHWC."""
    weights = {name: noise(seed, x.shape[-1]) for seed, name in enumerate(["scale", "bias", "mean", "var"], 1)}
    return {"x": np.moveaxis(x, -1, 1) if order == "NCHW" else x, **weights}


@settings(max_examples=6)
@given(
    st.sampled_from(["NCHW", "NHWC"]),
    st.integers(4, 6),
    st.lists(st.integers(1, 13), max_size=3),
    st.integers(1, 40),
    st.booleans(),
)
@example("NHWC", 261, [], 531, False)
@example("NCHW", 3, [4133], 3, False)
def test_batch_norm(order, batch, size, channels, spoil):
    x = noise(0, batch, *size, channels)
    blobs = blobs_for(spoiled(x, 0) if spoil else x, order)
    ops = [spatial_bn(order, momentum=0.7)]
    assert_like_plain(ops, blobs, launches="batch_norm batch_norm_gradient", outputs=OUTPUTS, varied="x scale bias")


@pytest.mark.parametrize("batch", [0, 1])
def test_too_few_samples_for_a_variance(batch):
    blobs = blobs_for(noise(0, batch, 5))
    assert_like_plain([spatial_bn()], blobs, launches="batch_norm" * batch, outputs=OUTPUTS, varied="scale bias")


@pytest.mark.parametrize("order", ["NCHW", "NHWC"])
def test_a_large_mean_costs_the_variance_no_precision(order):
    x = noise(0, 3, 3000, 4) * np.float32([1, 1, 1, 1e15]) + np.float32([0, 2.5, 1e5, 1e20])
    graph = graph_of([spatial_bn(order)], "center inverse")
    for build in builds():
        center, inverse = values(choose_kernels(graph, build), variables(blobs_for(x, order)))
        np.testing.assert_allclose(center, x.mean((0, 1), np.float64), rtol=2e-7, atol=1e-7)
        np.testing.assert_allclose(inverse, (x.var((0, 1), np.float64) + 1e-5) ** -0.5, rtol=2e-6)
