from hypothesis import given, settings
from hypothesis import strategies as st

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
    x = noise(0, batch, *each(4, 7 if rank == 3 else 19), data.draw(st.integers(1, 40)))
    ops = [op(f"{kind}Pool", "x", "y", order="NHWC", **window)]
    assert_like_plain(ops, {"x": spoiled(x, 1) if non_finite else x}, launches="layers" if batch else "")
