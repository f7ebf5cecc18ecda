"""`dynamic_axes`, and the check at a second size."""

from itertools import product

import numpy as np
import pytest

import c2jax
from c2jax.export.onnx import converters
from c2jax.proto.caffe2_legacy_pb2 import CAFFE_LEGACY_POOLING, SAME
from tests.export.conftest import DATA, declared_inputs
from tests.nets import net, normal, op

IMAGE = {"x": {2: "height", 3: "width"}}


def model_of(*ops, **params):
    return c2jax.Model(net(*ops), params)


def images(*sizes):
    return [{"x": normal(2, 2, *size)} for size in sizes]


@pytest.mark.parametrize("legacy", [SAME, CAFFE_LEGACY_POOLING])
def test_legacy_padding_follows_the_size(round_trip, legacy):
    windows = [(3, 1, 0), (3, 2, 0), (2, 3, 0), (1, 3, 0)] + [(3, 3, 1), (2, 2, 1)] * (legacy != SAME)
    kinds = [
        ("MaxPool", "x", {}),
        ("AveragePool", "x", {}),
        ("AveragePool", "x", {"count_include_pad": True}),
        ("Conv", "x w{}", {}),
        ("Conv", "x w{}", {"dilation": 2}),
    ]
    ops = [
        op(kind, inputs.format(k), f"y{i}", kernel=k, stride=s, pad=pad, legacy_pad=legacy, **more)
        for i, ((k, s, pad), (kind, inputs, more)) in enumerate(product(windows, kinds))
    ]
    model = model_of(*ops, **{f"w{k}": normal(1, 2, k, k) for k in (1, 2, 3)})
    round_trip(model, *images((6, 7), (8, 5)), dynamic_axes=IMAGE)


def test_resampling_follows_the_size(round_trip, tmp_path):
    model = model_of(
        op("ResizeNearest", "x", "a", height_scale=1.7, width_scale=0.6),
        op("UpsampleBilinear", "a", "b", height_scale=2.0, width_scale=1.5),
        op("ChannelShuffle", "b", "c", group=2),
        op("Reshape", "c", "y old", shape=[0, -1]),
    )
    check = round_trip(model, *images((6, 6), (13, 4)), dynamic_axes={"x": [0, 2, -1]})
    assert "twice the size. It was also checked with 'x' of shape [2, 2, 9, 11]." in check
    assert declared_inputs(tmp_path) == {"x": ["batch", 2, "x_axis2", "x_axis3"]}


def test_without_data_a_reshape_takes_zeros_literally(round_trip):
    model = model_of(op("Reshape", "x", "y old", shape=[0, 0, -1]), op("TopK", "x", "top places", k=2))
    round_trip(model, {"x": normal(1, 2, 3, 4)}, {"x": normal(0, 2, 3, 4)})


def test_what_onnx_runtime_cannot_take_empty_never_reaches_it(round_trip):
    """It would leave the product unwritten, and die in the others."""
    model = model_of(
        op("InstanceNorm", "x scale scale", "normalized"),
        op("LRN", "x", "damped", size=3, alpha=0.5, beta=0.5, order="NHWC"),
        op("BatchMatMul", "x w", "product", broadcast=True),
        op("TopK", "x", "top places", k=2, axis=1),
        scale=normal(2),
    )
    fed = [{"x": normal(2, 2, 30, width), "w": normal(width, 40)} for width in (3, 0)]
    round_trip(model, *fed, dynamic_axes={"x": {3: "width"}, "w": {0: "width"}})


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.int64])
def test_reductions_of_nothing(round_trip, dtype):
    ops = [op(kind, "x", kind, axes=[1, 2]) for kind in ("ReduceMax", "ReduceMin")]
    ops += [op(kind, "x", f"all{kind}") for kind in ("ReduceMax", "ReduceMin")]
    if dtype == np.float32:
        kinds = "ReduceMean ReduceFrontMean ReduceBackMean ReduceFrontMax ReduceBackMax RowwiseMax ColwiseMax"
        ops += [op(kind, "x", f"plain{kind}") for kind in kinds.split()]
        ops += [op("SumElements", "x", "mean", average=True), op("Moments", "x", "center variance", axes=[0, 2])]
    model = c2jax.Model(net(*ops, outputs=" ".join(name for each in ops for name in each.output)), {})
    fed = [{"x": (9 * normal(*shape)).astype(dtype)} for shape in [(2, 3, 4), (0, 3, 4), (2, 0, 4), (2, 3, 0)]]
    round_trip(model, *fed, dynamic_axes={"x": [1, 2]})


