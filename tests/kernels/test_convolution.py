import jax
import numpy as np
import pytest

from c2jax import Model
from c2jax.kernels import convolution, winograd
from c2jax.kernels.window import Window
from c2jax.runtime import xla
from tests.nets import net, normal, op


@pytest.mark.parametrize(("size", "pads"), [((12, 12), ((1, 1), (1, 1))), ((13, 18), ((0, 2), (1, 0)))])
def test_winograd_matches_the_direct_form(size, pads):
    x, w, window = normal(2, *size, 5), normal(3, 3, 5, 4), Window((3, 3), (1, 1), (1, 1), pads)
    got = jax.jit(lambda x: winograd.winograd(x, winograd.transform_filter(w), window))(x)
    want = convolution.direct(x, w, window)
    np.testing.assert_allclose(got, want, atol=1e-5 * np.abs(want).max())


@pytest.mark.parametrize("arguments", [{"pad": 1}, {"stride": 2}, {"dilation": 2}])
def test_a_tuned_model_chooses_winograd_only_where_it_applies(arguments):
    conv, params, x = net(op("Conv", "x w", "y", **arguments)), {"w": normal(16, 16, 3, 3) / 12}, normal(1, 16, 14, 14)
    tuned, plain = Model(conv, params), Model(conv, params, tune=False)
    np.testing.assert_allclose(tuned(x), plain(x), atol=5e-5)
    if jax.default_backend() == "cpu":
        assert ("optimization_barrier" in str(jax.make_jaxpr(tuned)(x))) == ("pad" in arguments)
    slopes = [jax.jit(jax.grad(lambda x, f=f: f(x).sum()))(x) for f in (tuned, plain)]
    np.testing.assert_allclose(*slopes, atol=5e-5)


def test_cpu_options_are_for_cpus_only():
    assert xla.compiler_options("gpu") is None
    assert (xla.ONEDNN.items() <= xla.compiler_options("cpu").items()) == xla.has_onednn()
