"""Lists of any length, none included, and the predict nets of layer models."""

from collections import ChainMap

import numpy as np
import pytest

import c2jax
from c2jax import layers, ops
from c2jax.build.schema import FeatureSpec, List, Map, Metadata, Scalar, Struct
from c2jax.export.onnx import files
from c2jax.export.onnx.converters import converter_for, detection, features, regions
from c2jax.export.onnx.converters import lengths as runs
from tests.export.converting import agrees, assert_same, exported
from tests.export.test_every_converter import as_row
from tests.nets import net, op
from tests.ops.cases import all_cases

f = np.float32
BAGS = [(2, 1), (3, 0, 0, 9, 1), (0, 0), ()]


def lengths(rng, *sizes):
    return np.int32(sizes)


def rows(rng, *sizes):
    return f(rng.normal(size=(sum(sizes), 2)))


def scores(rng, *sizes):
    return f(rng.integers(-4, 8, sum(sizes)) / 2)


def ids(rng, *sizes):
    return rng.integers(0, 5, sum(sizes))


def large_ids(rng, *sizes):
    return ids(rng, *sizes) + 2**60


def picks(rng, *sizes):
    return rng.integers(0, len(sizes), 2 * len(sizes))


@pytest.mark.parametrize(
    ("op_type", "outputs", "parts", "arguments"),
    [
        ("BatchSparseToDense", 1, [lengths, ids, scores], {"dense_last_dim": 5, "default_value": 7.0}),
        ("Bucketize", 1, [scores], {"boundaries": [-1.0, 0, 0, 1.5, 2]}),
        ("IsMemberOf", 1, [large_ids], {"value": [2**60 + 3, 0, 2**60 + 1]}),
        ("LengthsGather", 1, [rows, lengths, picks], {}),
        ("LengthsMax", 1, [rows, lengths], {}),
        ("LengthsPad", 1, [rows, lengths], {"target_length": 9}),
        ("LengthsRangeFill", 1, [lengths], {}),
        ("MergeIdLists", 2, [lengths, large_ids, lengths, large_ids], {}),
        ("PackSegments", 2, [lengths, rows], {"return_presence_mask": True}),
        ("ScatterAssign", 1, [lambda *_: np.ones((5, 2), f), ids, rows], {}),
        ("SparseToDenseMask", 1, [large_ids, rows, lambda *_: f([7, 8]), lengths], {"mask": [2**60 + 2, 1, 2**60]}),
    ],
)
def test_lists_of_any_length(op_type, outputs, parts, arguments):
    agrees(op_type, outputs, lambda *given: [part(*given) for part in parts], BAGS, **arguments)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_hashes_wrap_around_exactly(dtype):
    def draw(rng, count):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        return [np.concatenate([dtype([low, high, -1, 0, 128]), rng.integers(low, high, count, dtype)])]

    agrees("IndexHash", 1, draw, [(1,), (999,)], seed_=12345, modulo=int(np.iinfo(dtype).max) - 18)


@pytest.mark.parametrize(("sizes", "indices"), [([1, 1], [0, 5]), ([1, 1], [-1, 0]), ([1, 0], [0, 1])])
def test_an_index_or_a_length_out_of_range_fails_the_run(sizes, indices):
    run = exported("BatchSparseToDense", 1, [np.int32([1, 1]), np.int64([0, 1]), f([1, 2])], dense_last_dim=5)
    with pytest.raises(c2jax.Error, match="Gather"):
        run(np.int32(sizes), np.int64(indices), f([1, 2]))


def test_only_a_frozen_index_exports(tmp_path):
    index, _ = ops.index_get(ops.long_index_create(), np.int64([2**60, -4, 7]))
    lookup, keys = net(op("IndexGet", "index keys", "numbers")), {"keys": np.int64([7, 2**60 + 1, 2**60, -4])}
    c2jax.export_onnx(c2jax.Model(lookup, {"index": ops.index_freeze(index)}), tmp_path / "m.onnx", keys)
    assert files.runner(tmp_path / "m.onnx", "the index")(keys)["numbers"].tolist() == [3, 0, 1, 2]
    with pytest.raises(c2jax.OperatorError, match="IndexGet: its index must be frozen"):
        c2jax.export_onnx(c2jax.Model(lookup, {"index": index}), tmp_path / "m.onnx", keys)


