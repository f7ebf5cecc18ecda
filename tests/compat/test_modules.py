"""The smaller modules that programs import."""

from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest

from c2jax.build.errors import ModelError
from c2jax.compat.python import (
    brew,
    context,
    core,
    data_parallel_model,
    experiment_util,
    helpers,
    lazy,
    lazy_dyndep,
    memonger,
    modifier_context,
    muji,
    utils,
    workspace,
)
from c2jax.compat.python.model_helper import ModelHelper
from c2jax.compat.python.models import shufflenet
from tests.compat.shell import fresh_workspaces  # noqa: F401

X = np.random.default_rng(0).normal(size=(2, 3, 2, 2)).astype(np.float32)


def run(model, x=X):
    workspace.FeedBlob("x", x)
    workspace.RunNetOnce(model.param_init_net)
    workspace.RunNetOnce(model.net)


def chain(*names):
    model, x = ModelHelper(), "x"
    for name in names:
        x = model.net.Relu(x, name)
    return model


@pytest.mark.parametrize(("count", "affix"), [(1, "_sum"), (2, ""), (3, "_sum")])
def test_allreduce_gives_each_gpu_the_sum(count, affix):
    net = core.Net("net")
    parts = [net.ConstantFill([], f"g{i}", shape=[2], value=i + 1.0) for i in range(count)]
    sums = muji.Allreduce(net, parts, affix)
    assert sums == [f"g{i}{affix}" for i in range(count)]
    assert [op.device_option for op in net.Proto().op[count:]] == [muji.OnGPU(i) for i in range(count)]
    workspace.RunNetOnce(net)
    np.testing.assert_array_equal(workspace.FetchBlobs(sums), count * (count + 1) / 2)
    with pytest.raises(ModelError, match="one GPU for each"):
        muji.Allreduce(net, parts, affix, range(4))


def test_memonger_gives_back_a_copy_of_the_net():
    model = chain("a", "b", "c")
    for net in (
        memonger.share_grad_blobs(model.net, ["c"], set(), ""),
        memonger.optimize_inference_for_dag(model.net, ["x"]),
        memonger.optimize_inference_fast(model.Proto(), ["x", "c"]),
        memonger.optimize_interference(model.Proto(), ["x", "c"]).net,
        memonger.release_blobs_when_used(model.Proto(), {"c"}),
    ):
        assert net == model.Proto() and net is not model.Proto()


def test_memonger_measures_and_renames():
    run(model := chain("a", "b", "c"))
    net = model.Proto()
    ranges = memonger.compute_ranges(net.op, memonger.collect_blob_sizes(net))
    assert ranges == {"x": (None, 0, 96), "a": (0, 1, 96), "b": (1, 2, 96), "c": (2, None, 96)}
    x, a, b, c = memonger.get_updated_ranges(ranges.items())
    assert (x[1], c[1]) == ((-1, 0, 96), (2, 3, 96))
    groups = [[x], [a, c], [b]]
    assert memonger.compute_statistics(groups) == (384, memonger.get_memory_usage(groups))
    shapes, types = workspace.InferShapesAndTypes([net])
    assert memonger.estimate_memory_usage([net], shapes, types, muji.OnCPU()) == (288, 288, {"Relu": 288})
    memonger.apply_assignments(net, memonger.compute_blob_assignments(groups))
    assert net.op == chain("c", "b", "c").Proto().op
    other = chain("a", "a", "b").Proto()
    assert memonger.verify_graph_equality(net, other)
    assert not memonger.verify_inplace_blobs(net, other)
    other.op[2].input[0] = "x"
    assert not memonger.verify_graph_equality(net, other)


def test_a_trainer_log_has_a_row_for_each_call(tmp_path):
    class Rows(experiment_util.ExternalLogger, list):
        log = list.append

    log = experiment_util.ModelTrainerLog(str(tmp_path / "run"), Namespace(rate=1), [rows := Rows()])
    log.log(10, 1, {"z": 1, "loss": 0.5})
    log.log(30, 2, {"z": 2, "loss": 0.25})
    settings, header, _, last = Path(log.filename).read_text().splitlines()
    assert settings == "# Namespace(rate=1)" and rows.runtime_args["rate"] == 1
    assert header.endswith(",input_count,cumulative_input_count,cumulative_batch_count,inputs_per_sec,loss,z")
    assert last.split(",")[2:5] == ["20", "30", "2"] and last.endswith(",0.25,2") and rows[1]["loss"] == 0.25


def test_bare_helpers_take_no_defaults():
    model = ModelHelper(arg_scope={"order": "NHWC"})
    with brew.arg_scope([helpers.conv.conv], pad=1):
        assert helpers.arg_scope.get_current_scope() == {"conv": {"pad": 1}}
        helpers.conv.conv(model, "x", "bare", 3, 4, 1)
        brew.conv(model, "x", "scoped", 3, 4, 1)
    bare, scoped = (utils.ArgsToDict(op.arg) for op in model.Proto().op)
    assert bare == {"kernel": 1, "order": b"NCHW"} and (scoped["order"], scoped["pad"]) == (b"NHWC", 1)


