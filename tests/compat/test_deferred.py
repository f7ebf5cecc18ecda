"""RunNet leaves intermediate images channels-last, which must never show."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import c2jax
from c2jax.build.backward import backward_pass
from c2jax.compat import current
from c2jax.compat.python import workspace
from c2jax.runtime.blobs.deferred import Deferred
from tests.compat.shell import fresh_workspaces  # noqa: F401
from tests.nets import net, normal, op

pytestmark = pytest.mark.cpu

BLOBS = {"x": normal(2, 3, 4, 5), "w": normal(6, 3, 1, 1, seed=1)}
FORWARD = [op("Conv", "x w", "conv", kernel=1), op("Sin", "conv", "wave"), op("Cos", "wave", "y")]
CONV = np.einsum("nchw,oc->nohw", BLOBS["x"], BLOBS["w"][..., 0, 0])


@pytest.fixture(autouse=True)
def after_a_run(fresh_workspaces):  # noqa: F811
    for name, value in BLOBS.items():
        workspace.FeedBlob(name, value)
    workspace.CreateNet(net(*FORWARD, name="forward"))
    workspace.RunNet("forward")
    assert is_deferred("conv")


def is_deferred(name):
    return isinstance(current.store().values[name], Deferred)


def by_another_net(_):
    workspace.RunOperatorOnce(op("Copy", "conv", "copy"))
    return workspace.FetchBlob("copy")


def by_saving(folder):
    workspace.RunOperatorOnce(op("Save", "conv", db=str(folder / "db"), db_type="minidb", absolute_path=1))
    return c2jax.load_blobs(folder / "db")["conv"]


@pytest.mark.parametrize(
    "read",
    [
        lambda _: workspace.FetchBlob("conv"),
        lambda _: pickle.loads(pickle.dumps(current.snapshot()))["conv"],
        by_another_net,
        by_saving,
    ],
)
def test_every_reader_gets_the_channels_first(read, tmp_path):
    assert_allclose(read(tmp_path), CONV, atol=1e-5)


def test_shapes_are_those_of_the_net():
    assert workspace.InferShapesAndTypes([])[0]["conv"] == [2, 6, 4, 5]


def test_a_tensor_that_shares_memory_follows_later_runs():
    data = workspace.C.Workspace.current.blobs["conv"].tensor().data
    workspace.FeedBlob("x", 2 * BLOBS["x"])
    workspace.RunNet("forward")
    assert_allclose(data, 2 * CONV, atol=1e-5)


def test_a_backward_net_reads_them_from_the_tape():
    backward = backward_pass(FORWARD, {"y": None})[0]
    workspace.RunNetOnce(net(*backward))
    expected = c2jax.run(net(*FORWARD, *backward), BLOBS)["w_grad"]
    assert_allclose(workspace.FetchBlob("w_grad"), expected, atol=1e-5)


def test_what_was_read_outlasts_later_runs():
    held = current.store().peek("conv"), current.store().values["wave"]
    for scale in range(2, 6):
        workspace.FeedBlob("x", scale * BLOBS["x"])
        workspace.RunNet("forward")
    assert_allclose(held[0], CONV, atol=1e-5)
    assert_allclose(held[1].settle("wave"), np.sin(CONV), atol=1e-5)
    assert_allclose(workspace.FetchBlob("wave"), np.sin(5 * CONV), atol=1e-4)
