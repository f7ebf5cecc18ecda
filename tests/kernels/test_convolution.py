import jax
import numpy as np
import pytest

from c2jax import Model, Workspace
from c2jax.backends import xla
from c2jax.kernels import convolution
from c2jax.kernels.window import Window
from tests.autodiff.test_pairing import compiled
from tests.nets import net, normal, op

pytestmark = pytest.mark.usefixtures("compiled")


@pytest.mark.parametrize("arguments", [{"pad": 1}, {"stride": 2}, {"dilation": 2}])
def test_a_tuned_model_convolves_as_a_plain_one_does(arguments):
    conv, params, x = net(op("Conv", "x w", "y", **arguments)), {"w": normal(16, 16, 3, 3) / 12}, normal(1, 16, 14, 14)
    tuned, plain = Model(conv, params), Model(conv, params, tune=False)
    np.testing.assert_allclose(tuned(x), plain(x), atol=5e-5)
    slopes = [jax.jit(jax.grad(lambda x, f=f: f(x).sum()))(x) for f in (tuned, plain)]
    np.testing.assert_allclose(*slopes, atol=5e-5)


def test_cpu_options_are_for_cpus_only():
    assert not any("cpu" in option for option in xla.compiler_options("gpu"))
    assert (xla.ONEDNN.items() <= xla.compiler_options("cpu").items()) == xla.has_onednn()


@pytest.mark.parametrize("spread", [False, True])
@pytest.mark.parametrize(("kernel", "size"), [((2, 3), (6, 3)), ((2, 5), (4, 2)), ((4, 2), (3, 4))])
def test_a_spread_axis_without_padding_compiles(kernel, size, spread):
    """These ended the process, as a transposed convolution or as the gradient of a strided one."""
    x, w, (rows, columns) = normal(1, *size, 3), normal(*kernel, 3, 2), kernel
    pads = ((0, 0), (columns - 1,) * 2) if spread else ((rows - 1,) * 2, (2, 2))
    window = Window(kernel, (1, 1) if spread else (2, 2), (1, 1), pads)

    def direct(x, w):
        return convolution.direct(x, w, window, lhs_dilation=(2, 2) if spread else None)

    def by_taps(x, w):
        x = jax.lax.pad(x, np.float32(0), [(0, 0, 0), *[(0, 0, int(spread))] * 2, (0, 0, 0)])
        taps = zip(convolution.patches(x, window), w.reshape(-1, 3, 2), strict=True)
        return sum((patch[..., None] * weights).sum(-2) for patch, weights in taps)

    def with_gradients(f, x, w):
        y, pull = jax.vjp(f, x, w)
        return y, *pull(y)

    for got, want in zip(*(jax.jit(with_gradients, static_argnums=0)(f, x, w) for f in (direct, by_taps)), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)


@pytest.mark.usefixtures("plain_functions")
@pytest.mark.cpu
def test_conv_fusion_compiles_to_onednn():
    if not xla.has_onednn():
        pytest.skip("this jaxlib has no oneDNN")
    ws = Workspace({"x": normal(1, 8, 9, 9), "w": normal(8, 8, 3, 3), "b": normal(8), "s": normal(1, 8, 7, 7)})
    assert "__onednn$" in compiled([op("ConvFusion", "x w b s", "s", kernel=3, fusion_type=3)], ws, ["s"]).as_text()
