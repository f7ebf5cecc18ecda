"""A script's step on embedding tables runs in two parts and stores no sparse gradient, and neither must ever show."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import c2jax
from c2jax.compat import current
from c2jax.compat.python import workspace
from c2jax.runtime.blobs.deferred import Deferred
from tests.compat.shell import fresh_workspaces  # noqa: F401
from tests.nets import net, normal, op

pytestmark = pytest.mark.usefixtures("fresh_workspaces", "compiled")

STATE = {"table": normal(1200, 256), "moment": np.ones((1200, 256), np.float32), "lr": np.float32([-0.1])}


def step(reduced="Sum", *more):
    weights = "w" * ("Weighted" in reduced)
    return net(
        op(f"SparseLengths{reduced}", f"table {weights} ids lengths", "bags"),
        op("Sin", "bags", "dy"),
        op(f"SparseLengths{reduced}Gradient", f"{weights} dy lengths", "rows"),
        *more,
        op("SparseAdagrad", "table moment ids rows lr", "table moment"),
    )


def batch(seed, bags=3):
    rng = np.random.default_rng(seed)
    lengths = np.int32([seed, 0, *rng.integers(1, 4, bags - 2)])
    return {"lengths": lengths, "ids": rng.integers(9, size=lengths.sum()), "w": normal(lengths.sum())}


def run(step, blobs):
    for name, value in blobs.items():
        workspace.FeedBlob(name, value)
    workspace.RunNetOnce(step)


@pytest.mark.parametrize("reduced", ["Sum", "Mean", "WeightedSum"])
@pytest.mark.cpu
def test_every_blob_is_that_of_a_plain_run(reduced):
    expected = c2jax.Workspace(STATE)
    for blobs in STATE | batch(1), batch(5):  # the second is padded
        expected = c2jax.run(step(reduced), expected | blobs)
        run(step(reduced), blobs)
        assert isinstance(current.store().values["rows"], Deferred)
        for name in expected:
            assert_allclose(workspace.FetchBlob(name), expected.fetch(name), atol=1e-6, strict=True)


def test_the_table_stays_where_it_is_and_a_copy_of_it_keeps_its_values():
    copying = step("Sum", op("Copy", "table", "before"))
    run(copying, STATE | batch(1))
    before, address = workspace.FetchBlob("table"), current.store().values["table"].unsafe_buffer_pointer()
    run(copying, batch(1))
    assert current.store().values["table"].unsafe_buffer_pointer() == address
    assert_array_equal(workspace.FetchBlob("before"), before)


def test_no_table_is_copied():
    client = jax.devices()[0].client
    before = client.live_executables()
    run(step("Mean", op("Cos", "dy", "other")), STATE | batch(1))
    memory = [each.get_compiled_memory_stats() for each in client.live_executables() if each not in before]
    assert max(each.alias_size_in_bytes for each in memory) == 2 * STATE["table"].nbytes
    assert max(each.temp_size_in_bytes for each in memory) < STATE["table"].nbytes


def test_a_gradient_outlives_an_update_of_its_source():
    run(step(), STATE | batch(1, 300))
    dy = workspace.FetchBlob("dy")
    workspace.RunOperatorOnce(op("Scale", "dy", "dy", scale=2.0))
    assert_array_equal(workspace.FetchBlob("rows"), np.repeat(dy, batch(1, 300)["lengths"], 0))


def test_a_check_that_only_the_update_makes_leaves_the_table_whole():
    with pytest.raises(c2jax.OperatorError, match=r"ScatterAssign.*out of range"):
        run(step("Sum", op("ScatterAssign", "moment at dy", "moment")), STATE | batch(1) | {"at": [0, 1, 1200]})
    assert_array_equal(workspace.FetchBlob("table"), STATE["table"])
