import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import c2jax
from c2jax.cli import main
from c2jax.compat import current
from c2jax.compat.python import workspace
from c2jax.compat.python.predictor import mobile_exporter, predictor_exporter
from c2jax.demo import load_digits
from c2jax.io.databases import minidb
from c2jax.io.predictors import given_fill
from c2jax.values import Int8Tensor
from tests.nets import net, normal, op

NET = net(op("SpatialBN", "x scale bias mean var", "h", is_test=1), op("FC", "h w b", "y"))
TRAINED = {"scale": normal(2), "bias": normal(2, seed=1), "w": normal(3, 2), "b": normal(3)}
PARAMS = TRAINED | {"mean": normal(2, seed=2), "var": np.float32([1, 2])}
X = normal(4, 2, 1, 1)


@pytest.fixture(autouse=True)
def trained(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    current.commit(c2jax.run(NET, PARAMS | {"x": X}))
    yield
    workspace.ResetWorkspace()


@pytest.fixture
def predictor():
    meta = predictor_exporter.PredictorExportMeta(NET, TRAINED, ["x"], ["y"])
    predictor_exporter.save_to_db("minidb", "model.db", meta)
    return Path("model.db")


def assert_is_the_model(model):
    assert (model.inputs, model.outputs, model.params.keys()) == (["x"], ["y"], PARAMS.keys())
    np.testing.assert_allclose(model(X), c2jax.run(NET, PARAMS | {"x": X})["y"], atol=1e-5)


def cli(capsys, line):
    with pytest.raises(SystemExit) as stop:
        main(line.split())
    return stop.value.code, "".join(capsys.readouterr())


def test_a_predictor_file_has_the_running_statistics(predictor):
    assert_is_the_model(c2jax.load_model(predictor))
    assert_is_the_model(c2jax.load_model("."))
    want = workspace.FetchBlob("y")
    workspace.ResetWorkspace()
    created = predictor_exporter.prepare_prediction_net("model.db", "minidb")
    workspace.FeedBlob("x", X)
    workspace.RunNet(created)
    np.testing.assert_array_equal(workspace.FetchBlob("y"), want)


def test_a_mobile_export_has_the_running_statistics():
    nets = mobile_exporter.Export(workspace, NET, TRAINED)
    assert_is_the_model(c2jax.load_model(*(each.SerializeToString() for each in nets)))


@pytest.mark.parametrize("dtype", ["float32", "float64", "bool", "int16", "int32", "int64", "uint8", "S1"])
def test_an_init_net_keeps_the_dtype(dtype):
    want = c2jax.Workspace({"x": np.arange(6).reshape(2, 3).astype(dtype)}).fetch("x")
    np.testing.assert_array_equal(c2jax.run(net(given_fill("x", want)), {}).fetch("x"), want, strict=True)


@pytest.mark.parametrize("dtype", ["uint8", "int32"])
def test_an_init_net_holds_quantized_tensors(dtype):
    data, *rest = c2jax.run(net(given_fill("x", Int8Tensor(np.array([0, 200], dtype), 0.5, 3))), {})["x"]
    assert (data.tolist(), data.dtype, rest) == ([0, 200], dtype, [0.5, 3])


def test_a_checkpoint_beside_a_predict_net():
    Path("net.pb").write_bytes(NET.SerializeToString())
    minidb.write(Path("train.db"), [(b"0", b"\n\0")])  # a dataset, which is no part of the model
    c2jax.save_blobs(PARAMS | {"x": X, "w_momentum": TRAINED["w"]}, "weights")
    assert_is_the_model(c2jax.load_model("weights", "net.pb"))
    assert_is_the_model(c2jax.load_model("."))
    c2jax.save_blobs(TRAINED, "partial")
    with pytest.raises(c2jax.FormatError, match="several weight files"):
        c2jax.load_model(".")
    with pytest.raises(c2jax.FormatError, match="needs the weights 'mean', 'var', which are not in 'partial'"):
        c2jax.load_model("partial", "net.pb")


def test_detectron_weights_lack_the_device_scope():
    Path("w.pkl").write_bytes(pickle.dumps({"blobs": TRAINED, "cfg": ""}, 2))
    model = c2jax.load_model("w.pkl", net(op("FC", "gpu_0/data gpu_0/w gpu_0/b", "y")).SerializeToString())
    assert (model.inputs, list(model.params)) == (["gpu_0/data"], ["gpu_0/w", "gpu_0/b"])


def test_a_predictor_file_without_its_last_parameter(predictor):
    os.truncate(predictor, int(list(minidb.scan(predictor))[-1][0]))
    with pytest.raises(c2jax.FormatError, match=r"model\.db is cut short"):
        c2jax.load_model(predictor)


def test_a_predictor_file_may_not_touch_other_files():
    extra = net(op("Save", "w", db="other", db_type="minidb"))
    meta = predictor_exporter.PredictorExportMeta(NET, PARAMS, ["x"], ["y"], global_init_net=extra)
    predictor_exporter.save_to_db("minidb", "model.db", meta)
    with pytest.raises(c2jax.OperatorError, match="may not run code or touch files"):
        c2jax.load_model("model.db")
    assert os.listdir() == ["model.db"]


def test_the_command_reads_these_files(predictor, capsys):
    c2jax.save_blobs(PARAMS, "weights")
    for line, text in [("inspect model.db", "y float32[4,3]"), ("inspect weights", "6 blobs"), ("check model.db", "")]:
        status, output = cli(capsys, line)
        assert not status and text in output


def test_checking_a_model_touches_no_file(capsys):
    Path("net.pb").write_bytes(net(op("Save", "x", db="a", db_type="minidb"), op("Tanh", "x", "y")).SerializeToString())
    status, output = cli(capsys, "check net.pb --shape x=2")
    assert status and "touch files" in " ".join(output.split()) and os.listdir() == ["net.pb"]


@pytest.mark.parametrize("db_type", ["minidb", "lmdb"])
def test_records_written_by_hand_come_back(db_type):
    records = [(b"%03d" % i, b"v" * i) for i in range(150)]
    for mode, part in [("new", [(b"old", b"")]), ("new", records[:70]), ("write", records[70:])]:
        transaction = workspace.C.create_db(db_type, "db", workspace.C.Mode[mode]).new_transaction()
        for record in part:
            transaction.put(*record)
        del transaction
    cursor, found = workspace.C.create_db(db_type, "db", workspace.C.Mode.read).new_cursor(), []
    while cursor.valid():
        found.append((cursor.key(), cursor.value()))
        cursor.next()
    assert found == records


def test_a_script_resumes_exactly():
    step = net(op("Dropout", "w", "dropped mask", is_test=0), op("Add", "w dropped", "w"))

    def train():
        for _ in range(3):
            workspace.RunNetOnce(step)
        return workspace.FetchBlob("w")

    train()
    workspace.RunOperatorOnce(op("Save", "w", db="a", db_type="minidb"))
    want = train()
    workspace.ResetWorkspace()
    workspace.RunOperatorOnce(op("Load", "", "w", db="a", db_type="minidb"))
    np.testing.assert_array_equal(train(), want)


@pytest.mark.slow
def test_the_mnist_example():
    script = Path(__file__).parents[2] / "examples" / "mnist.py"
    subprocess.run([sys.executable, "-m", "c2jax", "exec", script, "out"], check=True)
    assert c2jax.load_blobs("out/checkpoint_00200.minidb").fetch("optimizer_iteration") == 200
    digits = load_digits()
    for path in ("out", "out/mnist_model.minidb"):
        guesses = np.argmax(c2jax.load_model(path)(digits["test_images"] / 16), axis=1)
        assert np.mean(guesses == digits["test_labels"]) > 0.9
