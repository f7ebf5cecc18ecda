import os
import sys

import numpy as np
import pytest

import c2jax
from c2jax.io.databases import backend
from c2jax.io.files import root_folder
from c2jax.io.tensors import encode_chunks
from c2jax.proto.caffe2_pb2 import TensorProtos
from tests.nets import compilations, net, normal, op

DB = {"db": "a", "db_type": "minidb"}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["minidb", "lmdb"])
def dataset(request, tmp_path):
    """The arguments for a database of five examples: two floats, and a label."""
    examples = [[*encode_chunks(np.float32([i, -i])), *encode_chunks(np.array(i, np.int32))] for i in range(5)]
    records = [(b"%d" % i, TensorProtos(protos=protos).SerializeToString()) for i, protos in enumerate(examples)]
    backend(request.param).write(tmp_path / "data", records)
    return {"db": "data", "db_type": request.param}


def run(*ops, on=None, **keywords):
    return c2jax.run(net(*ops), on or {}, **keywords)


def steps(train, workspace, count):
    for _ in range(count):
        workspace = c2jax.run(train, workspace)
    return workspace


@pytest.mark.parametrize("db_type", ["minidb", "lmdb"])
def test_save_then_load_within_one_net(db_type):
    db = {"db": "a", "db_type": db_type}
    ops = op("Relu", "x", "y"), op("Save", "y", **db), op("Load", load_all=1, add_prefix="old/", **db)
    result = run(*ops, op("Add", "old/y x", "z"), on={"x": [-1.0, 2.0]}, keep=["z"], donate=True)
    assert list(result) == ["x", "z"] and result.fetch("z").tolist() == [-1, 4]


def test_names_change_on_the_way():
    run(op("Save", "gpu_0/w b", strip_prefix="0/", **DB), on={"gpu_0/w": [1.0], "b": [2.0]})
    assert list(c2jax.load_blobs("a")) == ["w", "b"]
    assert run(op("Load", "", "bias", source_blob_names=["b"], **DB)) == {"bias": [2.0]}
    assert run(op("Load", "", "m/w", load_all=1, add_prefix="m/", **DB)) == {"m/w": [1.0], "m/b": [2.0]}
    assert run(op("Load", "", "w other", allow_incomplete=1, **DB)) == {"w": [1.0]}


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (op("Load", "", "weigth", **DB), r"a lacks 'weigth' \(did you mean 'weight'"),
        (op("Load", "", "weight weight", **DB), "more than once"),
        (op("Load", load_all=1, dbs=["a", "a"], db_type="minidb"), "more than once in a, a"),
        (op("Load", load_all=1, db="absent", db_type="minidb"), "absent"),
        (op("Save", "x", db="a", db_type="protodb"), "Use db_type 'minidb', 'lmdb' or 'leveldb'"),
        (op("Save", "x", db_type="minidb"), "needs the argument 'db'"),
        (op("Save", "nothing", **DB), "no blob 'nothing'"),
        (op("Checkpoint", "x", **DB), "one int64"),
    ],
)
def test_errors_say_where_and_why_and_lose_nothing(bad, cause):
    c2jax.save_blobs({"weight": [1.0]}, "a")
    workspace = c2jax.Workspace({"x": [-1.0]})
    with pytest.raises(c2jax.OperatorError, match=f"operator 1, {bad.type}.*{cause}"):
        run(op("Relu", "x", "x"), bad, on=workspace, donate=True)
    assert workspace == {"x": [-1.0]} and c2jax.load_blobs("a") == {"weight": [1.0]}


def test_files_lie_in_the_root_folder():
    os.mkdir("root")
    exists = op("DBExists", "", "found", db_name="a", db_type="minidb")
    token = root_folder.set("root")
    try:
        assert run(op("Save", "x", **DB), exists, on={"x": [1.0]})["found"]
    finally:
        root_folder.reset(token)
    assert os.listdir("root") == ["a"] and not run(exists)["found"]


