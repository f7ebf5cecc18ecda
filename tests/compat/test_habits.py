"""What published Caffe2 programs do besides calling the documented functions."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from c2jax.compat.finder import SITE, root_package
from c2jax.compat.python import brew, cnn, core, optimizer, utils, workspace
from c2jax.compat.python import data_parallel_model as dpm
from c2jax.compat.python.model_helper import ModelHelper
from c2jax.errors import OperatorError
from tests.compat.shell import fresh_workspaces  # noqa: F401
from tests.nets import normal, op


def rename(net, new_name):
    for each in net.Proto().op:
        each.input[:], each.output[:] = [*map(new_name, each.input)], [*map(new_name, each.output)]
    del net.Proto().external_input[:]


@pytest.mark.parametrize("renamed", ["x", "label", "w h h_grad", "x w b label h p loss w_grad"])
def test_blobs_may_be_renamed_by_hand_after_the_gradients_are_added(renamed):
    def new_name(name):
        return f"new/{name}" if name in renamed.split() else name

    net = core.Net("renamed")
    net.FC(["x", "w", "b"], "h").Tanh([], "h").Tanh([], "h").SoftmaxWithLoss(["label"], ["p", "loss"])
    net.AddGradientOperators(["loss"])
    blobs = {"x": normal(2, 3), "w": normal(2, 3), "b": normal(2), "label": np.int32([1, 0])}
    results = []
    for names in str, new_name:
        workspace.ResetWorkspace()
        rename(net, names)
        for name, value in blobs.items():
            workspace.FeedBlob(names(name), value)
        assert workspace.InferShapesAndTypes([net])[0][names("w_grad")] == [2, 3]
        workspace.RunNetOnce(net)
        results.append(workspace.FetchBlob(names("w_grad")))
    assert_allclose(*results)


def test_a_renamed_forward_operator_is_not_guessed():
    net = core.Net("twins")
    net.Gather(["table", "i"], "y")
    net.Gather(["table", "j"], "y")
    net.AddGradientOperators(["y"])
    rename(net, lambda name: "k" if name == "j" else name)
    for name, value in {"table": normal(3, 2), "i": np.int32([0]), "k": np.int32([1])}.items():
        workspace.FeedBlob(name, value)
    with pytest.raises(OperatorError, match="no Gather operator"):
        workspace.RunNetOnce(net)


def test_every_blob_can_be_fetched_and_pickled():
    net = core.Net("objects")
    net.CreateBlobsQueue([], "queue", capacity=1, num_blobs=1)
    net.CreateMutex([], "mutex")
    net.ConstantFill([], "x", shape=[1])
    workspace.RunNetOnce(net)
    blobs = pickle.loads(pickle.dumps({name: workspace.FetchBlob(name) for name in workspace.Blobs()}))
    assert [name for name, value in blobs.items() if not isinstance(value, bytes)] == ["x"]
    assert b"BlobsQueue" in blobs["queue"]


def test_a_tensor_proto_can_be_fed():
    workspace.FeedBlob("x", utils.NumpyArrayToCaffe2Tensor(x := normal(2, 3)))
    assert_array_equal(workspace.FetchBlob("x"), x, strict=True)


def test_a_schema_counts_the_outputs():
    counts = {"Relu": 1, "Concat": 2, "TopK": 3, "CountUp": 1, "APMeter": 1, "Assert": 0, "Split": -1}
    schemas = {name: workspace.C.OpSchema.get(name) for name in counts}
    assert {name: schema.CalculateOutput(1) for name, schema in schemas.items()} == counts
    assert [n for n in range(5) if schemas["TopK"].num_outputs_allowed(n)] == [1, 2, 3]
    assert schemas["Split"].max_output == workspace.C.OpSchema.inf


def test_ir_numbers_the_versions_of_blobs():
    ir = core.IR([op("Relu", "x", "y"), op("Add", "x y", "y"), op("Copy", "y", "x")])
    assert [(each.in_versions, each.out_versions) for each in ir.ssa] == [
        ({"x": 0}, {"y": 0}),
        ({"x": 0, "y": 0}, {"y": 1}),
        ({"y": 1}, {"x": 1}),
    ]
    assert ir.frontier == {"x": 1, "y": 1}


def test_a_subclass_may_set_settings_before_it_calls_init():
    class Model(cnn.CNNModelHelper):
        def __init__(self):
            self.order = "NHWC"
            super().__init__(order=self.order)

    assert Model().arg_scope["order"] == "NHWC"


def test_the_groups_of_a_convolution_may_be_a_float():
    model = ModelHelper()
    brew.conv(model, "x", "y", 4, 6, 1, group=4 / 2)
    workspace.RunNetOnce(model.param_init_net)
    assert workspace.FetchBlob("y_w").shape == (6, 2, 1, 1)


def forward(model, loss_scale):
    return [model.AveragedLoss(brew.fc(model, "x", "y", 2, 2), "loss")]


@pytest.mark.filterwarnings("error")
def test_each_replica_adds_its_own_weight_decay():
    def update(model):
        brew.add_weight_decay(model, 0.1)
        for param in model.GetParams():
            model.net.Sub([param, model.param_to_grad[param]], param)

    model = ModelHelper()
    dpm.Parallelize_CPU(model, lambda model: None, forward, update, devices=[0, 1], rendezvous={"num_shards": 1})
    assert [each.input[2] for each in model.Proto().op if each.type == "WeightedSum"] == ["cpu_0/y_w", "cpu_1/y_w"]


def test_a_checkpoint_is_handed_out_by_the_names_of_any_replica():
    model = ModelHelper()
    dpm.Parallelize_CPU(model, lambda model: None, forward, None, lambda m: optimizer.build_sgd(m, 1), devices=[0, 1])
    workspace.RunNetOnce(model.param_init_net)
    workspace.FeedBlob("cpu_0/y_b", bias := normal(2))
    dpm.FinalizeAfterCheckpoint(model, ["cpu_1/y_b"])
    assert_array_equal(workspace.FetchBlob("cpu_1/y_b"), bias)


def test_the_package_has_a_file():
    assert root_package().__file__ == str(SITE / "caffe2" / "__init__.py")


def test_a_users_optimizer_may_scale_its_rate_by_lars():
    class Lars(optimizer.Optimizer):
        def _run(self, net, init, info):
            scale = net.Lars([info.blob, info.grad, *self.create_lars_inputs(init, 0, 1, 10)], offset=0.0, lr_min=0.0)
            self._add_local_lr_multiplier(scale, is_gpu_blob=False)
            rate, _ = self.build_lr(net, init, 0.1)
            self._clear_local_lr_multiplier()
            net.Add([info.blob, net.Mul([info.grad, rate], broadcast=1)], info.blob)

    net, init = core.Net("step"), core.Net("init")
    Lars()(net, init, "w", "dw")
    workspace.FeedBlob("w", np.float32([3, 4]))
    workspace.FeedBlob("dw", np.float32([0, 2]))
    workspace.RunNetOnce(init)
    workspace.RunNetOnce(net)
    assert_allclose(workspace.FetchBlob("w"), [3, 3.5], rtol=1e-5)
