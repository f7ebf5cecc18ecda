"""Features of 64 bits train in Flax as the nets serve them."""

import numpy as np
import pytest
from flax import nnx

import c2jax
from c2jax import layers
from c2jax.build import schema
from tests.layers.models import model_of

BATCH = {"x": {"lengths": np.int32([2, 1]), "values": np.int64([2**40 + 1, 2**40 + 2, 2**33])}}
predict = nnx.jit(lambda model, batch: model.predict(batch).y())


@pytest.mark.parametrize(
    "how", [{}, {"use_hashing": False}, {"use_hashing": False, "use_divide_mod": True, "divisor": 7}]
)
def test_hashed_ids_pick_the_rows_that_the_predict_net_picks(how):
    model, inputs = model_of(x=schema.List(np.int64))
    hashed = model.SparseFeatureHash(inputs.x, modulo=1000, **how)
    model.output_schema = schema.Struct(("y", model.SparseLookup(hashed, 2, "Sum")))
    served = c2jax.run(layers.generate_predict_net(model), model.to_workspace() | model.to_blobs(BATCH))
    want = served[model.output_schema.y()]
    np.testing.assert_allclose(model.predict(BATCH).y(), want, rtol=1e-6)
    np.testing.assert_allclose(predict(model, model.prepare(BATCH)), want, rtol=1e-6)
    np.testing.assert_allclose(
        nnx.value_and_grad(lambda model: model(BATCH).y().sum())(model)[0], want.sum(), rtol=1e-5
    )
    with pytest.raises(schema.SchemaError, match=r"model\.prepare\(batch\)"):
        predict(model, BATCH)


def test_int32_ids_need_no_preparing():
    model, inputs = model_of(x=schema.List(np.int32))
    model.output_schema = schema.Struct(("y", model.IndexHash(inputs.x.items, 1, modulo=1000, output_dtypes=np.int32)))
    ids = np.int32([1, 2, 3])
    got = predict(model, {"x": {"lengths": np.int32([3]), "values": ids}})
    np.testing.assert_array_equal(got, c2jax.ops.index_hash(ids, modulo=1000))


def test_timestamps_are_subtracted_whole():
    model, inputs = model_of(now=np.float64, then=np.float64)
    model.output_schema = schema.Struct(("y", model.Sub(inputs, 1, output_dtypes=np.float64)))
    batch = {"now": np.float64([1.7e9 + 30]), "then": np.float64([1.7e9])}
    assert predict(model, model.prepare(batch)).tolist() == [30]
    with pytest.raises(schema.SchemaError, match="prepare"):
        predict(model, batch)


def test_a_variable_does_not_wrap_around():
    model, inputs = model_of(x=schema.List(np.int64))
    model.SparseFeatureHash(inputs.x, modulo=10, use_hashing=False, use_divide_mod=True, divisor=2**32 + 1)
    with pytest.raises(c2jax.BlobError, match="jax_enable_x64"):
        model.to_workspace()


def test_a_large_integer_is_not_cast_once_narrowed():
    model, inputs = model_of(t=np.int64)
    model.output_schema = schema.Struct(("y", model.Cast(inputs.t, 1, to=1, output_dtypes=np.float32)))
    assert predict(model, model.prepare({"t": np.int64([2**40])})).tolist() == [2**40]
    with pytest.raises(schema.SchemaError, match="prepare"):
        predict(model, {"t": np.int64([2**40])})
