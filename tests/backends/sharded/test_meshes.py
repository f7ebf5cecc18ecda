"""Devices and meshes, on the four virtual CPU devices that conftest.py asks for."""

import jax
import numpy as np
import pytest

from benchmarks.collectives import peak_bytes
from c2jax import DeviceError, Model, OperatorError, Workspace, as_function, gradients, run
from c2jax.build import brew, optimizer
from c2jax.build.model_helper import ModelHelper
from c2jax.errors import MissingBlobError
from tests.nets import compilations, net, normal, op, programs

MESH = jax.make_mesh((4,), ("batch",), devices=jax.devices("cpu"))
DOUBLE = net(
    op("Add", "x x", "y"), op("Unique", "ids", "u"), op("Add", "u u", "v"), op("ConstantFill", "", "c", shape=[2])
)
RELU = net(op("FC", "x w b", "h"), op("Relu", "h", "y"), outputs="y")


def shard_rows(array):
    return [len(shard.data) for shard in array.addressable_shards]


def assert_same(got, want):
    assert got.keys() == want.keys()
    for name in want.keys() - {"iteration_mutex"}:
        np.testing.assert_allclose(got.fetch(name), want.fetch(name), rtol=1e-4, atol=1e-5, err_msg=name)


def convnet():
    model = ModelHelper("convnet")
    x = brew.spatial_bn(model, brew.conv(model, "x", "conv", 2, 4, 3, no_bias=True), "bn", 4, is_test=False)
    x = brew.dropout(model, brew.relu(model, x, x), "dropped", is_test=False)
    model.net.SoftmaxWithLoss([brew.fc(model, x, "fc", 36, 3), "label"], ["prob", "loss"])
    model.AddGradientOperators(["loss"])
    optimizer.build_sgd(model, 0.1, momentum=0.9)
    return model


def recommender(rows, width, build=optimizer.build_adagrad):
    model = ModelHelper("recommender")
    table = model.param_init_net.UniformFill([], "table", shape=[rows, width])
    model.AddParameter(table)
    pooled = model.net.SparseLengthsSum([table, "ids", "lengths"], "pooled")
    model.net.SoftmaxWithLoss([brew.fc(model, pooled, "fc", width, 3), "label"], ["prob", "loss"])
    model.AddGradientOperators(["loss"])
    build(model, 0.1)
    return model


def bags(seed, rows):
    rng = np.random.default_rng(seed)
    lengths, label = rng.integers(0, 6, 8, np.int32), rng.integers(0, 3, 8, np.int32)
    return {"ids": rng.integers(0, rows, lengths.sum()), "lengths": lengths, "label": label}


@pytest.mark.parametrize("named", [True, False])
def test_a_run_stays_on_its_device_through_host_operators(named):
    device, blobs = jax.devices("cpu")[2], Workspace({"x": [1.0], "ids": np.int32([3, 3])})
    ws = run(DOUBLE, blobs, device="cpu:2") if named else run(DOUBLE, blobs.to(device) | {"x": [1.0]})
    assert all(ws[name].devices() == {device} for name in ["y", "u", "v", "c", "ids"])
    assert run(DOUBLE, ws)["y"].devices() == {device}


@pytest.mark.parametrize("name", ["cpu:4", "tpu", "quantum:0", "cpu:-1", 0])
def test_a_missing_device_is_never_replaced(name):
    for attempt in Workspace().to, Model(RELU, {}).to, lambda device: run(RELU, {}, device=device):
        with pytest.raises(DeviceError, match=r"no device .* JAX has|is not a device"):
            attempt(name)


def test_a_split_batch_trains_as_a_whole_one_and_compiles_once():
    model = convnet()
    one = many = run(model.param_init_net, Workspace(seed=1))
    batches = [{"x": normal(8, 2, 5, 5, seed=i), "label": np.arange(8, dtype=np.int32) % 3} for i in range(3)]
    for batch in batches:
        one = run(model.net, one | batch, keep=["loss"])
    many = run(model.net, many | batches[0], keep=["loss"], mesh=MESH, split=["x", "label"])
    with compilations() as seen:
        for batch in batches[1:]:
            many = run(model.net, many | batch, keep=["loss"], mesh=MESH, split=["x", "label"])
    assert not seen
    assert shard_rows(many["x"]) == [2] * 4 and shard_rows(many["conv_w"]) == [4] * 4
    assert_same(many, one)


@pytest.mark.parametrize("table", [[], ["table"]])
@pytest.mark.slow
def test_ragged_ids_train_as_on_one_device(table):
    model = recommender(12, 4, lambda model, rate: optimizer.build_sgd(model, rate, momentum=0.5))
    one = many = run(model.param_init_net, Workspace(seed=1))
    for batch in (bags(seed, 12) for seed in range(3)):
        one = run(model.net, one | batch)
        many = run(model.net, many | batch, mesh=MESH, split=[*batch, *table])
    assert shard_rows(many["table"]) == shard_rows(many["table_momentum"]) == [3 if table else 12] * 4
    assert_same(many, one)


