import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from c2jax.proto.caffe2_legacy_pb2 import CAFFE_LEGACY_POOLING, SAME
from tests.backends.cpu.kernels.compare import assert_like_plain, needs_kernels, noise, spoiled
from tests.nets import op

pytestmark = needs_kernels


@settings(max_examples=20)
@given(st.data(), st.sampled_from([2, 2, 1, 3]), st.sampled_from(["Max", "Average"]), st.booleans())
def test_pooling(data, rank, kind, non_finite):
    def each(low, high):
        return data.draw(st.lists(st.integers(low, high), min_size=rank, max_size=rank))

    kernels, batch = each(1, 4), data.draw(st.sampled_from([1, 2, 0]))
    pads = [data.draw(st.integers(0, k - 1)) for k in 2 * kernels]
    window = {"kernels": kernels, "strides": each(1, 3), "pads": pads}
    window |= {"count_include_pad": data.draw(st.booleans())} if kind == "Average" else {}
    window = data.draw(st.sampled_from([window, window, window, {"global_pooling": 1}]))
    x = noise(0, batch, *each(4, 7 if rank == 3 else 19), data.draw(st.integers(4, 40)))
    ops = [op(f"{kind}Pool", "x", "y", order="NHWC", **window)]
    assert_like_plain(ops, {"x": spoiled(x, 1) if non_finite else x}, launches="layers" if batch else "")


@settings(max_examples=6)
@given(st.data(), st.sampled_from([2, 1, 3]), st.booleans())
@pytest.mark.parametrize(("op_type", "flag"), [("MaxPool", "caffe2_gradient"), ("AveragePool", "count_include_pad")])
def test_gradients(op_type, flag, data, rank, non_finite):
    def each(low, high):
        return data.draw(st.lists(st.integers(low, high), min_size=rank, max_size=rank))

    kernels = each(1, 4 if rank < 3 else 2)
    pads = [data.draw(st.integers(0, k - 1)) for k in 2 * kernels]
    window = data.draw(st.sampled_from([{"pads": pads}, {"legacy_pad": SAME}, {"legacy_pad": CAFFE_LEGACY_POOLING}]))
    window = {"kernels": kernels, "strides": each(1, 4), flag: data.draw(st.booleans()), **window}
    x = noise(0, 2, *each(4, 9), data.draw(st.sampled_from([75, 8, 19]))).round()  # with many ties
    blobs = {"x": spoiled(x, 1) if non_finite else x}
    launches = "max_pool_gradient" if op_type == "MaxPool" else "sum_pool_gradient"
    assert_like_plain([op(op_type, "x", "y", order="NHWC", **window)], blobs, launches=launches, varied="x")


@pytest.mark.parametrize("window", [{"global_pooling": 1}, {"kernel": 3, "pad": 1}])
@pytest.mark.parametrize("lowest", [-np.inf, np.finfo(np.float32).min])
def test_padding_takes_no_share_of_a_maximum(window, lowest):
    blobs = {"x": np.full((1, 4, 3, 5), lowest, np.float32)}
    ops = [op("MaxPool", "x", "y", order="NHWC", **window)]
    assert_like_plain(ops, blobs, launches="share_among_maxima", varied="x")


def test_the_mean_of_a_large_image_does_not_drift():
    ops = [op("AveragePool", "x", "y", order="NHWC", global_pooling=1)]
    assert_like_plain(ops, {"x": np.full((1, 500, 500, 4), 0.1, np.float32)}, launches="layers", tolerance=2e-5)