def test_an_lstm_takes_an_empty_batch(round_trip):
    """ONNX Runtime's would end the process."""
    model = model_of(op("InferenceLSTM", "x h h w w", "y last cell", has_biases=False), w=normal(8, 2))
    fed = [{"x": normal(3, size, 2), "h": normal(1, size, 2)} for size in (2, 0)]
    round_trip(model, *fed, dynamic_axes={"x": {1: "size"}, "h": {1: "size"}})


def test_log1p_keeps_small_values(round_trip):
    x = np.float32([1e-12, -3e-8, 0.5, 7, np.inf])
    round_trip(model_of(op("Log1p", "x", "small"), op("Scale", "small", "y", scale=1e9)), {"x": x})


def test_a_dropout_that_drops_nothing_is_compared(round_trip):
    model = model_of(op("SparseDropoutWithReplacement", "ids lengths", "kept sizes", ratio=0.0))
    assert "random" not in round_trip(model, {"ids": np.int64([4, 5]), "lengths": np.int32([2])})


def test_a_pyramid_is_checked_at_a_multiple_of_its_stride(round_trip):
    model = model_of(
        op("MaxPool", "x", "small", kernel=8, stride=8),
        op("ResizeNearest", "small", "large", height_scale=8.0, width_scale=8.0),
        op("Sum", "x large", "y"),
    )
    assert "[2, 2, 40, 72]" in round_trip(model, *images((8, 8)), dynamic_axes=IMAGE)


def test_an_axis_that_the_net_cannot_vary_is_reported(round_trip):
    model = model_of(op("FC", "x w b", "y", axis=3), w=normal(1, 4), b=normal(1))
    check = round_trip(model, *images((4, 4)), dynamic_axes=IMAGE)
    assert "'x' of shape [2, 2, 7, 4]. Axis 'width' is unchecked, since the net itself refuses" in check
    assert "operator 0, FC" in check


def test_axes_of_one_name_vary_together(round_trip):
    model, fed = model_of(op("Concat", "a b", "y n", axis=1)), {"a": normal(1, 2, 4), "b": normal(1, 3, 4)}
    check = round_trip(model, fed, dynamic_axes={"a": {2: "length"}, "b": {2: "length"}})
    assert "'a' of shape [1, 2, 7] and 'b' of shape [1, 3, 7]" in check
    with pytest.raises(c2jax.BlobError, match=r"named 'n' must be equally long, but the examples have \[2, 3\]"):
        round_trip(model, fed, dynamic_axes={"a": {1: "n"}, "b": {1: "n"}})


def test_an_export_that_is_wrong_at_another_size_is_not_written(round_trip, tmp_path, monkeypatch):
    monkeypatch.setitem(converters.CONVERTERS, "Copy", lambda g, x: g("Slice", x, [0], [x.shape[3]], [3]))
    with pytest.raises(c2jax.Error, match=r"right for the example, but not with 'x' of shape \[2, 2, 7, 9\]"):
        round_trip(model_of(op("Copy", "x", "y")), *images((4, 4)), dynamic_axes=IMAGE)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("axes", "error", "message"),
    [
        ({"dat": [2]}, c2jax.BlobError, "name 'dat' .did you mean 'data'"),
        ({"prob": [0]}, c2jax.BlobError, "outputs' axes follow"),
        ({"data": [4]}, c2jax.BlobError, r"no axis 4: its example is float32\[1,3,6,6\]"),
        ({"data": 2}, TypeError, "must be numbers"),
        ({"data": {"height": 2}}, TypeError, "must be numbers"),
        ([2, 3], TypeError, "must be a dict by input"),
    ],
)
def test_bad_axes(model, round_trip, axes, error, message):
    with pytest.raises(error, match=message):
        round_trip(model, {"data": DATA}, dynamic_axes=axes)
