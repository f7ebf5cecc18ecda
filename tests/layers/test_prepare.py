"""Batches in every form, padded for `jit`."""

import jax
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from flax import nnx

import c2jax
from c2jax import layers
from c2jax.build import schema
from tests.layers.models import assert_close, click_rows, clicks, floats, ids, model_of, rows, struct

WIDE = 2**62 + 1
ROWS = {
    "dense": [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]],
    "tags": [[WIDE, 2], None, [3]],
    "scored": [{7: 0.5}, {}, {8: 1.5, 9: 2.5}],
    "nested": [[[1], []], [], [[2, 3]]],
    "user": [{"age": 30}, {"age": 40}, {"age": 50}],
}
COLUMNS = {
    "dense": ROWS["dense"],
    "tags:lengths": [2, 0, 1],
    "tags:values": [WIDE, 2, 3],
    "scored:lengths": [1, 0, 2],
    "scored:values:keys": [7, 8, 9],
    "scored:values:values": [0.5, 1.5, 2.5],
    "nested:lengths": [2, 0, 1],
    "nested:values:lengths": [1, 0, 2],
    "nested:values:values": [1, 2, 3],
    "user:age": [30, 40, 50],
}


def features():
    lists = {"tags": schema.List(np.int64), "nested": schema.List(schema.List(np.int32))}
    return model_of(dense=rows(2), scored=schema.Map(np.int64, np.float32), user=struct(age=np.int32), **lists)[0]


def arrow():
    return pa.table(
        ROWS | {"scored": pa.array([list(x.items()) for x in ROWS["scored"]], pa.map_(pa.int64(), pa.float32()))}
    )


@pytest.mark.parametrize(
    "batch",
    [
        lambda: ROWS,
        lambda: [dict(zip(ROWS, row, strict=True)) for row in zip(*ROWS.values(), strict=True)],
        lambda: pd.DataFrame(ROWS | {"spare": list("abc")}, index=[5, 3, 9]),
        arrow,
        lambda: pa.concat_tables([arrow()[:1], arrow()[1:]]),
        lambda: arrow().to_batches()[0],
        lambda: arrow().to_pandas(),
    ],
)
def test_every_form_gives_the_same_blobs(batch):
    model = features()
    for each in batch(), model.prepare(batch()):
        assert {name: x.tolist() for name, x in model.to_blobs(each).items()} == COLUMNS


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tags": ["1 2", "", "3"]}, "field 'tags' takes a list for each example, but one is '1 2'. Split the text"),
        ({"tags": [1, 2, 3]}, "Put a lone item in a list"),
        ({"tags": [[1.5], [], []]}, "field 'tags:values' must be int64"),
        ({"user": {"age": [1, None, 3]}}, "'user:age' must be int32.* Some of its values are missing"),
        ({"user": {"age": [2**40] * 3}}, "'user:age' has values that do not fit in its int32"),
        ({"scored": [[1], [], []]}, "'scored:values' has the fields 'keys', 'values'"),
    ],
)
def test_a_column_that_does_not_fit_is_named(change, message):
    with pytest.raises(schema.SchemaError, match=message):
        features().prepare(ROWS | change)


def test_numbers_keep_their_values_or_their_bits():
    model, _ = model_of(flag=np.bool_, hash=np.int64, size=np.float32)
    size = pa.table({"size": pa.array([7.0, None]).dictionary_encode()})["size"]
    blobs = model.to_blobs({"flag": [1, 0], "hash": [2**64 - 1, 5], "size": size})
    np.testing.assert_equal(blobs, {"flag": [True, False], "hash": [-1, 5], "size": [7, np.nan]})


def test_buckets_and_narrow_ids_hash_alike_under_jit_beside_unread_text():
    model, x = model_of(scored=schema.Map(ids(), np.float32), narrow=schema.List(np.int32), note=str)
    weights = model.BucketWeighted(x.scored, bucket_boundaries=[1.0, 2.0]).bucket_weights
    model.variables["bucket_weighted/bucket_w"][...] = np.float32([1, 2, 3])
    weighted = schema.Map(x.scored.keys, weights, lengths_blob=x.scored.lengths)
    bags = (
        model.SparseLookup(weighted, 2, "WeightedSum"),
        model.SparseLookup(model.SparseFeatureHash(x.narrow, modulo=9), 2, "Sum"),
    )
    model.output_schema = model.Concat(schema.Tuple(*bags))
    batch = {"scored": [{1: 0.5, 2: 1.5, 3: 2.5}], "narrow": [[70000, 3]], "note": ["text"]}
    call = nnx.jit(lambda model, served, batch: [model(batch), served(batch)["output"]])
    assert_close(call(model, model.to_model(), model.prepare(batch)), [model(batch)] * 2)


def test_a_table_has_a_column_for_each_narrow_feature():
    model, x = model_of(age=rows(1), size=rows(1))
    model.output_schema = model.Concat(x)
    assert model(pd.DataFrame({"age": [1, 2], "size": [0.5, 1.5]})).tolist() == [[1, 0.5], [2, 1.5]]


def test_varying_lists_compile_once():
    model, traces = clicks(), []
    objective = nnx.jit(lambda model, batch: (traces.append(1), model.objective(batch))[1])
    for batch in [*(click_rows(40, seed) for seed in range(4)), click_rows(40) | {"tags": [[]] * 40}]:
        assert_close(objective(model, model.prepare(batch)), model.objective(batch))
    assert len(traces) == 1


