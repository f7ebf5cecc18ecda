"""The gradients of Conv."""

from hypothesis import given
from hypothesis import strategies as st

from tests.backends.cpu.kernels.compare import assert_like_plain, needs_kernels
from tests.backends.cpu.kernels.test_convolution import convolutions

pytestmark = needs_kernels


def check(conv, blobs, launches):
    assert_like_plain([conv], blobs, launches=launches if blobs["x"].size else "", varied=" ".join(blobs))


@given(convolutions(st.integers(1, 3), st.integers(2, 20), st.integers(1, 40)))
def test_direct(case):
    check(*case, "")


@given(convolutions(st.integers(2, 40), st.just(1), st.integers(1, 2)))
def test_depthwise(case):
    check(*case, "depthwise_filter_gradient")
