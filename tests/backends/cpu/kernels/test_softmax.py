import jax
import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from c2jax.backends.cpu.library import floats
from tests.backends.cpu.kernels.compare import assert_like_plain, builds, needs_kernels, noise, spoiled
from tests.nets import op

pytestmark = needs_kernels


@settings(max_examples=4)
@given(st.integers(1, 9), st.integers(32, 3000), st.sampled_from([1, -1]), st.booleans())
@example(9, 37, -1, True)
def test_softmax(rows, classes, axis, spoil):
    x = 5 * noise(0, rows, 2, classes) - 300
    assert_like_plain([op("Softmax", "x", "y", axis=axis)], {"x": spoiled(x, 0) if spoil else x}, launches="softmax")


def test_the_least_probabilities_are_kept():
    x = np.float32([[*np.linspace(0, -110, 99), -np.inf]])
    expected = np.exp(np.float64(x)) / np.exp(np.float64(x)).sum()
    for build in builds():
        (y,) = jax.jit(lambda x, build=build: build.launch("softmax", [floats(*x.shape)], x=x))(x)
        np.testing.assert_allclose(np.asarray(y, np.float64), expected, rtol=1e-6, atol=2.0**-149)
