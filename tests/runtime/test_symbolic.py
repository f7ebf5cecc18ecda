"""Symbolic sizes under `jax.export`."""

import re

import jax
import numpy as np
import pytest
from jax import export

import c2jax
from c2jax.proto.caffe2_legacy_pb2 import CAFFE_LEGACY_POOLING, SAME
from tests.nets import net, normal, op

WEIGHTS = {
    "w": normal(4, 2, 3, 3),
    "w1": normal(4, 4, 1, 1),
    "deep": normal(4, 1, 3, 3),
    "v": 1 + normal(4) ** 2,
    "fc": normal(3, 4),
    "c": normal(3),
    "zero": np.int32([0]),
    "two": np.int32([2]),
    "rest": np.int32([-1]),
}
CONV = op("Conv", "x w v", "y", kernel=3)
NETS = {
    "convolutions": [
        op("Conv", "x w v", "a", kernel=3, stride=2),
        op("Conv", "a w1", "b", kernel=1, stride=2),
        op("Conv", "a deep", "a", kernel=3, group=4, pad=2, dilation=2, stride=2),
        op("Sum", "a b", "a"),
        op("ConvTranspose", "a w", "y", kernel=3, stride=2, pad=1, adj=1),
    ],
    "same padding": [
        op("Conv", "x w", "y", kernel=3, stride=2, legacy_pad=SAME),
        op("AveragePool", "y", "y", kernel=2, stride=2, legacy_pad=SAME),
        op("Conv", "y w1", "y", kernel=1, stride=3, legacy_pad=SAME),
    ],
    "Caffe's pooling": [
        op("MaxPool", "x", "y", kernel=3, stride=2, legacy_pad=CAFFE_LEGACY_POOLING),
        op("AveragePool", "y", "y", kernel=2, stride=2, pad=1, legacy_pad=CAFFE_LEGACY_POOLING),
        op("AveragePool", "y", "y", kernel=3, stride=2, pad=1, legacy_pad=CAFFE_LEGACY_POOLING),
    ],
    "a classifier": [
        CONV,
        op("SpatialBN", "y v v v v", "y", is_test=1),
        op("InstanceNorm", "y v v", "y"),
        op("GroupNorm", "y v v", "y", group=2),
        op("LRN", "y", "y", size=3, alpha=0.1, beta=0.5),
        op("Mul", "y v", "y", broadcast=1, axis=1),
        op("MaxPool", "y", "top", global_pooling=1),
        op("Add", "y top", "y"),
        op("AveragePool", "y", "y", global_pooling=1),
        op("FC", "y fc c", "y"),
        op("Softmax", "y", "y"),
    ],
    "resizing": [
        CONV,
        op("PadImage", "y", "a", pads=[2, 1, 0, 2], mode="reflect"),
        op("PadImage", "a", "a", pads=[1, -1, 1, 0], mode="edge"),
        op("ResizeNearest", "a", "a", height_scale=2.0, width_scale=1.5),
        op("UpsampleBilinear", "a", "a", height_scale=0.75, width_scale=2.0),
        op("SpatialNarrowAs", "a y", "a"),
        op("Concat", "a y", "y sizes"),
        op("Flatten", "y", "y"),
        op("Softmax", "y", "y"),
    ],
    "computed shapes": [
        CONV,
        op("Shape", "y", "shape"),
        op("Cast", "shape", "shape", to=2),
        op("Gather", "shape zero", "rows"),
        op("Mul", "rows two", "rows"),
        op("Concat", "rows rest", "new sizes", axis=0),
        op("Reshape", "y new", "y old"),
        op("ConstantFill", "old", "ones", input_as_shape=1, value=1.0),
        op("Reshape", "y old", "y older"),
        op("Add", "y ones", "y"),
    ],
}


def exported(ops, shape="b, 2, h, w"):
    """The net as a function of x, and its export."""
    function = c2jax.as_function(net(*ops), ["y"])
    plain = lambda x: function(WEIGHTS | {"x": x})["y"]  # noqa: E731
    return plain, export.export(jax.jit(plain))(jax.ShapeDtypeStruct(export.symbolic_shape(shape), np.float32))


@pytest.mark.parametrize("name", NETS)
def test_images_of_any_size(name):
    plain, function = exported(NETS[name])
    for x in normal(1, 2, 9, 12), normal(3, 2, 14, 11):
        np.testing.assert_allclose(function.call(x), plain(x), rtol=1e-4, atol=1e-5)


def test_an_image_that_is_too_small_is_refused_by_its_operator():
    pytest.importorskip("flatbuffers")
    _, function = exported([op("Relu", "x", "x"), CONV])
    with pytest.raises(ValueError) as raised:
        export.deserialize(function.serialize()).call(normal(1, 2, 2, 5))
    assert re.search("operator 1, Conv.* kernel does not fit", f"{raised.value} {raised.value.__cause__}")


@pytest.mark.parametrize(
    ("operator", "why"),
    [
        (op("FC", "x fc c", "y"), r"FC\('x' float32\[b,2,h,w\].*2\*h\*w"),
        (op("ResizeNearest", "x", "y", height_scale=0.7071), "ResizeNearest.*cannot be symbolic"),
        (op("RMACRegions", "x", "y"), "RMACRegions.*cannot take this symbolic size"),
    ],
    ids=lambda value: getattr(value, "type", ""),
)
def test_an_operator_that_needs_a_size_says_so(operator, why):
    with pytest.raises(c2jax.OperatorError, match=why):
        exported([operator])
