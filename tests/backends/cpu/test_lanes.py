import numpy as np
import pytest

from c2jax import Model, OperatorError, run
from c2jax.backends.cpu import lanes
from tests.nets import net, normal, op

PARAMS = {"w": normal(4, 2, 3, 3), "b": normal(4), "each": normal(5, 1, 1, 1)}
CONV = op("Conv", "x w b", "conv", kernel=3)


@pytest.fixture
def widths(monkeypatch):
    seen, real = [], lanes.Lanes.__call__
    monkeypatch.setattr(lanes, "_LEAST_BYTES", 1)
    monkeypatch.setattr(lanes, "cores", lambda: 2)
    monkeypatch.setattr(lanes.Lanes, "__call__", lambda self, *rest: seen.append(self.width) or real(self, *rest))
    return seen


@pytest.mark.parametrize(
    ("last", "expected"),
    [
        (op("Relu", "conv", "y"), [3, 3]),
        (op("Mul", "conv each", "y"), []),
        (op("Softmax", "conv", "y", axis=0), []),
    ],
)
def test_only_a_net_that_keeps_images_apart_runs_in_lanes(widths, last, expected):
    layers, x = net(CONV, last, outputs="y"), normal(5, 2, 5, 5)
    model, whole = Model(layers, PARAMS), run(layers, PARAMS | {"x": x})["y"]
    for _ in range(2):
        np.testing.assert_allclose(model(x), whole, rtol=1e-5, atol=1e-6)
    assert widths == expected


def test_an_error_shows_the_whole_batch(widths):
    with pytest.raises(OperatorError, match=r"float32\[5,3,5,5\]"):
        Model(net(CONV), PARAMS)(normal(5, 3, 5, 5))
