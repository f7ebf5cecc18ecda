"""Inputs in other shapes and dtypes than the usual ones, which Caffe2 takes too."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from c2jax import run
from tests.nets import net, normal, op

BLOBS = {
    "x": normal(4, 2),
    "p": np.float32([0.1, 0.2, 0.4, 0.8]),
    "lengths": np.int32([1, 3]),
    "labels": np.int32([0, 1, 1, 0]),
    "there": np.array([True, False, True, True]),
    "table": normal(4, 8),
    "rows": np.float32([1, 2, 3, 4]),
    "ids": np.int32([3, 1]),
    "grad": normal(2, 8),
    "lr": np.float32([-0.1]),
    "iter": np.int64([3]),
}


def results(operator, blobs):
    after = run(net(operator), blobs)
    return [after.fetch(name) for name in operator.output]


@pytest.mark.parametrize(
    ("operator", "name"),
    [
        (op("AddPadding", "x lengths", "y n"), "lengths"),
        (op("LengthsTopK", "p lengths", "y at", k=2), "lengths"),
        (op("SplitByLengths", "x lengths", "a b", axis=0), "lengths"),
        (op("LambdaRankNdcg", "p rows lengths", "y dy"), "lengths"),
        (op("MultiClassAccuracy", "x labels", "y n"), "labels"),
        (op("MultiClassAccuracy", "x labels", "y n"), "x"),
        (op("Perplexity", "p", "y"), "p"),
        (op("WeightedSum", "p lr rows lr", "y"), "rows"),
        (op("Max", "p rows", "y"), "rows"),
        (op("QuantDecode", "p labels", "y"), "p"),
        (op("MergeSingleScalarFeatureTensors", "p there", "n keys y", feature_ids=[7]), "p"),
    ],
    ids=lambda each: getattr(each, "type", each),
)
def test_a_last_axis_of_one_changes_nothing(operator, name):
    column = results(operator, BLOBS | {name: BLOBS[name][..., None]})
    for got, want in zip(column, results(operator, BLOBS), strict=True):
        assert_array_equal(got, want, strict=True)


@pytest.mark.usefixtures("each_mode")
@pytest.mark.parametrize(
    "update",
    [
        op("RowWiseSparseAdagrad", "table rows ids grad lr", "table rows"),
        op("RowWiseSparseAdam", "table table rows ids grad lr iter", "new first rows"),
        op("Adagrad", "p rows p lr", "p rows"),
        op("MomentumSGDUpdate", "p rows lr p", "step rows new"),
    ],
    ids=lambda update: update.type,
)
def test_state_keeps_a_shape_of_its_own(update):
    """A native kernel must not take one row of moments for a table of wide rows."""
    wide = results(update, BLOBS | {"rows": BLOBS["rows"][None]})
    for name, got, want in zip(update.output, wide, results(update, BLOBS), strict=True):
        assert_allclose(got, want[None] if name == "rows" else want, rtol=1e-5, strict=True)


@pytest.mark.usefixtures("each_mode")
@pytest.mark.parametrize("is_test", [0, 1])
def test_running_statistics_may_start_as_numpy_makes_them(is_test):
    norm = op("SpatialBN", "x s s mean var", "y" if is_test else "y mean var a b", is_test=is_test)
    blobs = {"x": normal(2, 3, 2, 2), "s": normal(3), "mean": np.zeros(3, np.int64), "var": np.ones(3, np.float64)}
    floats = {name: x.astype(np.float32) for name, x in blobs.items()}
    for got, want in zip(results(norm, blobs), results(norm, floats), strict=True):
        assert_allclose(got, want, atol=1e-5, strict=True)


@pytest.mark.parametrize(("kind", "inputs"), [("Conv", "x w"), ("MaxPool", "x"), ("AveragePool", "x")])
def test_a_negative_pad_crops(kind, inputs):
    x, w = normal(1, 2, 6, 7), normal(3, 2, 3, 3)
    (got,) = results(op(kind, inputs, "y", kernel=3, pads=[-1, 1, 0, -2]), {"x": x, "w": w})
    (want,) = results(op(kind, inputs, "y", kernel=3, pads=[0, 1, 0, 0]), {"x": x[..., 1:, :-2], "w": w})
    assert_allclose(got, want, atol=1e-5, strict=True)


def test_whole_floats_count_as_a_list_of_integers():
    (y,) = results(op("ReduceSum", "x", "y", axes=[1.0], keepdims=0), BLOBS)
    assert_allclose(y, BLOBS["x"].sum(1), rtol=1e-5, strict=True)


def test_strings_are_padded_scattered_and_counted():
    blobs = {"words": np.array([b"a", b"b"], object), "at": [1], "new": np.array([b"c"], object)}
    assert results(op("AddPadding", "words", "y"), blobs)[0].tolist() == [b"", b"a", b"b", b""]
    assert results(op("Scatter", "words at new", "y", axis=0), blobs)[0].tolist() == [b"a", b"c"]
    assert results(op("RangeFill", "words", "y"), blobs)[0].tolist() == [0, 1]


def test_a_fill_with_an_input_ignores_a_single_number_as_its_shape():
    assert results(op("ConstantFill", "x", "y", shape=1), BLOBS)[0].shape == (4, 2)


def test_bernoulli_jsd_keeps_the_shape_of_its_first_input():
    assert results(op("BernoulliJSD", "p q", "y"), {"p": BLOBS["p"][:, None], "q": BLOBS["p"]})[0].shape == (4, 1)
