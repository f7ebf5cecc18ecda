import jax
import numpy as np
import pytest

import c2jax
from tests.nets import net, normal, op

LAYERS = net(
    op("Conv", "x w b", "a", kernel=3),
    op("Conv", "a depthwise", "c", kernel=3, group=8),
    op("Conv", "c pointwise", "d", kernel=1),
    op("FC", "d fc b", "y"),
    outputs="y",
)
PARAMS = {"w": normal(8, 3, 3, 3), "b": normal(8), "depthwise": normal(8, 1, 3, 3)}
PARAMS |= {"pointwise": normal(4, 8, 1, 1), "fc": normal(8, 16)}


def test_bfloat16_is_close_to_float32_and_leaves_float32_blobs():
    x = normal(2, 3, 6, 6)
    exact = c2jax.Model(LAYERS, PARAMS)(x)
    rounded = c2jax.run(LAYERS, PARAMS | {"x": x}, precision="bfloat16")["y"]
    for y in rounded, c2jax.Model(LAYERS, PARAMS, precision="bfloat16")(x):
        assert y.dtype == np.float32
        assert np.abs(y - exact).max() / np.abs(exact).max() < 2e-2


@pytest.mark.usefixtures("plain_functions")
@pytest.mark.parametrize(("precision", "dtype"), [("float32", "f32"), ("bfloat16", "bf16")])
@pytest.mark.cpu
def test_products_are_asked_for_in_the_chosen_precision(precision, dtype):
    """The answer cannot show it: on a processor without bfloat16 instructions, XLA may skip the rounding."""
    model = c2jax.Model(LAYERS, PARAMS, precision=precision)
    for f in model, lambda x: c2jax.run(LAYERS, PARAMS | {"x": x}, precision=precision)["y"]:
        lines = jax.jit(f).lower(normal(2, 3, 6, 6)).as_text().splitlines()
        products = [line for line in lines if "stablehlo.convolution" in line or "stablehlo.dot_general" in line]
        assert len(products) == 3
        assert all(line.endswith(f"x{dtype}>") for line in products)


def test_an_unknown_precision_lists_the_known():
    with pytest.raises(c2jax.Error, match="one of 'float32', 'tf32', 'bfloat16', not 'half'"):
        c2jax.Model(LAYERS, PARAMS, precision="half")
