import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from c2jax.backends.cpu.choose import choose_kernels
from tests.backends.cpu.kernels.compare import assert_like_plain, builds, needs_kernels, noise, spoiled
from tests.nets import op
from tests.passes.graphs import graph_of, values, variables

pytestmark = needs_kernels

BOTH = "roi_align roi_align_gradient"


def boxes(count, images, rotated):
    """Some lie partly or wholly outside a small image. Without `images`, they have no batch index."""
    rng = np.random.default_rng(count)
    corner, extent = rng.uniform(-8, 20, (count, 2)), rng.uniform(0, 25, (count, 2))
    box = [corner, extent, rng.uniform(-200, 200, count)] if rotated else [corner, corner + extent]
    return np.column_stack([rng.integers(images, size=count), *box] if images else box).astype(np.float32)


@pytest.mark.parametrize(("rotated", "ratio"), [(False, 2), pytest.param(True, 0, marks=pytest.mark.slow)])
def test_roi_align(rotated, ratio):
    blobs = {"x": spoiled(noise(0, 2, 75, 9, 11), 0), "rois": boxes(7, 2, rotated)}
    node = op("RoIAlign" + "Rotated" * rotated, "x rois", "y", spatial_scale=0.6, pooled_h=3, sampling_ratio=ratio)
    assert_like_plain([node], blobs, launches=BOTH, varied="x")


@pytest.mark.slow
@pytest.mark.parametrize("rotated", [False, True])
@pytest.mark.parametrize("ratio", [0, 1, 2])
@settings(max_examples=4)
@given(data=st.data())
def test_roi_align_of_any_shape(rotated, ratio, data):
    images, count, height, width, down, across = (data.draw(st.integers(1, most)) for most in (3, 9, 14, 14, 4, 4))
    channels, order = data.draw(st.sampled_from([139, 1, 3, 16])), data.draw(st.sampled_from(["NHWC", "NCHW"]))
    x = noise(0, images, height + 1, width, channels)
    x = spoiled(x, 0) if data.draw(st.booleans()) else x
    blobs = {"x": np.moveaxis(x, 3, 1) if order == "NCHW" else x, "rois": boxes(count + 4, images - 1, rotated)}
    arguments = {"pooled_h": down, "pooled_w": across + 1, "aligned": data.draw(st.booleans()), "order": order}
    node = op("RoIAlign" + "Rotated" * rotated, "x rois", "y", spatial_scale=0.6, sampling_ratio=ratio, **arguments)
    assert_like_plain([node], blobs, launches=BOTH, varied="x rois")


@pytest.mark.slow
@pytest.mark.parametrize("ratio", [0, 1])
def test_boxes_that_are_huge_or_not_finite(ratio):
    rois = np.float32([[-900, -700, 800, 900], [np.nan, 0, 3, 3], [0, 0, 3, np.nan], [0, -np.inf, 3, np.inf]])
    node = op("RoIAlign", "x rois", "y", pooled_h=2, sampling_ratio=ratio)
    assert_like_plain([node], {"x": noise(0, 1, 2, 5, 4), "rois": rois}, launches=BOTH, varied="x", tolerance=1e-3)


@pytest.mark.parametrize("image", [-1, 2])
def test_a_bad_batch_index_is_an_error(image):
    blobs = {"x": noise(0, 2, 3, 5, 4), "rois": np.float32([[image, 0, 0, 3, 3]])}
    assert_like_plain([op("RoIAlign", "x rois", "y", sampling_ratio=1)], blobs, launches=BOTH, varied="x")


def test_no_boxes():
    blobs = {"x": noise(0, 2, 3, 5, 4), "rois": np.zeros((0, 5), np.float32)}
    assert_like_plain([op("RoIAlign", "x rois", "y")], blobs, launches="", varied="x")


@pytest.mark.parametrize("rotated", [False, True])
def test_no_box_takes_long_or_reads_outside_the_image(rotated):
    numbers = [2.5, -1e9, 1e9, 3e38, np.inf, np.nan]
    rois = np.float32([[*box, 30][: 4 + rotated] for box in itertools.product(numbers, repeat=4)])
    graph = graph_of([op("RoIAlign" + "Rotated" * rotated, "x rois", "y", pooled_h=2, pooled_w=2)])
    for build in builds():
        (y,) = values(choose_kernels(graph, build), variables({"x": np.ones((1, 3, 5, 4), np.float32), "rois": rois}))
        assert ((y >= 0) & (y <= 1.001)).all()
