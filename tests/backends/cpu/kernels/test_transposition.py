import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.backends.cpu.kernels.compare import assert_like_plain, needs_kernels, noise
from tests.nets import op

pytestmark = needs_kernels


@example("NCHW2NHWC", 2, [3, 31, 19])
@given(
    st.sampled_from(["NCHW2NHWC", "NHWC2NCHW"]), st.integers(0, 2), st.lists(st.integers(2, 70), min_size=3, max_size=3)
)
def test_transposition(op_type, batch, size):
    blobs = {"x": noise(0, batch, *size)}
    assert_like_plain([op(op_type, "x", "y")], blobs, launches="transpose" if batch else "", varied="x", tolerance=0)


@pytest.mark.parametrize("axes", [(2, 1, 0), (2, 3, 1, 0), (3, 2, 0, 1), (4, 3, 0, 1, 2)])
def test_a_filter(axes):
    blobs = {"w": noise(0, *(67, 45, 7, 2, 3)[: len(axes)])}
    assert_like_plain([op("Transpose", "w", "y", axes=axes)], blobs, launches="transpose", varied="w", tolerance=0)
