"""Replicas of a net, on one device and on the four virtual CPU devices that conftest.py asks for."""

from contextlib import nullcontext

import jax
import numpy as np
import pytest

from c2jax import Workspace, run
from c2jax.build.errors import ModelError
from c2jax.compat.python import brew, core, optimizer, workspace
from c2jax.compat.python import data_parallel_model as dpm
from c2jax.compat.python.model_helper import ModelHelper
from c2jax.compat.python.models import resnet
from c2jax.errors import OperatorError
from tests.compat.shell import fresh_workspaces  # noqa: F401
from tests.nets import compilations, net, normal, op, programs

DEVICES = jax.local_devices()
ONE = DEVICES[0]


def parallel(forward, devices, inputs=lambda model: None, **options):
    model = ModelHelper("model")
    options.setdefault("optimizer_builder_fun", lambda model: optimizer.build_sgd(model, 0.1, momentum=0.9))
    dpm.Parallelize(model, inputs, forward, devices=devices, **options)
    return model


def shares(model, **batch):
    parts = {name: np.split(x, len(model._devices)) for name, x in batch.items()}
    return {f"{model._device_prefix}_{d}/{n}": parts[n][i] for i, d in enumerate(model._devices) for n in parts}


def homes(blobs, pattern, count):
    return [next(iter(blobs[pattern.format(i)].devices())) for i in range(count)]


def assert_same(got, want, names=None):
    for name in names or want.keys() - {"iteration_mutex"}:
        np.testing.assert_allclose(got.fetch(name), want.fetch(name), rtol=1e-3, atol=1e-5, err_msg=name)


def on_both(step, blobs):
    """The blobs after a run on the mesh, which must equal those after a run on one device."""
    spread = run(step, blobs)
    assert_same(spread, run(step, blobs, device=ONE))
    return spread


def tiny_resnet(model, loss_scale):
    builder = resnet.ResNetBuilder(model, "data", no_bias=1, is_test=False)
    builder.add_simple_block(2, 2)
    pooled = brew.average_pool(model, builder.prev_blob, "final_avg", global_pooling=True)
    _, loss = model.SoftmaxWithLoss([brew.fc(model, pooled, "pred", 2, 3), "label"], ["softmax", "loss"])
    return [model.Scale(loss, scale=loss_scale)]


def normalized(model, loss_scale):
    x = brew.spatial_bn(model, brew.conv(model, "data", "conv", 2, 2, 1), "bn", 2, is_test=False)
    return [model.Scale(model.AveragedLoss(model.Sigmoid(x, "y"), "loss"), scale=loss_scale)]


def embedding(model, loss_scale):
    model.AddParameter(table := model.param_init_net.UniformFill([], "table", shape=[5, 2]))
    rows = model.net.Sqr(model.net.Gather([table, "ids"], "rows"))
    return [model.Scale(model.AveragedLoss(rows, "loss"), scale=loss_scale)]


@pytest.mark.slow
def test_a_trainer_is_partitioned_compiles_once_and_learns_as_on_one_device():
    def add_optimizer(model):
        optimizer.add_weight_decay(model, 1e-2)
        return optimizer.build_sgd(model, 0.1, momentum=0.9, nesterov=1, policy="step", stepsize=2, gamma=0.1)

    model = parallel(tiny_resnet, [0, 1], optimizer_builder_fun=add_optimizer, use_nccl=True)
    start = run(model.param_init_net, Workspace(seed=1))

    def train(place):
        workspace.ResetWorkspace()
        for name in start:
            workspace.FeedBlob(name, start[name])
        workspace.CreateNet(model.net, input_blobs=shares(model, data=np.zeros(2), label=np.zeros(2)))
        for step in range(3):
            for name, x in shares(model, data=normal(4, 2, 3, 3, seed=step), label=np.int32([0, 1, 2, 0])).items():
                workspace.FeedBlob(name, x)
            with place(), compilations() as seen:
                dpm.RunNet(model, 1)
        assert not seen
        return workspace.current.store().snapshot()

    whole = train(lambda: jax.default_device(ONE))
    with programs() as called:
        spread = train(nullcontext)
    assert_same(spread, whole)
    assert not np.allclose(spread["gpu_1/pred_w"], start["gpu_0/pred_w"])
    assert homes(spread, "gpu_{}/pred_w", 2) == homes(spread, "gpu_{}/loss", 2) == DEVICES[:2]
    (text,) = (each.as_text() for each in called)
    assert "num_partitions=2" in text and " all-reduce(" in text and "f32[4,2,3,3]" not in text.split("\n", 1)[1]
    assert dpm.GetLearningRateBlobNames(model) == ["SgdOptimizer_0_lr_gpu0", "SgdOptimizer_0_lr_gpu1"]


