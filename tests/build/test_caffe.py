"""Caffe's layers against NumPy. `Message` stands in for the classes of a user's `caffe_pb2`."""

import itertools
import math
import runpy
import sys

import numpy as np
import pytest

import c2jax
from c2jax.build.caffe.models import ConvertTensorProtosToInitNet, TranslateModel, TranslatorRegistry
from c2jax.build.caffe.parts import AddArgument, BaseTranslate
from tests.nets import normal

WINDOW = {"kernel_size": [], "stride": [], "pad": []}
DEFAULTS = {
    "net": {"name": "net", "layer": [], "layers": [], "input": [], "input_dim": []},
    "layer": {"include": [], "exclude": []},
    "rule": {"stage": [], "not_stage": []},
    "convolution_param": WINDOW | {"group": 1},
    "pooling_param": {"pool": 0, "stride": 1, "pad": 0},
    "lrn_param": {"norm_region": 0, "ACROSS_CHANNELS": 0, "k": 1.0},
    "relu_param": {"negative_slope": 0.0},
    "batch_norm_param": {"eps": 1e-5},
    "scale_param": {"axis": 1, "bias_term": False},
    "eltwise_param": {"operation": 1, "coeff": [], "PROD": 0, "MAX": 2},
    "reshape_param": {"axis": 0, "num_axes": -1},
    "flatten_param": {"axis": 1, "end_axis": -1},
    "reduction_param": {"operation": 1, "axis": 0, "coeff": 1.0, "ASUM": 2, "SUMSQ": 3, "MEAN": 4},
    "softmax_param": {"axis": 1},
    "concat_param": {"axis": 1},
    "crop_param": {"axis": 2, "offset": []},
    "dropout_param": {"dropout_ratio": 0.5},
    "accuracy_param": {"top_k": 1},
}


class Message:
    def __init__(self, kind="", **given):
        self._given = given
        vars(self).update(DEFAULTS.get(kind, {}) | given)

    def HasField(self, name):
        return name in self._given


def layer(kind, field="", *weights, bottom="x", top="y", name="", rules=None, **parameter):
    blobs = [Message(num=0, shape=Message(dim=w.shape), data=w.ravel()) for w in weights]
    fields = {f"{field}_param": Message(f"{field}_param", **parameter)} | (rules or {})
    return Message("layer", type=kind, name=name or kind, bottom=bottom.split(), top=[top], blobs=blobs, **fields)


X, Z, W, B, C = normal(2, 3, 6, 7), normal(2, 3, 6, 7, seed=1), normal(4, 3, 3, 1), normal(4), normal(3)
FC, C3 = normal(4, 126), C[:, None, None]


def forward(*layers, fed=None, **options):
    model = Message("net", layer=layers, input=["x", "z"], input_dim=X.shape + Z.shape)
    net, weights = TranslateModel(model, model, is_test=True, **options)
    start = c2jax.run(ConvertTensorProtosToInitNet(weights, "x"), {})
    return c2jax.run(net, start | {"x": X, "z": Z} | (fed or {})).fetch("y")


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def windows(x, *size):
    return np.lib.stride_tricks.sliding_window_view(x, size, axis=range(x.ndim - len(size), x.ndim))