def test_padding_changes_no_value_and_no_gradient():
    scored = schema.Map(ids(6), np.float32)
    model, x = model_of(
        a=schema.List(ids(6)), b=schema.List(ids(6)), scored=scored, below=schema.List(np.float32), y=rows()
    )
    weights = model.PositionWeighted(x.a).position_weights
    weighted = schema.Map(x.a.items, weights, lengths_blob=x.a.lengths)
    parts = [model.SparseLookup(x.a, 2, reducer) for reducer in ("Mean", "Max", "LogSumExp")]
    parts += [model.SparseLookup(x.scored, 2, "WeightedSum"), model.SparseLookup(weighted, 2, "PositionWeighted")]
    parts += [model.SparseLookup(model.MergeIdLists(struct(a=x.a, b=x.b)), 2, "Sum")]
    model.output_schema = model.Concat(schema.Tuple(*parts))
    model.add_loss(model.SumElements(model.Sin(model.output_schema)))
    model.add_loss(model.MarginRankLoss(struct(pos_prediction=x.y, neg_prediction=x.below), average_loss=True))
    model.add_loss(model.BPRLoss(struct(pos_prediction=x.y, neg_prediction=x.below)))
    batch = {"a": [[5, 1, 2], [], [3]], "b": [[1, 0], [4], []], "scored": [{1: 2.0}, {2: 0.5, 0: 3.0}, {}]}
    batch |= {"below": [[0.5], [], [1.0, 2.0]], "y": [0.1, 0.2, 1.5]}
    prepared, step = model.prepare(batch), nnx.value_and_grad(lambda model, batch: model.objective(batch))
    assert {len(x) for x in jax.tree.leaves([prepared[name]["values"] for name in batch.keys() - {"y"}])} == {256}
    assert_close(nnx.jit(step)(model, prepared), step(model, batch))
    assert_close(jax.jit(lambda served, batch: served(batch))(model.to_model(), prepared)["output"], model(batch))


def test_a_list_whose_padding_would_show_is_not_padded():
    model, x = model_of(shown=schema.List(ids()), largest=schema.List(np.float32), hidden=schema.List(ids()))
    model.output_schema = schema.Tuple(model.SparseLookup(x.shown, 2, "None"), model.SparseLookup(x.hidden, 2, "Sum"))
    model.add_loss(model.ReduceFrontMax(x.largest.items))
    batch = {"shown": [[1, 2]], "largest": [[1.0, 3.0]], "hidden": [[3]]}
    assert [len(each["values"]) for each in model.prepare(batch).values()] == [2, 2, 256]
    ask = nnx.jit(lambda model, batch: model(batch, outputs=x.hidden.items))
    with pytest.raises(c2jax.BlobError, match=r"'hidden:values' is padded, but .* pad=False"):
        ask(model, model.prepare(batch))
    assert ask(model, model.prepare(batch, pad=False)).tolist() == [3]


def test_layers_with_bounded_sizes_run_under_jit():
    spec = schema.FeatureSpec("FLOAT", ["p", "q"], [4, 9])
    lists = {"a": schema.List(np.int64), "b": schema.List(np.int64), "floats": schema.Map(np.int32, np.float32)}
    model, x = model_of(**lists, x=rows(2), some=rows(dtype=np.int32))

    def bag(record):
        return model.SparseLookup(model.SparseFeatureHash(record, modulo=50), 2, "Sum")

    model.output_schema = struct(
        merged=bag(model.MergeIdLists(struct(a=x.a, b=x.b))),
        whole=bag(model.SparseDropoutWithReplacement(x.a, 0.5, 0, 0, WIDE + 5)),
        single=bag(model.SparseItemwiseDropoutWithReplacement(x.b, 0.5, 0, 0, 7)),
        dense=model.FeatureSparseToDense(x, [("floats", spec)]).floats,
        drawn=model.UniformSampling(x.some, 6, 20).samples,
        last=model.LastNWindowCollector(x.x, 6).last_n,
    )
    batch = {"a": [[WIDE, 1], [], [2, 2], [5]], "b": [[WIDE], [3, 4], [], [6, 5]], "x": floats(4, 2), "some": [1, 2]}
    batch["floats"] = [{9: 1.0}, {}, {4: 2.0, 5: 3.0}, {}]
    twin, call = nnx.clone(model), nnx.jit(lambda model, batch, key: model(batch, key=key))
    for key in jax.random.split(jax.random.key(0)):
        assert_close(call(model, model.prepare(batch), key), twin(batch, key=key))
    assert_close(nnx.state(model), nnx.state(twin))


def test_a_reservoir_under_jit_keeps_an_even_sample():
    model, x = model_of(data=rows())
    model.output_schema = model.ReservoirSampling(x, 200).reservoir
    call = nnx.jit(lambda model, data, key: model(data, key=key))
    for start in range(0, 2000, 250):
        kept = np.asarray(call(model, np.arange(start, start + 250, dtype=np.float32), jax.random.key(start)))
    assert len(set(kept)) == 200
    assert np.histogram(kept, 4, (0, 2000))[0].min() > 30
    assert model.variables["reservoir_sampling/num_visited"][...] == 2000


def test_flax_shows_the_layers_in_order():
    model, order = clicks(), ["SparseFeatureHash", "SparseLookup", "Concat", "FC"]
    batch = model.prepare(click_rows(4))
    table = nnx.tabulate(model, batch, console_kwargs={"width": 300})
    for text in table, repr(model), repr(nnx.merge(*nnx.split(model))):
        assert sorted(order, key=text.index) == order
    assert "BatchLRLoss" in nnx.tabulate(model, batch, method="objective", console_kwargs={"width": 300})
    assert not model._is_tabulated
    assert model.NoOptim is layers.parameters.NoOptim