@pytest.mark.parametrize(
    ("forward", "batch", "options", "learned"),
    [
        (normalized, {"data": normal(4, 2, 2, 2)}, {"combine_spatial_bn": True}, "conv_w bn_s bn_b bn_riv"),
        (normalized, {"data": normal(4, 2, 2, 2)}, {"combine_spatial_bn": True, "shared_model": True}, "conv_w bn_s"),
        (embedding, {"ids": np.int32([3, 0, 1, 3])}, {}, "table table_momentum"),
    ],
)
@pytest.mark.cpu
def test_replicas_learn_what_one_model_learns_from_the_whole_batch(forward, batch, options, learned):
    alone, many = (parallel(forward, devices, cpu_device=True, **options) for devices in ([0], [0, 1]))
    start = run(many.param_init_net, Workspace(seed=1))
    spread = run(many.net, start | shares(many, **batch))
    assert homes(spread, "cpu_{}/loss", 2) == DEVICES[:2]
    assert_same(spread, run(alone.net, start | shares(alone, **batch)), [f"cpu_0/{name}" for name in learned.split()])


@pytest.mark.cpu
def test_a_checkpoint_holds_the_first_replica_and_is_handed_to_the_others():
    model = parallel(embedding, [2, 1], post_sync_builder_fun=lambda model: model.param_init_net.Copy("table", "old"))
    saved = dpm.GetCheckpointParams(model)
    assert saved == {"gpu_2/table", "gpu_2/table_momentum", "gpu_2/old", "optimizer_iteration"}
    workspace.RunNetOnce(model.param_init_net)
    np.testing.assert_array_equal(workspace.FetchBlob("gpu_1/old"), workspace.FetchBlob("gpu_2/table"))
    workspace.FeedBlob("gpu_2/table", normal(5, 2))
    dpm.FinalizeAfterCheckpoint(model)
    np.testing.assert_array_equal(workspace.FetchBlob("gpu_1/table"), normal(5, 2))


def test_inputs_come_first_and_one_replica_can_be_extracted():
    model = parallel(embedding, [0, 1], lambda model: model.net.Copy("fed", "ids"))
    assert [each.output[0] for each in model.Proto().op[:2]] == ["gpu_0/ids", "gpu_1/ids"]
    predictor, params = dpm.ExtractPredictorNet(model, ["ids"], ["rows"], core.DeviceOption(0))
    assert [[*each.input, *each.output] for each in predictor.Proto().op] == [[*params, "ids", "rows"]]
    converted = dpm.ConvertNetForDevice(predictor, core.DeviceOption(1, 3)).Proto().op[0]
    assert (converted.output, converted.device_option.device_id) == (["gpu_3/rows"], 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rendezvous": {"num_shards": 2}}, r"jax\.distributed"),
        ({"devices": [1, 1]}, "none twice"),
        ({"shared_model": True}, "pass cpu_device"),
        ({"param_update_builder_fun": print}, "not both"),
    ],
)
def test_what_cannot_be_built_says_why(options, message):
    with pytest.raises(ModelError, match=message):
        parallel(embedding, **{"devices": [0, 1]} | options)


