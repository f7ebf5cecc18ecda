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


@pytest.mark.parametrize("spread", [False, True])
@pytest.mark.parametrize(("kernel", "size"), [((2, 3), (6, 3)), ((2, 5), (4, 2)), ((4, 2), (3, 4))])
def test_a_spread_axis_without_padding_compiles(kernel, size, spread):
    """These ended the process, as a transposed convolution or as the gradient of a strided one."""
    x, w, (rows, columns) = normal(1, *size, 3), normal(*kernel, 3, 2), kernel
    pads = ((0, 0), (columns - 1,) * 2) if spread else ((rows - 1,) * 2, (2, 2))
    window = Window(kernel, (1, 1) if spread else (2, 2), (1, 1), pads)

    def direct(x, w):
        return convolution.direct(x, w, window, spread=(2, 2) if spread else None)

    def by_taps(x, w):
        x = jax.lax.pad(x, np.float32(0), [(0, 0, 0), *[(0, 0, int(spread))] * 2, (0, 0, 0)])
        taps = zip(convolution.patches(x, window), w.reshape(-1, 3, 2), strict=True)
        return sum((patch[..., None] * weights).sum(-2) for patch, weights in taps)

    def with_gradients(f, x, w):
        y, pull = jax.vjp(f, x, w)
        return y, *pull(y)

    for got, want in zip(*(jax.jit(with_gradients, static_argnums=0)(f, x, w) for f in (direct, by_taps)), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)
