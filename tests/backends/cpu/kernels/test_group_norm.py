import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from c2jax.backends.cpu.kernels.group_norm import LEAST_PIXELS
from tests.backends.cpu.kernels.compare import assert_like_plain, needs_kernels, noise, spoiled
from tests.nets import op

pytestmark = needs_kernels


@settings(max_examples=4)
@given(
    st.sampled_from(["NCHW", "NHWC"]),
    st.integers(1, 3),
    st.integers(LEAST_PIXELS, 300),
    st.integers(1, 7),
    st.integers(1, 5),
    st.booleans(),
)
@example("NHWC", 9, 261, 7, 3, True)
@example("NCHW", 2, 45, 5, 2, True)
def test_group_norm(order, batch, pixels, groups, width, spoil):
    x = noise(0, batch, pixels, groups * width) + 4
    x = spoiled(x, 0) if spoil else x
    blobs = {"x": np.moveaxis(x, 2, 1) if order == "NCHW" else x}
    blobs |= {"scale": noise(1, groups * width), "bias": noise(2, groups * width)}
    op_type, arguments = ("GroupNorm", {"group": groups}) if width > 1 else ("InstanceNorm", {})
    ops = [op(op_type, "x scale bias", "y center inverse", order=order, **arguments)]
    assert_like_plain(ops, blobs, launches="group_norm group_norm_gradient", varied="x scale bias")