@pytest.mark.parametrize("ratio", [0.0, 1.0])
@pytest.mark.parametrize("op_type", ["SparseDropoutWithReplacement", "SparseItemwiseDropoutWithReplacement"])
def test_dropping_nothing_or_everything(op_type, ratio):
    agrees(op_type, 2, lambda *given: [ids(*given), lengths(*given)], BAGS[:2], ratio=ratio, replacement_value=9)


def test_the_rows_of_the_operators_own_table(tmp_path):
    """They share one net. Indexes, seeds and random lengths have the tests above."""
    families = detection.CONVERTERS | features.CONVERTERS | runs.CONVERTERS | regions.CONVERTERS
    wanted = {convert for name, convert in families.items() if "Index" not in name and "Dropout" not in name}
    cases = [row for row in all_cases() if converter_for(row.op) in wanted and fits_a_net(row)]
    assert {converter_for(row.op) for row in cases} == wanted
    table = [as_row(*each) for each in enumerate(cases)]
    params, fed = (dict(ChainMap(*(getattr(row, part) for row in table))) for part in ("params", "fed"))
    model = c2jax.Model(net(*(each for row in table for each in row.ops)), params)
    c2jax.export_onnx(model, tmp_path / "m.onnx", fed, [name for row in table for name in row.outputs], tolerance=1e-5)


def fits_a_net(row):
    return all(x is not None for x in row.arguments.values()) and all(x.dtype != object for x in row.draw())


def recommender():
    key = Scalar(np.int64, metadata=Metadata(categorical_limit=11))
    inputs = Struct(("floats", Map(np.int32, f)), ("tags", List(key)), ("clicks", Map(key.clone(), f)))
    model = layers.LayerModelHelper("recommender", inputs, Struct())
    x = model.input_feature_schema
    tags, clicks = model.SparseFeatureHash(x.tags, seed=3), model.SparseFeatureHash(x.clicks, use_hashing=False)
    dense = model.FeatureSparseToDense(x, [("floats", FeatureSpec("FLOAT", ["a", "b"], [4, 2]))]).floats
    merged = model.MergeIdLists(Struct(("a", tags), ("b", model.SparseFeatureHash(x.tags, seed=4))))
    placed = Map(tags.items, model.PositionWeighted(tags).position_weights, lengths_blob=tags.lengths)
    buckets = model.BucketWeighted(clicks, bucket_boundaries=[0.0, 1.0]).bucket_weights
    bucketed = Map(clicks.keys, buckets, lengths_blob=clicks.lengths)
    parts = [
        model.BatchNormalization(model.FC(dense, 3)),
        *(model.SparseLookup(tags, 3, reducer) for reducer in ("Mean", "Sqrt", "Max", "LogSumExp", "LogMeanExp")),
        model.SparseLookup(merged, 3, "Sum"),
        model.SparseLookup(clicks, 3, "WeightedMean"),
        model.SparseLookup(placed, 3, "PositionWeighted"),
        model.SparseLookup(bucketed, 3, "WeightedSum"),
    ]
    stacked = model.Concat(Struct(*((f"part{i}", part) for i, part in enumerate(parts))), add_axis=1)
    pairs = model.PairwiseSimilarity(Struct(("all_embeddings", stacked)), len(parts) ** 2)
    model.output_schema = Struct(("click", model.Sigmoid(model.FC(model.LayerNormalization(pairs), 1))))
    return model


def batch(*sizes):
    rng = np.random.default_rng(1)
    lists = lengths(rng, *sizes), rng.integers(-(2**63), 2**63, sum(sizes))
    return {
        "floats": {"lengths": lists[0], "values": {"keys": np.int32(ids(rng, *sizes)), "values": scores(rng, *sizes)}},
        "tags": {"lengths": lists[0], "values": lists[1]},
        "clicks": {"lengths": lists[0], "values": {"keys": lists[1], "values": scores(rng, *sizes)}},
    }


def test_a_recommender_exports_whole(tmp_path):
    helper = recommender()
    model = c2jax.Model(layers.generate_predict_net(helper).Proto(), helper.to_workspace())
    outputs = [str(helper.output_schema.click())]
    c2jax.export_onnx(model, tmp_path / "m.onnx", helper.to_blobs(batch(2, 1)), outputs)
    run = files.runner(tmp_path / "m.onnx", "the recommender")
    for sizes in BAGS[1:3]:
        inputs = helper.to_blobs(batch(*sizes))
        assert_same(run(inputs), model(inputs, outputs=outputs))