PADDED = np.pad(X, [(0, 0), (0, 0), (1, 1), (1, 1)])
CASES = [
    (
        layer("Convolution", "convolution", W, B, kernel_h=3, kernel_w=1, pad=[1], stride=[2, 1]),
        np.einsum("nchwij,ocij->nohw", windows(PADDED, 3, 1)[:, :, ::2], W) + B[:, None, None],
    ),
    (
        layer("Deconvolution", "convolution", np.ones((3, 1, 2, 2)), kernel_size=[2], stride=[2], group=3),
        X.repeat(2, 2).repeat(2, 3),
    ),
    (layer("Pooling", "pooling", pool=1, global_pooling=True), X.mean((2, 3), keepdims=True)),
    (layer("Pooling", "pooling", kernel_size=3, stride=2, round_mode=1), windows(X, 3, 3)[:, :, ::2, ::2].max((4, 5))),
    (
        layer("LRN", "lrn", local_size=5, alpha=0.5, beta=0.75, k=2.0),
        X / (2 + 0.1 * (X**2).sum(1, keepdims=True)) ** 0.75,
    ),
    (
        layer("LRN", "lrn", local_size=3, alpha=0.5, beta=0.75, norm_region=1),
        X / (1 + 0.5 * windows(PADDED**2, 3, 3).mean((4, 5))) ** 0.75,
    ),
    (layer("ReLU", "relu"), X.clip(0)),
    (layer("ReLU", "relu", negative_slope=0.1), np.maximum(X, 0.1 * X)),
    (layer("PReLU", "", C), np.where(X > 0, X, C3 * X)),
    (layer("TanH"), np.tanh(X)),
    (layer("Sigmoid"), 1 / (1 + np.exp(-X))),
    (layer("Dropout", "dropout"), X),
    (layer("InnerProduct", "inner_product", FC[None, None], B), X.reshape(2, -1) @ FC.T + B),
    (layer("InnerProduct", "inner_product", FC.T, transpose=True), X.reshape(2, -1) @ FC.T),
    (layer("BatchNorm", "batch_norm", C, np.full(3, 8), np.array([2])), (X - C3 / 2) / 2),
    (layer("InstanceNorm", "", C, C), (X - X.mean((2, 3), keepdims=True)) / X.std((2, 3), keepdims=True) * C3 + C3),
    (layer("Scale", "scale", C, -C, bias_term=True), X * C3 - C3),
    (layer("Scale", "scale", bottom="x z", axis=0), X * Z),
    (layer("Eltwise", "eltwise", bottom="x z"), X + Z),
    (layer("Eltwise", "eltwise", bottom="x z", coeff=[1, -2]), X - 2 * Z),
    (layer("Eltwise", "eltwise", bottom="x z x", operation=0), X * Z * X),
    (layer("Eltwise", "eltwise", bottom="x z", operation=2), np.maximum(X, Z)),
    (layer("Concat", "concat", bottom="x z", axis=-1), np.concatenate([X, Z], -1)),
    (layer("Reshape", "reshape", shape=Message(dim=[2, 3]), axis=2, num_axes=1), X.reshape(2, 3, 2, 3, 7)),
    (layer("Flatten", "flatten"), X.reshape(2, -1)),
    (layer("Flatten", "flatten", axis=0, end_axis=-2), X.reshape(-1, 7)),
    (layer("Reduction", "reduction", axis=-1), X.sum(-1)),
    (layer("Reduction", "reduction", axis=1, operation=2, coeff=0.5), abs(X).sum((1, 2, 3)) / 2),
    (layer("Softmax", "softmax"), softmax(X, 1)),
    (layer("Softmax", "softmax", axis=-1), softmax(X, -1)),
]


@pytest.mark.parametrize(("given", "want"), CASES, ids=[given.type for given, _ in CASES])
def test_a_layer_computes_what_caffe_does(given, want):
    np.testing.assert_allclose(forward(given), want.astype(np.float32), rtol=1e-4, atol=1e-4, strict=True)


@pytest.mark.parametrize("remove_legacy_pad", [False, True])
@pytest.mark.parametrize(("pool", "stride", "pad"), [*itertools.product([0, 1], [1, 2], [0, 1]), (0, 3, 2)])
def test_pooling_rounds_up_and_an_average_counts_only_the_stated_padding(pool, stride, pad, remove_legacy_pad):
    padded = np.pad(X, [(0, 0), (0, 0), (pad, pad), (pad, pad)], constant_values=0 if pool else -np.inf)

    def starts(size):
        return [at for at in np.arange(math.ceil((size + 2 * pad - 3) / stride) + 1) * stride if at < size + pad]

    reduce = np.mean if pool else np.max
    want = [[reduce(padded[:, :, i : i + 3, j : j + 3], (2, 3)) for j in starts(7)] for i in starts(6)]
    pooling = layer("Pooling", "pooling", pool=pool, kernel_size=3, stride=stride, pad=pad)
    got = forward(pooling, remove_legacy_pad=remove_legacy_pad)
    np.testing.assert_allclose(got, np.transpose(want, (2, 3, 0, 1)), atol=1e-6)


