"""The layers whose outputs' sizes depend on data, and which are therefore called outside `jit`."""

import jax
import numpy as np
import pytest

from c2jax.build import schema
from tests.layers.models import floats, ids, model_of, rows, struct

KEY = jax.random.key(0)
LIST = {"lengths": [2, 1], "values": [3, 2**40, 2]}


def layer_of(name, field, *arguments):
    model, inputs = model_of(x=field)
    getattr(model, name)(inputs.x, *arguments)
    return model.layers[0]


def lists(record):
    return [np.asarray(column).tolist() for column in record.field_blobs()]


def test_gather_record_follows_lists_of_lists():
    layer = layer_of("GatherRecord", struct(indices=rows(dtype=np.int32), record=schema.List(schema.List(np.int64))))
    got = layer({"indices": [1], "record": {"lengths": [1, 2], "values": {"lengths": [2, 0, 1], "values": [5, 6, 7]}}})
    assert lists(got) == [[2], [0, 1], [7]]


def test_merge_id_lists_keeps_large_ids():
    layer = layer_of("MergeIdLists", struct(a=schema.List(ids(4)), b=schema.List(ids(9))))
    assert layer.output_schema.items.metadata.categorical_limit == 9
    assert lists(layer({"a": LIST, "b": {"lengths": [1, 1], "values": [3, 1]}})) == [[2, 2], [3, 2**40, 1, 2]]


@pytest.mark.parametrize(
    ("name", "dropped"),
    [
        ("SparseDropoutWithReplacement", [[1, 1], [-1] * 2]),
        ("SparseItemwiseDropoutWithReplacement", [[2, 1], [-1] * 3]),
    ],
)
def test_sparse_dropout_has_a_ratio_for_each_mode(name, dropped):
    layer = layer_of(name, schema.List(ids()), 1, 0, 0, -1)
    assert lists(layer(LIST, rngs=KEY)) == dropped
    layer.eval()
    assert lists(layer(LIST, rngs=KEY)) == list(LIST.values())


def test_map_to_range_learns_ids_only_in_training():
    layer = layer_of("MapToRange", ids(), 9)
    assert layer([7, 5, 7]).indices().tolist() == [1, 2, 1]
    layer.eval()
    assert layer([5, 6]).indices().tolist() == [2, 0]


def test_feature_sparse_to_dense():
    specs = [(name, schema.FeatureSpec(kind, ["p", "q"], [7, 8])) for name, kind in (("f", "FLOAT"), ("l", "ID_LIST"))]
    field = struct(f=schema.Map(np.int32, np.float32), l=schema.Map(np.int32, schema.List(np.int64)))
    record = schema.from_blob_list(field, [[1], [8], [0.5], [2], [9, 7], [1, 2], [4, 5, 6]])
    assert lists(layer_of("FeatureSparseToDense", field, specs)(record)) == [[[0, 0.5]], [[[1, 2], [0, 0]]], [4, 5, 6]]


def test_uniform_sampling_adds_other_ids():
    samples, chances = lists(layer_of("UniformSampling", ids(), 4, 8)([5, 2], rngs=KEY))
    assert samples[:2] == [5, 2] and len(set(samples) & set(range(8))) == 4
    assert chances == [0.5] * 4


def test_collectors_keep_rows_across_calls():
    x, window = floats(2, 2), layer_of("LastNWindowCollector", rows(2), 3)
    reservoir = layer_of("ReservoirSampling", struct(data=rows(2), object_id=ids()), 3)
    for _ in range(2):
        last, sample = window(x), reservoir({"data": x, "object_id": [1, 2]}, rngs=KEY)
    np.testing.assert_array_equal(last.last_n(), x[[1, 1, 0]])
    np.testing.assert_array_equal(sample.reservoir(), x)
    assert (last.num_visited(), sample.num_visited()) == (4, 2)