def test_each_of_several_tables_is_updated_and_checked():
    step = net(*(op("SparseAdagrad", f"t{i} m{i} ids{i} g lr", f"t{i} m{i}") for i in range(2)))
    blobs = {f"{name}{i}": normal(8, 2, seed=i) ** 2 for name in "tm" for i in range(2)}
    blobs |= {"ids0": [1, 7, 1], "ids1": [0, 3, 4], "g": normal(3, 2), "lr": [-0.1]}
    assert_same(run(step, blobs, mesh=MESH, split=["t0"]), run(step, blobs))
    for name in "ids0", "ids1":
        with pytest.raises(OperatorError, match=f"{name}.*index 8 is out of range"):
            run(step, blobs | {name: [0, 8, 1]}, mesh=MESH, split=["t0"])


def test_no_device_ever_holds_a_whole_table():
    rows, width = 2**16, 16
    model, batch = recommender(rows, width), bags(0, rows)
    with programs() as seen:
        ws = run(model.param_init_net, Workspace(seed=1), mesh=MESH, split=["table"])
        ws = run(model.net, ws | batch, mesh=MESH, split=batch, donate=True)
    peaks = list(map(peak_bytes, seen))
    assert shard_rows(ws["table"]) == shard_rows(ws["table_squared_sum"]) == [rows // 4] * 4
    assert len(peaks) == 2 and max(peaks) < 0.55 * rows * width * 4  # a quarter each of the table and of its state


def test_a_model_runs_on_a_device_and_on_a_mesh():
    model, x = Model(RELU, {"w": normal(3, 2), "b": normal(3)}), normal(8, 2)
    moved, spread = model.to("cpu:1")(x), model.to(MESH).with_params({"b": normal(3)})(x)
    assert moved.devices() == {jax.devices("cpu")[1]} and shard_rows(spread) == [2] * 4
    np.testing.assert_allclose(moved, model(x), rtol=1e-5)
    np.testing.assert_allclose(spread, model(x), rtol=1e-5)


def test_a_model_splits_the_tables_that_it_is_told_to():
    model = Model(net(op("SparseLengthsSum", "table ids lengths", "y")), {"table": normal(12, 2)})
    spread, batch = model.to(MESH, split=["table"]), bags(0, 12)
    assert shard_rows(spread.params["table"]) == [3] * 4
    np.testing.assert_allclose(spread(batch["ids"], batch["lengths"]), model(batch["ids"], batch["lengths"]), atol=1e-6)


def test_what_cannot_be_split_says_why():
    blobs = {"x": normal(6, 2), "w": normal(3, 2), "b": normal(3)}
    with pytest.raises(DeviceError, match=r"6 rows of 'x' do not divide among 4 devices. Give it 4 or 8 rows"):
        run(RELU, blobs, mesh=MESH, split=["x"])
    with pytest.raises(MissingBlobError, match="no blob 'X' to split"):
        run(RELU, blobs, mesh=MESH, split=["X"])
    with pytest.raises(DeviceError, match="no mesh to split"):
        run(RELU, blobs, split=["x"])


@pytest.mark.parametrize("kind", [jax.sharding.AxisType.Explicit, jax.sharding.AxisType.Auto])
@pytest.mark.cpu
def test_nets_run_inside_an_ambient_mesh(kind):
    dense = net(op("FC", "x w b", "y"), op("Reshape", "y", "y old", shape=[-1]), outputs="y")
    x, weights = normal(8, 3), {"w": normal(2, 3), "b": normal(2)}
    want, mesh = run(dense, weights | {"x": x}).fetch("y"), jax.make_mesh((4,), ("batch",), (kind,))
    with jax.set_mesh(mesh):
        for fed in x, jax.numpy.asarray(x), jax.device_put(x, jax.P("batch")):
            blobs, model = weights | {"x": fed}, Model(dense, weights)
            for got in (
                run(dense, blobs)["y"],
                run(dense, blobs, mesh=mesh, split=["x"])["y"],
                as_function(dense)(blobs)["y"],
                model(fed),
                jax.jit(model)(fed),
            ):
                np.testing.assert_allclose(got, want, atol=1e-5)
            np.testing.assert_allclose(gradients(dense, blobs, ["y"], ["b"])["b"], [8, 8])
            assert (model(fed) + 1).shape == (run(dense, blobs)["y"] * 2).shape  # JAX takes the results as its own


def test_a_model_runs_inside_shard_map():
    model, x = Model(net(op("FC", "x w b", "y")), {"w": normal(2, 3), "b": normal(2)}), normal(8, 3)
    mapped = jax.shard_map(model, mesh=MESH, in_specs=jax.P("batch"), out_specs=jax.P("batch"))
    got = jax.jit(mapped)(jax.device_put(x, jax.NamedSharding(MESH, jax.P("batch"))))
    np.testing.assert_allclose(got, model(x), atol=1e-5)
