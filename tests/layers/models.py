"""Small models for the tests of layers."""

import jax
import numpy as np

import c2jax
from c2jax import layers
from c2jax.build import schema
from c2jax.build.optimizer import SgdOptimizer

RATE = 0.5


def struct(**fields):
    return schema.Struct(*fields.items())


def rows(*shape, dtype=np.float32):
    return schema.Scalar((dtype, shape))


def ids(limit=4):
    return schema.Scalar(np.int64, metadata=schema.Metadata(categorical_limit=limit))


def floats(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def model_of(extra=None, **fields):
    model = layers.LayerModelHelper("model", struct(**fields), extra)
    model.default_optimizer = SgdOptimizer(RATE)
    return model, model.input_feature_schema


def trained(model, batch):
    """The workspace after one run of the train net, from the values of the model's variables."""
    model.set_initialize_params(False)
    init_net, train_net = layers.generate_training_nets(model)
    start = c2jax.run(init_net, {}) | model.to_workspace()
    return c2jax.run(train_net, start | model.to_blobs(batch), keep=model.output_schema.field_blobs())


def assert_close(got, want):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5), got, want)


def clicks(rows_in_table=100):
    """Hashed tags, a dense feature and a label."""
    model, inputs = model_of(struct(label=rows()), tags=schema.List(np.int64), dense=rows(2))
    bag = model.SparseLookup(model.SparseFeatureHash(inputs.tags, modulo=rows_in_table), 3, "Sum")
    logit = model.FC(model.Concat(struct(bag=bag, dense=inputs.dense)), 1)
    model.output_schema = struct(click=model.Sigmoid(logit))
    model.add_loss(model.BatchLRLoss(struct(logit=logit, label=model.trainer_extra_schema.label)))
    return model


def click_rows(count, seed=0):
    """Lists of lists. A row is clicked if it has the first of eight wide ids."""
    rng = np.random.default_rng(seed)
    tags = [(2**40 + rng.integers(8, size=rng.integers(5))).tolist() for _ in range(count)]
    dense = rng.normal(size=(count, 2)).astype(np.float32)
    return {"tags": tags, "dense": dense, "label": np.float32([2**40 in row for row in tags])}
