"""The GPU path: first what can be told without a GPU, then what needs one."""

from dataclasses import replace

import jax
import numpy as np
import pytest

from c2jax import DeviceError, Workspace, as_function, operator, ops, run
from c2jax.compat import current, devices
from c2jax.compat.python import core, workspace
from c2jax.io import pytorch
from c2jax.ir.link import link
from c2jax.kernels import rowwise
from c2jax.kernels.target import Target, targeting
from c2jax.runtime.segment import Segment
from scripts import lower_for_cuda
from tests.backends.sharded.test_meshes import assert_same, bags, recommender
from tests.compat.shell import fresh_workspaces  # noqa: F401
from tests.nets import fills, net, normal, op

IMAGES = net(
    op("Conv", "x dense", "y", kernel=3, pad=1),
    op("Conv", "y pointwise", "y", kernel=1),
    op("Conv", "y depthwise", "y", kernel=3, pad=1, group=4),
    op("Conv", "y grouped", "y", kernel=3, pad=2, dilation=2, group=2),
    op("ConvTranspose", "y dense", "y", kernel=3),
    op("MaxPool", "y", "y", kernel=3, stride=2),
    op("AveragePool", "y", "y", kernel=2, stride=2),
    op("FC", "y w b", "y"),
    outputs="y",
)
WEIGHTS = {"dense": normal(4, 4, 3, 3), "pointwise": normal(4, 4, 1, 1), "depthwise": normal(4, 1, 3, 3)}
WEIGHTS |= {"grouped": normal(4, 2, 3, 3), "w": normal(3, 16), "b": normal(3)}
BLOBS = WEIGHTS | {"x": normal(1, 4, 8, 8)}


def test_images_are_lowered_for_cuda_without_cpu_forms(monkeypatch):
    text = lower_for_cuda.lower(IMAGES, BLOBS, ["y"])
    assert not lower_for_cuda.faults(text, IMAGES, ["y"])
    assert "reduce_window" in text and "optimization_barrier" not in text
    monkeypatch.setattr(lower_for_cuda, "Target", lambda platform: Target(platform="cpu"))
    assert len(lower_for_cuda.faults(lower_for_cuda.lower(IMAGES, BLOBS, ["y"]), IMAGES, ["y"])) == 2


def test_a_sparse_step_is_lowered_for_cuda_in_rounds():
    model = recommender(12, 4)
    blobs = {**run(model.param_init_net, {}), **bags(0, 12)}
    text = lower_for_cuda.lower(model.Proto(), blobs, ["table", "fc_w"])
    assert not lower_for_cuda.faults(text, model.Proto(), ["table", "fc_w"]) and "stablehlo.sort" in text


def lowered_for_cuda(proto, blobs, outputs, precision="float32"):
    """The program that `run` would compile on a GPU."""
    graph = link(proto)
    segment = Segment(replace(graph, outputs=tuple(map(graph.var, outputs))), {})
    env = {var: blobs[var.name] for var in graph.inputs}
    with targeting(Target(precision, platform="gpu")), jax.enable_x64(True):
        traced = segment.executable(env)[1].jitted.trace([], [env[var] for var in segment.traced])
        return traced.lower(lowering_platforms=("cuda",))


@pytest.mark.parametrize(("precision", "exact"), [("float32", True), ("tf32", False)])
def test_a_users_operator_and_its_gradient_get_the_chosen_precision(precision, exact):
    product = jax.custom_vjp(lambda x, w: x @ w)
    product.defvjp(lambda x, w: (x @ w, w), lambda w, dy: (dy @ w.T, None))
    operator("OwnProduct")(lambda x, w: product(x, w) @ w)
    built, blobs = core.Net(net(op("OwnProduct", "x w", "y"))), {"x": normal(4, 4), "w": normal(4, 4)}
    built.AddGradientOperators(["y"])
    text = lowered_for_cuda(built.Proto(), blobs, ["y", "x_grad"], precision).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert len(products) >= 4 and {"HIGHEST" in line for line in products} == {exact}


def test_a_users_operator_is_exact_in_the_callers_jit_too():
    operator("OwnProduct")(lambda x, w: x @ w)
    f = jax.jit(as_function(net(op("OwnProduct", "x x", "y")), ["y"]))
    assert "HIGHEST" in f.trace({"x": normal(4, 4)}).lower(lowering_platforms=("cuda",)).as_text()


def test_scatters_are_asked_to_be_deterministic():
    blobs = {"x": normal(4, 2), "ids": np.int32([0, 1, 0, 1])}
    lowered = lowered_for_cuda(net(op("UnsortedSegmentSum", "x ids", "y", num_segments=2)), blobs, ["y"])
    options = dict(lowered._lowering._compiler_options_kvs)
    assert "stablehlo.scatter" in lowered.as_text() and options["xla_gpu_deterministic_ops"]
    assert jax.jit(lambda x: x + 1, compiler_options=options)(1) == 2  # XLA refuses an option that it does not know


def test_the_script_lowers_a_folder(tmp_path):
    (tmp_path / "init_net.pb").write_bytes(fills(**WEIGHTS).SerializeToString())
    (tmp_path / "predict_net.pb").write_bytes(IMAGES.SerializeToString())
    np.savez(tmp_path / "inputs.npz", x=BLOBS["x"])
    assert lower_for_cuda.main([tmp_path]) == 0


