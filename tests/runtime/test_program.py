"""A failed run speaks of the net as its user wrote it, whatever the passes and the cache made of that."""

import numpy as np
import pytest

import c2jax
from c2jax import OperatorError
from c2jax.values import Int8Tensor
from tests.nets import net, normal, op

LAYER = [op("Conv", "x w", "c", kernel=1), op("Relu", "c", "c")]
IMAGES = {"x": normal(1, 3, 4, 5), "w": normal(2, 3, 1, 1)}


def quantized(scale):
    return Int8Tensor(np.arange(4, dtype=np.uint8), scale, 0)


def test_a_wrong_shape_is_shown_as_it_was_fed_also_where_float64_is_rounded():
    function = c2jax.as_function(net(*LAYER, outputs="c"))
    with pytest.raises(OperatorError, match=r"Conv\('x' float64\[1,7,4,5\].*has 7 channels"):
        function(IMAGES | {"x": np.ones((1, 7, 4, 5))})


def test_a_failed_check_shows_no_transposed_shape():
    pooling = op("RoIAlign", "c rois", "y", pooled_h=1, pooled_w=1, sampling_ratio=1)
    with pytest.raises(OperatorError, match=r"RoIAlign\('c', 'rois' float32\[1,5\]\).*index 7"):
        c2jax.run(net(*LAYER, pooling), IMAGES | {"rois": np.float32([[7, 0, 0, 1, 1]])}, keep=["y"])


@pytest.mark.parametrize("constant", [True, False])
def test_legacy_broadcasting_stays_as_narrow_on_nhwc_images(constant):
    layers, weights = net(*LAYER, op("Add", "c k", "y", broadcast=1), outputs="y"), {"w": IMAGES["w"]}

    def call(k):
        fed = {"x": IMAGES["x"]} | ({} if constant else {"k": k})
        return c2jax.Model(layers, weights | {"k": k})(fed)["y"]

    assert call(normal(1, 2, 1, 1)).shape == (1, 2, 4, 5)
    with pytest.raises(OperatorError, match=r"shape \(2, 1, 4, 1\) does not match \(1, 2, 4, 5\)"):
        call(normal(2, 1, 4, 1))


def test_nets_with_other_scales_share_no_executable():
    def choice(name):
        made = op("If", "flag a b", "y")
        made.arg.add(name="then_net", n=net(op("Copy", "a", "y")))
        made.arg.add(name="else_net", n=net(op("Copy", "b", "y")))
        return net(made, name=name)

    blobs = {"flag": np.array(False), "a": quantized(0.5)}
    for name, scale in ("first", 0.5), ("second", 0.25):
        assert c2jax.run(choice(name), blobs | {"b": quantized(scale)})["y"].scale == scale