def test_a_crop_follows_the_size_that_is_fed():
    got = forward(layer("Crop", "crop", bottom="x z", offset=[1, 2]), fed={"z": Z[:, :1, :3, :4]})
    assert (got == X[:, :, 1:4, 2:6]).all()


def test_the_layers_of_forks():
    window = {"kernel_size": 2, "kernel_depth": 1, "stride": 2, "temporal_stride": 1, "pad": 0, "temporal_pad": 0}
    clip, fed = X[None, :, :, :, :6], {"x": X[None, :, :, :, :6]}
    blocks = clip.reshape(1, 2, 3, 3, 2, 3, 2)
    pooled = forward(layer("Pooling3D", "pooling3d", pool=0, **window), fed=fed, input_dims=clip.shape)
    assert (pooled == blocks.max((4, 6))).all()
    summed = forward(layer("Convolution3D", "convolution3d", np.ones((1, 2, 1, 2, 2)), **window), fed=fed)
    np.testing.assert_allclose(summed[:, 0], blocks.sum((1, 4, 6)), atol=1e-5)
    regions = layer("ROIPooling", "roi_pooling", bottom="x z", pooled_h=1, pooled_w=1, spatial_scale=0.5)
    assert (forward(regions, fed={"z": [[1.0, 0, 0, 4, 2]]}).ravel() == X[1, :, :2, :3].max((1, 2))).all()


def test_losses():
    fed = {"x": np.float32([[0, 1], [2, 0]]), "z": np.int32([1, 1])}
    loss = forward(layer("SoftmaxWithLoss", "loss", bottom="x z"), fed=fed)
    assert loss == pytest.approx(-np.log(softmax(fed["x"], 1)[:, 1]).mean())
    assert forward(layer("Accuracy", "accuracy", bottom="x z"), fed=fed) == 0.5


def test_layers_that_work_in_place_keep_their_own_weights():
    got = forward(layer("Scale", "scale", C), layer("Scale", "scale", C + 1, bottom="y", name="again"))
    np.testing.assert_allclose(got, X * C3 * (C3 + 1), rtol=1e-5)


def test_the_state_chooses_the_layers():
    training = [Message("rule", phase=0, stage=["late"])]
    either = layer("TanH", rules={"include": training}), layer("ReLU", "relu", rules={"exclude": training})
    for stages, want in [(["late"], np.tanh(X)), ([], X.clip(0))]:
        got = forward(*either, net_state=Message(phase=0, level=0, stage=stages))
        np.testing.assert_allclose(got, want, atol=1e-6)
    assert (forward(*either) == X.clip(0)).all()


def test_a_user_adds_a_translator(monkeypatch):
    monkeypatch.setattr(TranslatorRegistry, "registry_", dict(TranslatorRegistry.registry_))
    with pytest.raises(KeyError, match=r"Register\('Twice'\)"):
        forward(layer("Twice"))

    @TranslatorRegistry.Register("Twice")
    def twice(given, pretrained_blobs, is_test, **kwargs):
        AddArgument(op := BaseTranslate(given, "Scale"), "scale", 2.0)
        return op, []

    assert (forward(layer("Twice")) == 2 * X).all()


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (layer("Convolution", "convolution"), "lacks its weights"),
        (layer("Deconvolution", "convolution", W, dilation=[2]), "no dilation"),
        (layer("Pooling", "pooling", pool=2, kernel_size=2), "MAX or AVE"),
        (layer("Pooling", "pooling", pool=1, kernel_size=2, stride=2, pad=1), "a padded average"),
        (layer("SoftmaxWithLoss", "loss", bottom="x z", ignore_label=255), "ignore_label"),
        (layer("Softmax", "softmax", bottom="other", axis=-1), "pass input_dims"),
    ],
)
def test_what_cannot_be_translated_is_refused(given, cause):
    with pytest.raises(c2jax.Error, match=f"layer '{given.name}'.*{cause}"):
        forward(given)


def test_the_program_does_not_overwrite_what_it_reads(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["", "net.pbtxt", "net.caffemodel", "--predict_net", "net.pb"])
    monkeypatch.delitem(sys.modules, name := "c2jax.compat.python.caffe_translator", raising=False)
    with pytest.raises(SystemExit):
        runpy.run_module(name, run_name="__main__")
    assert "net.pbtxt is written too" in capsys.readouterr().err
