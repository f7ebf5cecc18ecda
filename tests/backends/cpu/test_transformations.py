"""A convolutional net that has native kernels does all that JAX can do with the same net written in jax.numpy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import c2jax
from c2jax.export.stablehlo import export_stablehlo
from c2jax.layers.imported import ImportedModel
from tests.backends.cpu.kernels.compare import needs_kernels
from tests.nets import net, normal, op

pytestmark = needs_kernels

NET = net(
    op("Conv", "x w b", "conv", kernel=3, pad=1),
    op("Relu", "conv", "conv"),
    op("MaxPool", "conv", "pool", kernel=2, stride=2),
    op("FC", "pool v c", "scores"),
    op("Tanh", "scores", "y"),
    outputs="y",
)
PARAMS = {"w": normal(16, 8, 3, 3) / 8, "b": normal(16), "v": normal(32, 256) / 32, "c": normal(32)}
X = normal(4, 8, 8, 8)
MESH = Mesh(np.array(jax.devices("cpu")), "batch")
FUNCTION = c2jax.as_function(NET)


def ours(params, x):
    return FUNCTION({**params, "x": x})["y"]


def by_hand(params, x):
    conv = jax.nn.relu(jax.lax.conv(x, params["w"], (1, 1), "SAME") + params["b"][:, None, None])
    pool = conv.reshape(len(x), 16, 4, 2, 4, 2).max((3, 5))
    return jnp.tanh(pool.reshape(len(x), -1) @ params["v"].T + params["c"])


def gradient(f):
    return jax.grad(lambda params, x: jnp.sum(f(params, x) ** 2))


def for_each_image(f):
    return lambda params, x: jax.vmap(f, (None, 0))(params, x[:, None])


def forward(f):
    return lambda params, x: jax.jvp(f, (params, x), (params, x[::-1]))[1]


def sharded(f):
    rows = NamedSharding(MESH, PartitionSpec("batch"))
    return lambda params, x: f(params, jax.lax.with_sharding_constraint(x, rows))


def mapped(f):
    rows = PartitionSpec("batch")
    return jax.shard_map(f, mesh=MESH, in_specs=(PartitionSpec(), rows), out_specs=rows)


def has_our_calls(text):
    return "@c2jax_" in text


def assert_close(got, want):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5 * np.abs(b).max(), rtol=0), got, want)


CASES = {
    "call": lambda f: f,
    "grad": gradient,
    "vmap": for_each_image,
    "vmap of grad": lambda f: for_each_image(gradient(f)),
    "jvp": forward,
    "jvp of grad": lambda f: forward(gradient(f)),
    "grad of grad": lambda f: gradient(lambda params, x: gradient(f)(params, x)["w"]),
    "grad on a mesh": lambda f: gradient(sharded(f)),
    "grad of shard_map": lambda f: gradient(mapped(f)),
}


@pytest.mark.parametrize("name", CASES)
def test_transformation(name):
    lowered = jax.jit(CASES[name](ours)).lower(PARAMS, X)
    assert has_our_calls(lowered.as_text()) or name not in ("call", "grad")
    assert_close(lowered.compile()(PARAMS, X), jax.jit(CASES[name](by_hand))(PARAMS, X))


def test_a_model_under_vmap_and_on_a_mesh():
    model, want = c2jax.Model(NET, PARAMS), by_hand(PARAMS, X)
    assert "C++" in str(model.plan(X))
    assert_close(model(X), want)
    assert_close(jax.jit(jax.vmap(model))(X[:, None])[:, 0], want)
    assert_close(model(jax.device_put(X, NamedSharding(MESH, PartitionSpec("batch")))), want)
    assert_close(c2jax.run(NET, {**PARAMS, "x": X}, mesh=MESH, split=["x"])["y"], want)


def test_a_flax_layer_has_the_kernels_and_their_gradients():
    graph, state = nnx.split(ImportedModel(c2jax.Model(NET, PARAMS)))
    lowered = jax.jit(gradient(lambda state, x: nnx.merge(graph, state)(x))).lower(state, X)
    assert has_our_calls(lowered.as_text())
    found = {path[-1]: leaf[...] for path, leaf in nnx.to_flat_state(lowered.compile()(state, X))}
    assert_close(found, jax.jit(gradient(by_hand))(PARAMS, X))


@pytest.mark.parametrize("kind", ["function", "gradient", "model"])
def test_what_jax_exports_holds_no_call_of_ours(kind):
    model = c2jax.Model(NET, PARAMS)
    function = jax.jit({"function": ours, "gradient": gradient(ours), "model": lambda params, x: model(x)}[kind])
    want = function(PARAMS, X)  # whatever this caches must not reach the export
    exported = jax.export.export(function)(PARAMS, X)
    assert not has_our_calls(exported.mlir_module())
    assert_close(exported.call(PARAMS, X), want)


def test_an_exported_file_holds_no_call_of_ours(tmp_path):
    export_stablehlo(c2jax.Model(NET, PARAMS), tmp_path / "net", {"x": X})
    exported = jax.export.deserialize(bytearray((tmp_path / "net").read_bytes()))
    assert not has_our_calls(exported.mlir_module())
    assert_close(exported.call({"x": X[:3]})["y"], by_hand(PARAMS, X[:3]))
