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
