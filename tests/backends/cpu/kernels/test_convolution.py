import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.backends.cpu.kernels.compare import assert_like_plain, needs_kernels, noise, spoiled
from tests.nets import op

pytestmark = needs_kernels


@st.composite
def convolutions(draw, groups, inputs, outputs):
    """An operator and its inputs."""
    rank, order = draw(st.sampled_from([2, 2, 1, 3])), draw(st.sampled_from(["NHWC", "NCHW"]))

    def each(low, high, count=rank):
        return draw(st.lists(st.integers(low, high), min_size=count, max_size=count))

    kernels, dilations = each(1, 3 if rank == 3 else 5), each(1, 2) if draw(st.booleans()) else [1] * rank
    size = [
        (k - 1) * d + extra for k, d, extra in zip(kernels, dilations, each(1, 4 if rank == 3 else 17), strict=True)
    ]
    groups, inputs, outputs = draw(groups), draw(inputs), draw(outputs)
    x, w = (
        noise(0, draw(st.sampled_from([1, 2, 3, 0])), *size, groups * inputs),
        noise(1, groups * outputs, *kernels, inputs),
    )
    x = spoiled(x, 2) if draw(st.booleans()) else x
    blobs = {name: np.moveaxis(v, -1, 1).copy() if order == "NCHW" else v for name, v in {"x": x, "w": w}.items()}
    blobs |= {"b": noise(3, groups * outputs)} if draw(st.booleans()) else {}
    window = {"kernels": kernels, "strides": each(1, 3), "dilations": dilations, "pads": each(0, 3, 2 * rank)}
    return op("Conv", " ".join(blobs), "y", group=groups, order=order, **window), blobs


def check(conv, blobs):
    assert_like_plain([conv], blobs, launches="layers" if blobs["x"].size else "")


@settings(max_examples=20)
@given(convolutions(st.integers(1, 3), st.integers(1, 20), st.integers(1, 40)))
def test_direct(case):
    check(*case)


@settings(max_examples=15)
@given(convolutions(st.integers(2, 40), st.just(1), st.just(1)))
def test_depthwise(case):
    check(*case)


@given(convolutions(st.integers(2, 12), st.integers(1, 4), st.sampled_from([2, 4])))
def test_narrow_groups(case):
    check(*case)


@pytest.mark.parametrize(
    ("kernel", "stride", "groups", "outputs"), [(1, 1, 1, 150), (3, 2, 1, 104), (3, 1, 6, 6), (2, 2, 6, 6)]
)
def test_long_rows_and_many_outputs(kernel, stride, groups, outputs):
    """Tiles then span two panels, and those along a row share their addresses."""
    blobs = {"x": noise(0, 2, 5, 101, 6), "w": noise(1, outputs, kernel, kernel, 6 // groups), "b": noise(2, outputs)}
    check(op("Conv", "x w b", "y", kernel=kernel, stride=stride, pad=kernel // 2, group=groups, order="NHWC"), blobs)


def three_by_three(pads=(1, 1, 1, 1)):
    return op("Conv", "x w b", "y", kernel=3, pads=pads, order="NHWC")


def layer(batch, height, width, inputs, outputs):
    return {"x": noise(0, batch, height, width, inputs), "w": noise(1, outputs, 3, 3, inputs), "b": noise(2, outputs)}


@given(
    st.tuples(st.integers(1, 3), st.integers(9, 30), st.integers(9, 30), st.integers(16, 70), st.integers(16, 50)),
    st.lists(st.integers(0, 3), min_size=4, max_size=4),
    st.sampled_from(["", "x", "w"]),
)
def test_winograd(sizes, pads, bad):
    blobs = layer(*sizes)
    check(three_by_three(pads), blobs | ({bad: spoiled(blobs[bad], 4)} if bad else {}))


@pytest.mark.parametrize("value", [1e5, 1e12, 1e30])
def test_a_huge_value_reaches_only_its_own_windows(value):
    blobs = layer(2, 13, 14, 32, 16)
    blobs["x"][0, 5, 6, 7] = blobs["x"][1, 12, 13, 0] = value
    far = [op("Clip", "y", "near", min=-50.0, max=50.0)]
    assert_like_plain([three_by_three(), *far], blobs, outputs="near y", launches="layers")


def test_a_flat_region_gives_equal_outputs():
    blobs = layer(2, 16, 16, 32, 16)
    blobs["x"][:, 1:11, 2:13] = blobs["x"][0, 0, 0]
    ties = [
        op("Slice", "y", "rows", starts=[0, 2, 0, 0], ends=[2, 10, 16, 16]),
        op("Slice", "rows", "flat", starts=[0, 0, 3, 0], ends=[2, 8, 12, 16]),
        op("ReduceMax", "flat", "top", axes=[1, 2]),
        op("EQ", "flat top", "ties"),
    ]
    assert_like_plain([three_by_three(), *ties], blobs, outputs="ties", launches="layers")
