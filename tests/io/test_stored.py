"""Files that the first release wrote. Every later release must read them, so never write them again."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import c2jax
from c2jax.io.databases import DBReader
from c2jax.workspace import DEFAULT_STREAM, unwrap

STORED = Path(__file__).with_name("stored")
X = np.float32([[1, 0], [0, 1]])


def unpickled(name):
    return pickle.loads((STORED / name).read_bytes())


@pytest.mark.parametrize(
    "load", [lambda: c2jax.load_blobs(STORED / "checkpoint.minidb"), lambda: unpickled("workspace.pickle")]
)
def test_a_workspace_and_its_random_state(load):
    ws = load()
    assert (ws["w"].tolist(), ws["ids"].tolist(), ws["words"].tolist()) == ([[1, 2]], [2**40], [b"a", "é".encode()])
    assert unwrap(ws).streams[DEFAULT_STREAM].tolist() == [7, 1]


def test_a_checkpoint_knows_its_reader_and_its_length(tmp_path):
    assert c2jax.load_blobs(STORED / "checkpoint.minidb")["reader"] == DBReader("data.minidb", "minidb", b"24", 2, 1)
    data = (STORED / "checkpoint.minidb").read_bytes()
    (tmp_path / "cut").write_bytes(data[: data.index(b"reader") - 8])
    with pytest.raises(c2jax.FormatError, match="6 of 7 blobs"):
        c2jax.load_blobs(tmp_path / "cut")


def test_a_pickled_model():
    model = unpickled("model.pickle")
    assert (model.inputs, model(X).tolist()) == (["x"], [[1.5], [2.5]])


def test_training_resumes_with_a_net_of_gradient_operators(tmp_path):
    net = c2jax.load_net(STORED / "step.pb")
    assert "Gradient" in {op.type for op in net.op}
    folder = shutil.copytree(STORED / "training", tmp_path / "training")
    start = unpickled("workspace.pickle") | {"w": [[9.0, 9.0]]}  # the checkpoint's goes first
    result = c2jax.train(net, start, {"x": X}, epochs=2, batch_size=2, checkpoint=folder, progress=False)
    assert result.history["loss"].tolist() == [2, 1.625] and result.workspace["w"].tolist() == [[0.75, 1.75]]
    assert c2jax.training.load_checkpoint(STORED / "training")["w"].tolist() == [[0.875, 1.875]]
