"""Training on a mesh, in one process and in two. Run as a module, this file is one of the two."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import c2jax
from c2jax.build import brew, optimizer
from c2jax.build.model_helper import ModelHelper
from c2jax.training import load_checkpoint, store
from tests.nets import net, normal, op

HEARTBEAT = 10  # seconds


def fit(mesh=None, **options):
    model, rng = ModelHelper("recommender"), np.random.default_rng(0)
    model.AddParameter(model.param_init_net.UniformFill([], "table", shape=[12, 4]))
    pooled = model.net.SparseLengthsSum(["table", "ids", "lengths"], "pooled")
    model.net.SoftmaxWithLoss([brew.fc(model, pooled, "fc", 4, 3), "label"], ["prob", "loss"])
    model.AddGradientOperators(["loss"])
    optimizer.build_adagrad(model, 0.1)
    lengths = rng.integers(0, 6, 19, np.int32)
    data = {"ids": rng.integers(0, 12, lengths.sum()), "lengths": lengths, "label": lengths % 3}
    options = {"data": data, "epochs": 2, "eval_net": net(*model.Proto().op[:3]), "eval_data": data} | options
    start, split = c2jax.run(model.param_init_net, {}), ["table"] if mesh else []
    return c2jax.train(model.net, start, batch_size=8, ragged={"ids": "lengths"}, mesh=mesh, split=split, **options)


def assert_same(folder, want):
    got, log = store.load(folder, None)
    for name in "table", "table_squared_sum", "fc_w":
        np.testing.assert_allclose(got[name], want.workspace[name], rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(log.history["loss"], want.history["loss"], rtol=1e-4)
    np.testing.assert_allclose(log.evaluations["loss"], want.evaluations["loss"], rtol=1e-4)


@pytest.fixture(scope="module")
def alone():
    return fit()


@pytest.mark.slow
def test_a_run_resumes_on_another_number_of_devices(alone, tmp_path):
    for epochs, count in (1, 4), (2, 2):
        mesh = jax.make_mesh((count,), ("batch",), devices=jax.devices("cpu")[:count])
        result = fit(mesh, epochs=epochs, checkpoint=tmp_path)
        assert len(result.workspace["table_squared_sum"].addressable_shards[0].data) == 12 // count
    assert_same(tmp_path, alone)
    assert load_checkpoint(tmp_path)["table"].shape == (12, 4)


def pair(folder, task):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = [sys.executable, "-m", "tests.training.test_hosts", address, str(folder), task]
    processes = [subprocess.Popen([*command, rank], cwd=Path(__file__).parents[2]) for rank in "01"]
    try:
        second = processes[1].wait(240)
        return processes[0].wait(HEARTBEAT + 30), second
    finally:
        for process in processes:
            process.kill()


@pytest.mark.slow
def test_two_processes_survive_a_kill_and_equal_one(alone, tmp_path):
    survivor, killed = pair(tmp_path, "die")
    assert killed == -signal.SIGKILL and survivor != 0
    assert store.load(tmp_path, None)[1].epoch_ends == [2]
    assert pair(tmp_path, "resume") == (0, 0)
    assert_same(tmp_path, alone)


def refuse_bad_input(mesh, rank):
    relu, unique = net(op("Relu", "x", "y")), net(op("Unique", "x", "y"))
    for step, rows, split, message in [
        (unique, 2, ["x"], "runs on the host"),
        (relu, 3, ["x"], "do not divide"),
        (relu, 2 + 2 * rank, ["x"], r"fed \[2, 4\] rows"),
        (relu, 2 + rank, [], "name it in `split`"),
        (relu, 2, ["x"], "split over several processes"),
    ]:
        with pytest.raises(c2jax.DeviceError, match=message):
            c2jax.run(step, {"x": normal(rows, seed=rank)}, mesh=mesh, split=split).fetch("y")
    batch = {"ids": np.arange(4), "lengths": np.ones(4, np.int32), "label": np.zeros(4, np.int32)}
    for name in "data", "eval_data":
        with pytest.raises(c2jax.DeviceError, match="Process 0 has run out of batches, but process 1 has more"):
            fit(mesh, **{name: lambda epoch: iter([batch] * (1 + rank))})


def work(address, folder, task, rank):
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2)
    timeouts = {"heartbeat_timeout_seconds": HEARTBEAT, "shutdown_timeout_seconds": 2 * HEARTBEAT}
    jax.distributed.initialize(
        address, 2, rank, cluster_detection_method="deactivate", coordinator_bind_address=address, **timeouts
    )
    mesh = jax.make_mesh((4,), ("batch",))
    if task == "die":
        refuse_bad_input(mesh, rank)
        fit(mesh, epochs=1, checkpoint=folder)
        if rank:
            import orbax.checkpoint as ocp

            ocp.PyTreeCheckpointHandler.save = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)
    fit(mesh, checkpoint=folder)


if __name__ == "__main__":
    work(*sys.argv[1:4], int(sys.argv[4]))