def test_resnet50_has_the_published_size_and_names():
    model = ModelHelper("resnet")
    assert resnet.create_resnet50(model, "data", 3, 1000, "label", no_bias=1) == ("softmax", "loss")
    assert sum(np.prod(model.get_param_info(param).shape) for param in model.params) == 25_557_032
    assert {"comp_15_conv_3_w", "shortcut_projection_13_spatbn_s", "last_out_L1000_b"} <= set(model.params)


def replicas(count, *steps):
    """A net that has each step, a function from a name scope and its number to an operator, in each replica."""
    return [step(f"gpu_{i}/", i) for i in range(count) for step in steps]


def fed(count, rows=lambda i: 4):
    return Workspace({f"gpu_{i}/x": normal(rows(i), 8, seed=i) for i in range(count)})


@pytest.mark.parametrize("count", [4, 5])
@pytest.mark.cpu
def test_a_saved_net_runs_on_whatever_devices_there_are(count):
    names = " ".join(f"gpu_{i}/y" for i in range(count))
    step = net(*replicas(count, lambda s, i: op("Relu", s + "x", s + "y")), op("NCCLAllreduce", names, names))
    blobs = run(step, fed(count))
    np.testing.assert_allclose(blobs["gpu_3/y"], sum(np.maximum(x, 0) for x in fed(count).values()), rtol=1e-6)
    assert homes(blobs, "gpu_{}/y", count) == (DEVICES if count == 4 else [ONE] * 5)


@pytest.mark.cpu
def test_replicas_keep_their_own_masks_arguments_and_shapes_on_the_mesh():
    step = replicas(
        2,
        lambda s, i: op("Dropout", s + "x", f"{s}y {s}mask", is_test=0),
        lambda s, i: op("Scale", s + "y", s + "y", scale=i + 2.0),
        lambda s, i: op("Shape", s + "x", s + "shape"),
        lambda s, i: op("Reshape", f"{s}y {s}shape", f"{s}z {s}old"),
        lambda s, i: op("Add", f"{s}z gpu_0/x", s + "z"),
    )
    blobs = on_both(net(*step, op("Sub", "gpu_1/z gpu_0/z", "apart")), fed(2))
    assert homes(blobs, "gpu_{}/z", 2) == DEVICES[:2]
    assert (blobs.fetch("gpu_0/mask") != blobs.fetch("gpu_1/mask")).any()


@pytest.mark.parametrize(
    ("step", "blobs"),
    [
        (lambda s, i: op("Relu", s + "x", s + "y"), fed(2, lambda i: 3 + i)),
        (lambda s, i: op("Relu", s + "x", s + "y"), fed(2, lambda i: 0)),
        (lambda s, i: op("Reshape", s + "x", f"{s}y {s}old", shape=[2**i, -1]), fed(2)),
        (lambda s, i: op("Add", f"{s}x {'gpu_0/y' if i else 'gpu_0/x'}", s + "y"), fed(2)),
    ],
)
def test_irregular_replicas_run_on_one_device(step, blobs):
    assert homes(on_both(net(*replicas(2, step)), blobs), "gpu_{}/y", 2) == [ONE] * 2


@pytest.mark.cpu
def test_a_failed_check_names_its_replica_and_the_next_run_is_spread_again():
    step = net(*replicas(2, lambda s, i: op("Gather", f"{s}x {s}ids", s + "y")))
    good = fed(2) | {"gpu_0/ids": np.int32([0]), "gpu_1/ids": np.int32([3])}
    with pytest.raises(OperatorError, match=r"gpu_1/ids.*4 is out of range"):
        run(step, good | {"gpu_1/ids": np.int32([4])})
    assert homes(run(step, good), "gpu_{}/y", 2) == DEVICES[:2]
