import io

import numpy as np
import pytest

import c2jax
from c2jax.compat.python import workspace
from tests.compat.shell import fresh_workspaces  # noqa: F401
from tests.nets import net, op

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")


class Twice(torch.nn.Module):
    def forward(self, x):
        return 2 * x, x.sum()


def test_a_fed_tensor_and_its_blob_show_each_others_changes():
    tensor = torch.ones(4, requires_grad=True)
    workspace.FeedBlob("x", tensor)
    tensor.data[0] = 3
    workspace.RunNetOnce(net(op("Negative", "x", "x"), op("Reshape", "x", "x old", shape=[2, 2])))
    assert tensor.tolist() == workspace.FetchBlob("x").tolist() == [[-3, -1], [-1, -1]]
    workspace.FeedBlob("x", np.zeros((2, 2), np.float32))
    assert tensor[0, 0] == -3


def test_a_fetched_tensor_can_be_resized():
    workspace.FeedBlob("x", np.array([1]))
    tensor = workspace.FetchTorch("x")
    workspace.FetchBlob("x")
    tensor.resize_(2)[1] = 2**40
    assert workspace.FetchBlob("x").tolist() == [1, 2**40]


@pytest.mark.parametrize("source", ["fed", "loaded", "serialized"])
def test_script_modules(source):
    module = torch.jit.script(Twice())
    if source == "loaded":
        torch.jit.save(module, archive := io.BytesIO())
        load = op("ScriptModuleLoad", "", "m")
        load.arg.add(name="serialized_binary", s=archive.getvalue())
        workspace.RunOperatorOnce(load)
    else:
        workspace.FeedBlob("m", module)
    if source == "serialized":
        workspace.DeserializeBlob("m", workspace.SerializeBlob("m"))
    workspace.FeedBlob("x", np.float32([1, 2]))
    workspace.RunNetOnce(net(op("ScriptModule", "m x", "y total"), op("Negative", "y", "y")))
    assert [blob.tolist() for blob in workspace.FetchBlobs(["y", "total"])] == [[-2, -4], 3]
    assert isinstance(workspace.FetchBlob("m"), torch.jit.ScriptModule)
    with pytest.raises(c2jax.OperatorError, match="no method 'backward'"):
        workspace.RunOperatorOnce(op("ScriptModule", "m x", "y", method="backward"))


def test_bad_input():
    with pytest.raises(c2jax.OperatorError, match="not an archive"):
        workspace.RunOperatorOnce(op("ScriptModuleLoad", "", "m", serialized_binary="junk"))
    with pytest.raises(c2jax.BlobError, match="bfloat16"):
        workspace.FeedBlob("x", torch.ones(1, dtype=torch.bfloat16))