def test_checkpoint_saves_every_few_steps_and_compiles_once():
    train = net(op("Iter", "i", "i"), op("Checkpoint", "i", db="at_%03lld", db_type="minidb", every=2))
    workspace = steps(train, {"i": np.int64([0])}, 1)
    with compilations() as seen:
        steps(train, workspace, 4)
    assert sorted(os.listdir()) == ["at_002", "at_004"] and not seen


def test_gradients_reach_across_a_save():
    ops = op("Relu", "x", "y"), op("Save", "y", **DB), op("ReluGradient", "y dy", "dx")
    assert run(*ops, on={"x": [-1.0, 2.0], "dy": [3.0, 4.0]}).fetch("dx").tolist() == [0, 4]


@pytest.mark.parametrize("how", ["load_blobs", "load_all", "by name"])
def test_resumed_training_continues_exactly(dataset, how):
    train = net(
        op("Iter", "i", "i"),
        op("TensorProtosDBInput", "reader", "x label", batch_size=3),
        op("Dropout", "w", "dropped mask", is_test=0),
        op("Add", "dropped x", "w", broadcast=1),
        op("Checkpoint", "i w reader", db="at_%d", db_type="minidb", every=2),
    )
    start = c2jax.Workspace({"i": np.int64([0]), "w": normal(8, 3, 2)}, seed=7)
    straight = steps(train, run(op("CreateDB", "", "reader", **dataset), on=start), 5)
    load = op("Load", "", "i w reader" * (how == "by name"), load_all=how == "load_all", db="at_2", db_type="minidb")
    resumed = steps(train, c2jax.load_blobs("at_2") if how == "load_blobs" else run(load), 3)
    np.testing.assert_array_equal(resumed["w"], straight["w"])


def test_loading_an_input_in_each_step_does_not_repeat_the_draws():
    c2jax.save_blobs(c2jax.Workspace({"x": np.ones(64, np.float32)}, seed=1), "a")
    train = net(op("Load", "", "x", **DB), op("Dropout", "x", "y mask", is_test=0))
    first = steps(train, {}, 1)
    assert not np.array_equal(first["y"], steps(train, first, 1)["y"])


@pytest.mark.parametrize(
    ("shards", "size", "labels"),
    [({}, 3, [[0, 1, 2], [3, 4, 0]]), ({}, 0, [0, 1]), ({"num_shards": 2, "shard_id": 1}, 3, [[1, 3, 1], [3, 1, 3]])],
)
def test_batches_wrap_around(dataset, shards, size, labels):
    workspace = run(op("CreateDB", "", "reader", **dataset, **shards))
    for want in labels:
        workspace = run(op("TensorProtosDBInput", "reader", "x label", batch_size=size), on=workspace)
        assert workspace.fetch("label").tolist() == workspace.fetch("x")[..., 0].tolist() == want


@pytest.mark.parametrize("db_type", ["minidb", "lmdb"])
def test_a_missing_dataset_is_reported_when_it_is_opened(db_type):
    with pytest.raises(c2jax.OperatorError, match="No such file or directory: 'absent'"):
        run(op("CreateDB", "", "reader", db="absent", db_type=db_type))


def test_each_field_needs_an_output(dataset):
    with pytest.raises(c2jax.OperatorError, match="has 2 tensors"):
        run(op("CreateDB", "", "reader", **dataset), op("TensorProtosDBInput", "reader", "x"))


def test_a_dataset_that_is_cut_short(dataset):
    path = "data/data.mdb" if dataset["db_type"] == "lmdb" else "data"
    os.truncate(path, os.path.getsize(path) - 3)
    with pytest.raises(c2jax.OperatorError, match=r"data is.*cut short"):
        run(op("CreateDB", "", "reader", **dataset), op("TensorProtosDBInput", "reader", "x label", batch_size=5))


def test_lmdb_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "lmdb", None)
    with pytest.raises(c2jax.OperatorError, match=r"c2jax\[lmdb\]"):
        run(op("Save", "x", db="a", db_type="lmdb"), on={"x": [1.0]})


def test_a_model_touches_no_file():
    with pytest.raises(c2jax.OperatorError, match="may not run code or touch files"):
        c2jax.Model(net(op("Load", "", "w", **DB), op("Add", "x w", "y")), {})([1.0])
