import numpy as np
import pytest

from c2jax import Model, run
from c2jax.passes import chunks
from tests.nets import net, normal, op

PARAMS = {"w": normal(4, 2, 3, 3), "b": normal(4), "each": normal(6, 1, 1, 1), "list": normal(6)}


@pytest.mark.parametrize(
    ("last", "looped"),
    [
        (op("Relu", "conv", "y"), "Relu"),
        (op("Mul", "conv each", "y"), "Conv"),
        (op("Add", "conv list", "y", broadcast=1, axis=0), "Conv"),
        (op("Softmax", "conv", "y", axis=0), "Conv"),
    ],
)
def test_only_operators_that_keep_images_apart_see_a_few_at_a_time(monkeypatch, last, looped):
    loops, real = [], chunks.CHUNKS.call
    monkeypatch.setattr(chunks, "_LARGE", 1)
    monkeypatch.setattr(chunks, "_CACHE", 2 * 2 * 5 * 5 * 4)
    monkeypatch.setattr(chunks.CHUNKS, "call", lambda node, *inputs, count: loops.append(node) or real(node, *inputs))
    layers, x = net(op("Conv", "x w b", "conv", kernel=3), last, outputs="y"), normal(6, 2, 5, 5)
    got = Model(layers, PARAMS)(x)
    assert [(node.subgraphs["body"].nodes[-1].site.type, node.arguments["chunk"]) for node in loops] == [(looped, 2)]
    np.testing.assert_allclose(got, run(layers, PARAMS | {"x": x})["y"], rtol=1e-5, atol=1e-6)