def test_low_rank_layers_and_moments():
    model = ModelHelper()
    brew.fc_decomp(model, "x", "y", 12, 4, 2, bias_init=("GaussianFill", {}))
    moments = brew.moments_with_running_stats(model, "x", "m", 3)
    run(model)
    y, u, v, b = workspace.FetchBlobs(["y", *model.params])
    np.testing.assert_allclose(y, X.reshape(2, 12) @ v @ u.T + b, atol=1e-5)
    np.testing.assert_allclose(workspace.FetchBlobs(moments), [X.mean((0, 2, 3)), X.var((0, 2, 3))], atol=1e-5)
    assert model.GetComputedParams() == ["m_rm", "m_riv"]


def test_shufflenet_has_the_parameters_of_caffe2s():
    model = ModelHelper()
    assert shufflenet.create_shufflenet(model, "x", 3, 10, label="label") == ("softmax", "loss")
    assert len(model.params) == 222
    assert model.get_param_info(core.BlobReference("stage3_stride2left_dwconv_w")).shape == [116, 1, 3, 3]
    assert model.get_param_info(core.BlobReference("conv5_w")).shape == [1024, 464, 1, 1]


def test_memory_statistics_have_an_entry_for_each_device():
    stats = utils.GetGPUMemoryUsageStats()
    assert np.max(stats["max_by_gpu"][:1]) >= stats["total_by_gpu"][0] >= 0
    assert stats["total"] == sum(stats["total_by_gpu"])


@pytest.mark.parametrize("nesterov", [False, True])
def test_bmuf_merges_the_replicas_after_each_block(nesterov):
    def forward(model, scale):
        model.params.append(w := model.param_init_net.ConstantFill([], "w", shape=[1], value=1.0))
        return [model.net.SumElements(model.net.Mul([w, "x"]), "loss")]

    def update(model):
        for w in model.GetParams():
            model.net.Sub([w, model.param_to_grad[w]], w)

    model = ModelHelper()
    data_parallel_model.Parallelize_CPU_BMUF(model, lambda _: None, forward, update, devices=[0, 1], nesterov=nesterov)
    for device, x in enumerate([1, 3]):
        workspace.FeedBlob(f"cpu_{device}/x", np.float32([x]))
    data_parallel_model.RunInitNet(model)
    for want in [-1, -6] if nesterov else [-3, -9]:  # each block moves the mean by -4, and the momentum is a half
        data_parallel_model.RunNet(model, 2)
        assert workspace.FetchBlobs(model._device_grouped_blobs["w"].values()) == [want, want]


def test_users_own_kind_of_modifier():
    class Colours(modifier_context.ModifierContext, context.DefaultManaged):
        pass

    class UseColour(modifier_context.UseModifierBase):
        def _context_class(self):
            return Colours

    with UseColour("red"), UseColour({"BIAS": "blue"}):
        assert [Colours.current()._get_modifier(tag) for tag in ("DEFAULT", "BIAS")] == ["red", "blue"]
    assert not Colours.current()._has_modifier("DEFAULT")


def test_lazy_imports_run_and_their_errors_reach_the_handler(monkeypatch):
    monkeypatch.setattr(lazy, "_registered", [])
    monkeypatch.setattr(lazy_dyndep, "_handler", None)
    monkeypatch.setattr(lazy_dyndep.dyndep, "InitOpsLibrary", open)
    lazy_dyndep.SetErrorHandler((errors := []).append)
    lazy.RegisterLazyImport(lambda: lazy_dyndep.RegisterOpsLibrary(""))
    lazy.TriggerLazyImport()
    assert list(map(type, errors)) == [FileNotFoundError] * 2


def test_the_extension_has_the_functions_of_workspace():
    C, net = workspace.C, chain("y").Proto()
    C.feed_blob("x", X)
    C.create_net(net.SerializeToString(), False)
    assert len(C.benchmark_net(net.name, 0, 1, True)) == 2
    np.testing.assert_array_equal(C.fetch_blob("y"), np.maximum(X, 0))
    assert all(callable(getattr(C, name)) for name in C._OF_WORKSPACE)


def test_ideep_replicas_have_their_own_scope():
    model = ModelHelper()
    data_parallel_model.Parallelize_iDeep(
        model, lambda _: None, lambda model, _: [brew.relu(model, "x", "y")], devices=[0, 1], cpu_device=True
    )
    assert [op.output[0] for op in model.Proto().op] == ["ideep_0/y", "ideep_1/y"]
