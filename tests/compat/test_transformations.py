"""The modules that join rewrites and records to the current workspace."""

import numpy as np
import pytest

from c2jax.build.net import Net
from c2jax.compat.python import schema, workspace
from c2jax.compat.python.transformations import Transformer, optimizeForMKLDNN
from tests.nets import normal


@pytest.fixture
def block():
    workspace.ResetWorkspace()
    for name, value in {"x": normal(1, 2, 3, 3), "w": normal(2, 2, 1, 1), "a": normal(2), "b": normal(2)}.items():
        workspace.FeedBlob(name, value)
    net = Net("block")
    net.Conv(["x", "w", "b"], "h", kernel=1, order="NCHW").AffineChannel(["a", "b"], "h").Relu([], "y")
    yield net
    workspace.ResetWorkspace()


def test_optimizing_twice_keeps_the_weights_of_every_net(block):
    original, other = block.Clone("original"), block.Clone("other")
    workspace.RunNetOnce(original)
    want = workspace.FetchBlob("y")
    optimizeForMKLDNN(block, training_mode=True)
    assert len(block.Proto().op) == 3
    optimizeForMKLDNN(block)
    Transformer().FuseConvBN(other)
    assert [[op.type for op in net.Proto().op] for net in (block, other)] == [["ConvFusion"], ["Conv", "Relu"]]
    assert block.Proto().op[0].input[1] != other.Proto().op[0].input[1]
    for net in (block, other, original):
        workspace.FeedBlob("y", np.zeros(1))
        workspace.RunNetOnce(net)
        np.testing.assert_allclose(workspace.FetchBlob("y"), want, atol=1e-5)


def test_the_net_can_be_built_on_after_a_rewrite(block):
    optimizeForMKLDNN(block)
    assert block.BlobIsDefined(block.Proto().op[0].input[1])
    block.Tanh("y", "z")
    assert workspace.RunNetOnce(block)


def test_an_unknown_transformation_gets_a_hint():
    with pytest.raises(AttributeError, match="did you mean 'FuseConvBN'"):
        Transformer().FuseConvBatchN(Net("empty"))


@pytest.mark.parametrize("own", [False, True])
def test_a_record_is_fed_and_fetched(block, own):
    ws, record = workspace.C.Workspace() if own else None, schema.NewRecord(block, schema.List(np.float32))
    schema.FeedRecord(record, schema.from_blob_list(record, [[2], [0.5, 1.5]]), ws)
    assert [x.tolist() for x in schema.FetchRecord(record, ws).field_blobs()] == [[2], [0.5, 1.5]]
    assert workspace.HasBlob(record.lengths()) != own
