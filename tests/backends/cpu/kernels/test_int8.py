import math

import jax
import numpy as np
import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st

from c2jax import Model, OperatorError
from c2jax.backends.cpu.kernels.int8 import layers
from c2jax.backends.cpu.kernels.int8.filters import Phases
from c2jax.values import Int8Tensor
from tests.backends.cpu.kernels.compare import assert_like_plain, builds, needs_kernels, noise, spoiled
from tests.nets import net, op

pytestmark = needs_kernels

zero_points = st.sampled_from([0, 255, 128]) | st.integers(0, 255)
narrow_groups = st.tuples(st.integers(2, 12), st.integers(1, 5), st.integers(2, 5))
relus = st.sampled_from(["", "Relu"])


def pairs(low, high):
    return st.lists(st.integers(low, high), min_size=2, max_size=2)


def levels(seed, shape, scale=1.0, zero_point=128):
    return Int8Tensor(np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8), scale, zero_point)


def check(op_type, blobs, launches, **arguments):
    assert_like_plain([op(op_type, " ".join(blobs), "y", **arguments)], blobs, launches=launches, tolerance=0)


def layer(draw, x_shape, w_shape, outputs, biased=True):
    """Its blobs and quantization. The scale is fitted to the zero points, or nearly every output would saturate."""
    x, w = levels(0, x_shape, 0.7, draw(zero_points)), levels(1, w_shape, 0.3, draw(zero_points))
    depth, (x_mean, w_mean) = w.data.size // outputs, (127.5 - each.zero_point for each in (x, w))
    spread = math.sqrt(depth) * 74 * (74 + abs(x_mean) + abs(w_mean))
    bias = Int8Tensor((spread * noise(2, outputs) - depth * x_mean * w_mean).astype(np.int32))
    scale = float(0.21 * (spread + (not biased) * depth * abs(x_mean * w_mean)) / 50)
    return {"x": x, "w": w} | ({"b": bias} if biased else {}), {"Y_scale": scale, "Y_zero_point": draw(zero_points)}


def convolve(draw, groups, inputs, outputs, launches):
    kernel, dilations, size = draw(pairs(1, 3)), draw(pairs(1, 2)), draw(pairs(1, 11))
    pads = draw(pairs(0, 2)) + draw(pairs(0, 2))
    assume(all(size[i] + pads[i] + pads[i + 2] > (kernel[i] - 1) * dilations[i] for i in range(2)))
    shapes = (draw(st.integers(1, 3)), *size, groups * inputs), (groups * outputs, *kernel, inputs)
    blobs, rounding = layer(draw, *shapes, groups * outputs, draw(st.booleans()))
    window = {"kernels": kernel, "dilations": dilations, "strides": draw(pairs(1, 3)), "pads": pads}
    check("Int8Conv" + draw(relus), blobs, launches, group=groups, **window, **rounding)


@given(st.data(), st.tuples(*(st.integers(*each) for each in [(1, 3), (2, 70), (1, 140)])) | narrow_groups)
def test_convolution(data, sizes):
    convolve(data.draw, *sizes, "int8_convolution")


@given(st.data(), st.integers(2, 70))
def test_depthwise(data, channels):
    convolve(data.draw, channels, 1, 1, "int8_depthwise")


@given(st.data(), st.integers(1, 80), st.integers(1, 300), st.integers(1, 140))
def test_fc(data, rows, features, outputs):
    blobs, rounding = layer(data.draw, (rows, 1, features), (outputs, features), outputs)
    check("Int8FC", blobs, "int8_convolution", axis=data.draw(st.sampled_from([1, 2, -1])), **rounding)


@given(st.data(), pairs(1, 5), pairs(1, 3), pairs(0, 2), pairs(1, 20))
def test_transposed_convolution(data, size, strides, overlap, channels):
    kernel = np.add(strides, overlap).tolist()
    blobs, rounding = layer(data.draw, (2, *size, channels[0]), (channels[0], *kernel, channels[1]), channels[1])
    window = {"kernels": kernel, "strides": strides, "pads": [0, overlap[1], overlap[0], 0]}
    check("Int8ConvTranspose", blobs, "int8_convolution", adjs=data.draw(pairs(0, 1)), **window, **rounding)


@pytest.mark.parametrize("factor", [0.49999997, 0.25, 3 / 32, 1.234e-3, 2**-21, 1.7 * 2**-21])
def test_rounding_at_every_threshold(factor):
    nudge = 2.0 ** (math.frexp(factor)[1] - 1)
    steps = np.arange(-140, 140) + 0.5
    near = np.round((steps - np.sign(steps) * nudge) / np.float32(factor))[:, None] + np.arange(-2, 3)
    sums = np.append(near, [-(2**31), 2**31 - 1]).astype(np.int32)
    x, w = Int8Tensor(np.uint8([[0]]), factor), Int8Tensor(np.zeros((len(sums), 1), np.uint8))
    check("Int8FC", {"x": x, "w": w, "b": Int8Tensor(sums)}, "int8_convolution", Y_zero_point=131)


@pytest.mark.parametrize("word", [layers.word_size, lambda library: 2], ids=["best", "pairs"])
def test_the_largest_products_do_not_saturate(monkeypatch, word):
    monkeypatch.setattr(layers, "word_size", word)
    x = Int8Tensor(np.full((13, 1001), 255, np.uint8), 0.25)
    w = Int8Tensor(np.repeat(np.uint8([[0], [255]] * 20), 1001, 1))
    bias = Int8Tensor((np.arange(40) * 9 - np.arange(40) % 2 * 1001 * 255 * 255).astype(np.int32))
    check("Int8FC", {"x": x, "w": w, "b": bias}, "int8_convolution")


