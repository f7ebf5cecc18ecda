from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.backends.cpu.kernels.compare import assert_like_plain, needs_kernels, noise, spoiled
from tests.nets import op

pytestmark = needs_kernels


@settings(max_examples=5)
@given(
    st.sampled_from(["NCHW", "NHWC"]),
    st.lists(st.integers(1, 20), min_size=2, max_size=4),
    st.integers(1, 6),
    st.booleans(),
)
@example("NHWC", [2, 5, 7, 19], 4, True)
@example("NCHW", [2, 3, 7, 11], 6, True)
def test_lrn(order, shape, size, spoil):
    x, ops = noise(0, *shape), [op("LRN", "x", "y s", size=size, alpha=0.7, beta=0.75, bias=2.0, order=order)]
    assert_like_plain(ops, {"x": spoiled(x, 0) if spoil else x}, launches="lrn lrn_gradient", varied="x")
