import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from c2jax.backends.cpu.choose import choose_kernels
from c2jax.backends.cpu.packed import Packed, unpacked
from c2jax.backends.cpu.packing import pack_weights
from c2jax.passes.layout import channels_last
from tests.backends.cpu.kernels.compare import (
    assert_like_plain,
    builds,
    function_of,
    needs_kernels,
    noise,
    spoiled,
    with_gradients,
)
from tests.nets import op
from tests.passes.graphs import graph_of, variables

pytestmark = needs_kernels


@st.composite
def transposed_convolutions(draw):
    rank, order = draw(st.sampled_from([2, 2, 1, 3])), draw(st.sampled_from(["NHWC", "NCHW"]))

    def each(low, high, count=rank):
        return draw(st.lists(st.integers(low, high), min_size=count, max_size=count))

    kernels, strides = each(1, 3 if rank == 3 else 6), each(1, 2 if rank == 3 else 5)
    groups, inputs, outputs = draw(st.integers(1, 3)), draw(st.integers(1, 12)), draw(st.integers(1, 20))
    x = noise(0, draw(st.sampled_from([1, 2, 3, 0])), *each(5, 6 if rank == 3 else 12), groups * inputs)
    blobs = {"x": spoiled(x, 2) if draw(st.booleans()) else x, "w": noise(1, groups * inputs, *kernels, outputs)}
    blobs = {name: np.moveaxis(v, -1, 1).copy() if order == "NCHW" else v for name, v in blobs.items()}
    blobs |= {"b": noise(3, groups * outputs)} if draw(st.booleans()) else {}
    window = {"kernels": kernels, "strides": strides, "pads": each(0, 2, 2 * rank)}
    adjs = [draw(st.integers(0, stride)) for stride in strides]
    return op("ConvTranspose", " ".join(blobs), "y", group=groups, order=order, adjs=adjs, **window), blobs


def check(conv, blobs):
    # A cropped infinity meets zeros in the filter's gradient, as in Caffe2. XLA may skip those.
    varied = " ".join(name for name in blobs if name != "w" or np.isfinite(blobs["x"]).all())
    assert_like_plain([conv], blobs, launches="layers" if blobs["x"].size else "", varied=varied)


@settings(max_examples=6)
@given(transposed_convolutions())
def test_transposed_convolution(case):
    check(*case)


@pytest.mark.slow
@settings(max_examples=60)
@given(transposed_convolutions())
def test_many_transposed_convolutions(case):
    check(*case)


@pytest.mark.parametrize(("kernel", "stride", "group"), [(4, 2, 1), (3, 2, 2), (2, 3, 1)])
def test_a_constant_filter_is_packed_by_phases(kernel, stride, group):
    w, given = noise(1, 6, 19, kernel, kernel), variables({"x": noise(0, 2, 6, 5, 7)})
    conv = op("ConvTranspose", "x w", "y", kernel=kernel, stride=stride, pad=1, group=group)
    graph, build = graph_of([conv], constants={"w": w}), builds()[0]
    for laid_out, expected in (graph, w), (channels_last(graph, {}, "cpu"), np.moveaxis(w, 1, -1)):
        packed = choose_kernels(pack_weights(laid_out, build), build)
        (weight,) = packed.constants.values()
        assert isinstance(weight, Packed)
        np.testing.assert_array_equal(jax.jit(unpacked)(weight), expected)
        found = [jax.tree.leaves(jax.jit(with_gradients(function_of(g), ["x"]))(given)) for g in (packed, graph)]
        for got, want in zip(*found, strict=True):
            np.testing.assert_allclose(got, want, atol=1e-4)


def test_padding_and_adj_may_shift_a_clip_in_time():
    window = {"kernels": [1, 3, 3], "pads": [1, 1, 1, 0, 1, 1], "adjs": [1, 0, 0]}
    blobs = {"x": noise(0, 1, 3, 8, 8, 16), "w": noise(1, 16, 1, 3, 3, 16)}
    check(op("ConvTranspose", "x w", "y", order="NHWC", **window), blobs)