@pytest.mark.parametrize(("group", "launches"), [(1, "int8_convolution"), (6, "int8_depthwise")])
def test_legacy_padding_may_crop(group, launches):
    blobs = {"x": levels(0, (1, 8, 12, 6)), "w": levels(1, (6, 1, 1, 6 // group))}
    check("Int8Conv", blobs, launches, group=group, stride=4, legacy_pad=2, Y_scale=99.0, Y_zero_point=128)


@pytest.mark.parametrize(("batch", "scale"), [(0, 99.0), (1, 0.3), (1, 1e9)])
def test_empty_batches_and_extreme_scales(batch, scale):
    check("Int8Conv", {"x": levels(0, (batch, 3, 3, 2)), "w": levels(1, (2, 1, 1, 2))}, "", Y_scale=scale)


@given(st.data(), st.sampled_from(["Max", "Average"]), pairs(3, 9), pairs(1, 3), st.integers(4, 70))
def test_pooling(data, kind, size, kernel, channels):
    draw = data.draw
    window = {
        "kernels": kernel,
        "strides": draw(pairs(1, 3)),
        "pads": [draw(st.integers(0, k - 1)) for k in kernel * 2],
    }
    window = draw(st.sampled_from([window, window | {"legacy_pad": 3}, {"global_pooling": 1}]))
    if kind == "Average":
        window |= {"Y_scale": draw(st.sampled_from([0.5, 0.37])), "Y_zero_point": draw(zero_points)}
    x = levels(0, (2, *size, channels), 0.5, draw(zero_points))
    check(f"Int8{kind}Pool{draw(relus)}", {"x": x}, f"int8_{kind.lower()}_pool", **window)


@given(st.data(), st.integers(1, 40000), st.lists(st.sampled_from([1.0, 0.5, 0.37, 1e-6, 3e3]), min_size=3, max_size=3))
def test_add(data, size, scales):
    assume(max(scales[:2]) / scales[2] < 2**21)
    blobs = {name: levels(i, size, scales[i], data.draw(zero_points)) for i, name in enumerate("ab")}
    check("Int8Add" + data.draw(relus), blobs, "int8_add", Y_scale=scales[2], Y_zero_point=data.draw(zero_points))


@given(st.integers(1, 40000), st.sampled_from([1.0, 0.37, 1e-30]), zero_points)
def test_quantize(size, scale, zero_point):
    x = spoiled(np.round(200 * noise(0, size)) / 2, 1)
    check("Int8Quantize", {"x": x}, "int8_quantize", Y_scale=scale, Y_zero_point=zero_point)


@given(pairs(1, 3), pairs(0, 2), pairs(1, 40), st.sampled_from([2, 4]))
@example([2, 2], [0, 0], [8, 16], 2)
def test_packing_can_be_undone(strides, overlap, channels, word):
    kernel, taps = np.add(strides, overlap), 1 + np.ceil(np.divide(overlap, strides)).astype(int)
    w = levels(0, (channels[0], *kernel, channels[1]), 1.0, 7)
    matrices = 1, math.prod(strides) * channels[1], math.prod(taps) * channels[0]
    layout = Phases(w.shape, w.scale, w.zero_point, 16, word, matrices, tuple(strides))
    panels = layout.pack(builds()[0], w.data)
    np.testing.assert_array_equal(jax.jit(layout.unpack)(panels).data, w.data)


def test_packed_weights_serve_the_kernels_and_the_plain_functions():
    rounding = {"Y_scale": 300.0, "Y_zero_point": 120}
    ops = net(
        op("Int8Quantize", "x", "q", Y_scale=0.02, Y_zero_point=128),
        op("Int8Conv", "q grouped", "a", group=3, pad=1, **rounding | {"Y_scale": 9.0}),
        op("Int8Conv", "a depthwise", "c", group=6, **rounding),
        op("Int8ConvTranspose", "c transposed", "d", stride=2, **rounding),
        op("Int8FC", "d dense b", "e", **rounding),
        op("Int8Dequantize", "e", "y"),
    )
    shapes = {"grouped": (6, 3, 3, 1), "depthwise": (6, 2, 2, 1), "transposed": (6, 3, 2, 5), "dense": (19, 100)}
    scales = {"transposed": 0.004, "dense": 0.001}
    params = {name: levels(1, shape, scales.get(name, 0.5), 125) for name, shape in shapes.items()}
    params["b"] = Int8Tensor(np.arange(19, dtype=np.int32))
    model, x = Model(ops, params), noise(0, 2, 3, 3, 3)
    expected = Model(ops, params, tune=False)(x)
    assert len(np.unique(expected)) > 15
    np.testing.assert_array_equal(model(x), expected)
    np.testing.assert_array_equal(jax.jit(jax.vmap(model))(x[None])[0], expected)


@pytest.mark.parametrize(
    ("op_type", "arguments", "message"),
    [
        ("Int8Conv", {"group": 0}, "do not divide"),
        ("Int8ConvTranspose", {"stride": 0}, "must be positive"),
        ("Int8FC", {"axis_w": 9}, "axis"),
    ],
)
def test_packing_leaves_errors_to_the_operator(op_type, arguments, message):
    params = {"w": levels(1, (2, 1, 1, 2)), "b": Int8Tensor(np.int32([0, 0]))}
    with pytest.raises(OperatorError, match=message):
        Model(net(op(op_type, "x w b", "y", **arguments)), params)(levels(0, (1, 1, 1, 2)))