@pytest.mark.parametrize("pool", [ops.max_pool, ops.average_pool])
def test_the_gpu_form_of_pooling_has_the_same_answers_and_ties(pool):
    def results(platform):
        with targeting(Target(platform=platform)):
            total = jax.value_and_grad(lambda x: (pool(x, kernel=3, stride=2, pad=1) ** 2).sum())
            return jax.jit(total)(normal(1, 2, 5, 5).round())

    for got, want in zip(results("gpu"), results("cpu"), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5)


def test_a_grouped_transposed_convolution_is_dilated_beforehand():
    def results(platform):
        with targeting(Target(platform=platform)):
            total = jax.value_and_grad(
                lambda *xs: (ops.conv_transpose(*xs, stride=2, pad=1, group=2) ** 2).sum(), (0, 1)
            )
            traced = jax.jit(total).trace(*(inputs := (normal(2, 4, 3, 3), normal(4, 3, 3, 3))))
            return "lhs_dilation=(2, 2)" in str(traced.jaxpr), jax.tree.leaves(traced.lower().compile()(*inputs))

    dilates, got = results("gpu")
    with jax.default_device("cpu"):
        _, want = results("cpu")
    assert not dilates
    for pair in zip(got, want, strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-3)


def test_the_gpu_form_of_division_is_correctly_rounded():
    a, b = normal(2, 100_000)
    with targeting(Target(platform="gpu")):
        divide = jax.jit(lambda a, b: rowwise.divide(a, b), compiler_options={"xla_backend_optimization_level": 3})
        np.testing.assert_array_equal(divide(a, b), a / b)


def check_routing(index):
    def home(name):
        return current.store().peek(name).devices()

    workspace.FeedBlob("x", normal(2), core.DeviceOption(workspace.GpuDeviceType, index))
    workspace.FeedBlob("w", normal(2))
    assert home("x") == {devices.gpus()[index]}
    step = core.Net("step")
    step.CopyGPUToCPU(step.Add(["x", "w"], "x"), "copy")
    step.RunAllOnGPU(index)
    workspace.RunNetOnce(step)
    assert home("x") == home("w") == {devices.gpus()[index]} and home("copy") == {jax.devices("cpu")[0]}
    np.testing.assert_array_equal(workspace.FetchBlob("copy"), 2 * normal(2))
    step.RunAllOnGPU(workspace.NumGpuDevices())
    with pytest.raises(DeviceError, match="There is no GPU"):
        workspace.RunNetOnce(step)


def test_device_options_choose_among_the_gpus(monkeypatch):
    monkeypatch.setattr(devices, "gpus", lambda: jax.devices("cpu")[1:])
    assert workspace.has_gpu_support and workspace.GetGpuPeerAccessPattern().shape == (3, 3)
    check_routing(1)


def test_dlpack_copies_both_ways(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(pytorch, "can_take", lambda array: True)
    tensor = torch.arange(6).reshape(2, 3).T
    array = pytorch._to_jax(tensor)
    assert torch.equal(pytorch._to_torch(array).add_(1), tensor.add_(1))
    assert array.dtype == np.int64 and np.array_equal(array, tensor - 1)


@pytest.mark.gpu
@pytest.mark.skipif("not devices.gpus()", reason="JAX has no GPU")
class TestOnGpu:
    def test_blobs_stay_on_the_gpu_that_options_name(self):
        check_routing(0)

    def test_images_give_the_answers_of_a_cpu(self):
        on_gpu = run(IMAGES, BLOBS, device="gpu")
        assert on_gpu["y"].devices() == on_gpu["w"].devices() == {devices.gpus()[0]}
        np.testing.assert_allclose(on_gpu["y"], run(IMAGES, BLOBS, device="cpu")["y"], rtol=1e-4, atol=1e-2)

    def test_float32_is_not_tf32(self):
        x = np.full((256, 256), 1 + 2**-15, np.float32)  # TF32 rounds this to 1
        blobs = run(net(op("MatMul", "x eye", "y")), {"x": x, "eye": np.eye(256, dtype=np.float32)}, device="gpu")
        np.testing.assert_array_equal(blobs["y"], x)

    def test_convolutions_go_to_cudnn(self):
        convolve = jax.jit(lambda x, w: ops.conv(x, w, kernel=3))
        assert "cudnn" in convolve.lower(normal(8, 32, 16, 16), normal(32, 32, 3, 3)).compile().as_text()

    def test_sparse_updates_equal_those_of_a_cpu(self):
        model = recommender(12, 4)
        start = run(model.param_init_net, Workspace(seed=1)) | bags(0, 12)
        assert_same(run(model.net, start, device="gpu"), run(model.net, start, device="cpu"))

    def test_cuda_tensors_are_fed_and_fetched(self):
        torch = pytest.importorskip("torch")
        if not torch.cuda.is_available():
            pytest.skip("torch has no GPU")
        workspace.FeedBlob("x", torch.ones(3, device="cuda"))
        workspace.RunOperatorOnce(core.CreateOperator("Add", ["x", "x"], "y"))
        assert workspace.FetchTorch("y").is_cuda and workspace.FetchTorch("y").tolist() == [2, 2, 2]
