import gc
import weakref

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import c2jax
from c2jax.compat import current
from c2jax.compat.python import core, recurrent, workspace
from c2jax.compat.transforms import TRANSFORMS
from c2jax.proto import TensorProto
from c2jax.proto.caffe2_pb2 import PlanDef
from c2jax.values import DTYPES, Int8Tensor
from tests.compat.shell import fresh_workspaces  # noqa: F401
from tests.nets import fills, net, normal, op

ONES = np.ones(2, np.float32)
DOUBLE = net(op("Scale", "x", "x", scale=2.0), name="double")


@pytest.mark.parametrize("dtype", sorted({dtype.name for dtype in DTYPES.values()} - {"object"}))
def test_feed_and_fetch_copy_every_dtype(dtype):
    fed = np.array([[0, 1, 1]], dtype)
    workspace.FeedBlob("x", fed)
    fed[:] = 0
    workspace.FetchBlob("x")[:] = 0
    workspace.DeserializeBlob("y", workspace.SerializeBlob("x"))
    assert_array_equal(workspace.blobs["y"], np.array([[0, 1, 1]], dtype), strict=True)
    assert workspace.GetBlobSizeBytes("x") == fed.nbytes


def test_registered_operators_include_those_that_are_no_functions():
    assert {"Relu", "Save", "Python", "Print", "Summarize", "If", "While", "Do"} <= {*workspace.RegisteredOperators()}
    assert all(map(core.IsOperator, workspace.RegisteredOperators()))


def test_strings_come_back_as_bytes():
    workspace.blobs["one"], workspace.blobs[b"many"] = "é\0", np.array(["a", "bc"])
    assert workspace.FetchBlob(core.BlobReference("one")) == "é\0".encode()
    assert workspace.FetchBlob("many").tolist() == [b"a", b"bc"]


def test_quantized_blobs():
    workspace.FeedBlob("q", Int8Tensor(np.array([0, 5], np.uint8), 0.5, 1))
    assert_array_equal(workspace.FetchInt8BlobRealVal("q"), np.float32([-0.5, 2]), strict=True)
    workspace.FeedBlob("x", ONES)
    with pytest.raises(c2jax.BlobError, match="not a quantized"):
        workspace.FetchInt8Blob("x")


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: workspace.FetchBlob("nothing"), RuntimeError, "no blob 'nothing'"),
        (lambda: workspace.FeedBlob(3, ONES), TypeError, "name is a string"),
        (lambda: workspace.SwitchWorkspace("other"), RuntimeError, "no workspace 'other'"),
        (lambda: workspace.RunNet("double"), RuntimeError, "Call CreateNet"),
        (lambda: workspace.CreateNet(DOUBLE), RuntimeError, "operator 0, Scale.*no blob 'x'"),
        (lambda: workspace.CreateNet(net(op("Rellu", "", "y"))), RuntimeError, "did you mean 'Relu'"),
        (lambda: workspace.CreateNet("double"), TypeError, "Expected a NetDef"),
        (lambda: workspace.RunNetOnce(b"\xff"), RuntimeError, "not a serialized NetDef"),
        (lambda: workspace.ApplyTransform("Magic", DOUBLE), RuntimeError, "no transform 'Magic'"),
        (lambda: workspace.C.Workspace().run(3), ValueError, "an operator, a net or a plan"),
    ],
)
def test_bad_calls_change_nothing(call, kind, message):
    with pytest.raises(kind, match=message):
        call()
    assert workspace.Blobs() == workspace.C.nets() == []


def test_a_created_net_is_a_copy_and_declares_its_outputs():
    proto = net(op("Negative", "x", "y"))
    workspace.CreateNet(proto, input_blobs=["x"])
    proto.op[0].type = "Relu"
    assert workspace.Blobs() == ["x", "y"]
    assert b"uninitialized" in workspace.FetchBlob("y")
    workspace.FeedBlob("x", ONES)
    workspace.RunNet("test")
    assert_array_equal(workspace.FetchBlob("y"), -ONES)
    with pytest.raises(RuntimeError, match="overwrite=True"):
        workspace.CreateNet(proto)


def test_a_seed_repeats_its_draw_in_each_new_net_and_nothing_else_does():
    def draw(run, *arguments):
        run(*arguments)
        return workspace.FetchBlob("u").tolist()

    seeded, unseeded = op("UniformFill", "", "u", shape=[4], seed=3), op("UniformFill", "", "u", shape=[4])
    first = draw(workspace.RunOperatorOnce, seeded)
    assert draw(workspace.RunOperatorOnce, seeded) == draw(workspace.RunNetOnce, net(seeded)) == first
    workspace.CreateNet(net(seeded))
    assert draw(workspace.RunNet, "test") == first != draw(workspace.RunNet, "test")
    before = draw(workspace.RunOperatorOnce, unseeded)
    assert draw(workspace.RunOperatorOnce, unseeded) != before
    workspace.ResetWorkspace()
    assert draw(workspace.RunOperatorOnce, unseeded) != before


def test_named_workspaces_are_apart():
    workspace.FeedBlob("x", ONES)
    with pytest.raises(RuntimeError), workspace.WorkspaceGuard("other"):
        workspace.FetchBlob("x")
    assert (workspace.CurrentWorkspace(), workspace.Workspaces()) == ("default", ["default", "other"])
    assert "x" in workspace.C.Workspace.current.blobs


def test_a_child_writes_its_parents_blobs_and_keeps_new_ones():
    parent = workspace.C.Workspace()
    parent.feed_blob("x", ONES)
    child = workspace.C.Workspace(parent)
    child.run(net(*DOUBLE.op, op("Negative", "x", "y")))
    assert (list(parent.blobs), list(child.blobs)) == (["x"], ["x", "y"])
    assert_array_equal(parent.fetch_blob("x"), 2 * ONES)


def test_tensor_data_is_the_blob():
    space = workspace.C.Workspace()
    tensor = space.create_blob("x").tensor()
    tensor.init([2], TensorProto.FLOAT)
    data = tensor.data
    data[0] = 3
    space.run(DOUBLE)
    assert data.tolist() == space.fetch_blob("x").tolist() == [6, 0]
    tensor.feed(ONES)
    data[0] = 9
    assert_array_equal(tensor.fetch(), ONES)


def test_snapshot_and_commit():
    workspace.FeedBlob("x", ONES)
    before = current.snapshot()
    workspace.RunNetOnce(net(*DOUBLE.op, op("Negative", "x", "y")))
    current.commit(before)
    assert workspace.Blobs() == ["x"]
    assert_array_equal(workspace.FetchBlob("x"), ONES)


def test_files_lie_in_the_root_folder(tmp_path):
    workspace.ResetWorkspace(tmp_path / "root")
    workspace.FeedBlob("x", ONES)
    workspace.RunOperatorOnce(op("Save", "x", db="saved", db_type="minidb"))
    assert_array_equal(c2jax.load_blobs(tmp_path / "root/saved")["x"], ONES)


def test_concurrent_steps_lose_no_update():
    workspace.FeedBlob("x", np.zeros(1, np.float32))
    workspace.FeedBlob("one", ONES[:1])
    step = {"concurrent_substeps": True, "substep": [{"network": ["test"], "num_iter": 50}] * 4}
    running = workspace.RunPlanInBackground(PlanDef(network=[net(op("Add", "x one", "x"))], execution_step=[step]))
    assert running.is_succeeded() and running.is_done()
    assert workspace.FetchBlob("x") == 200


def test_a_background_plan_keeps_its_error():
    running = workspace.RunPlanInBackground(PlanDef(network=[DOUBLE], execution_step=[{"network": ["double"]}]))
    with pytest.raises(RuntimeError, match="no blob 'x'"):
        running.is_succeeded()


def test_immediate_mode_runs_operators_in_a_workspace_of_its_own():
    workspace.StartImmediate(i_know=True)
    try:
        workspace.FeedImmediate("x", ONES)
        core.Net("now").Negative("x", "y")
        assert_array_equal(workspace.FetchImmediate("y"), -ONES)
        assert workspace.Blobs() == []
    finally:
        workspace.StopImmediate()
    core.Net("later").Negative("x", "y")
    assert workspace.ImmediateBlobs() == []


def test_benchmark_runs_the_net_as_often_as_asked(capsys):
    workspace.FeedBlob("x", ONES)
    workspace.CreateNet(DOUBLE)
    whole, part = workspace.BenchmarkNet("double", 1, 2, True)
    assert whole > 0 < part
    assert "Scale -> x" in capsys.readouterr().out
    assert_array_equal(workspace.FetchBlob("x"), 8 * ONES)


def test_a_transform_is_kept_only_if_faster(monkeypatch):
    slow, quick = net(*[op("MatMul", "x x", f"y{i}") for i in range(20)]), net(op("Shape", "x", "y"))
    init = net(op("ConstantFill", "", "x", shape=[300, 300]))
    monkeypatch.setitem(TRANSFORMS, "Swap", lambda given: quick if given == slow else slow)
    monkeypatch.setattr(workspace.nets, "milliseconds", lambda made, *runs: made.run() or len(made.proto.op))
    assert workspace.ApplyTransformIfFaster("Swap", slow, init) == quick
    assert workspace.ApplyTransformIfFaster("Swap", quick, init) == quick
    assert workspace.ApplyTransformIfFaster("Swap", slow, init, improvement_threshold=50) == slow


def test_shapes_and_types():
    nets = [net(op("Transpose", "x", "y")), net(op("Shape", "y", "s"), op("Relu", "unknown", "z"))]
    want = (
        {"x": [2, 3], "y": [3, 2], "s": [2]},
        {"x": TensorProto.INT32, "y": TensorProto.INT32, "s": TensorProto.INT64},
    )
    assert workspace.InferShapesAndTypes(nets, {"x": [2, 3]}, blob_types={"x": TensorProto.INT32}) == want
    workspace.FeedBlob("x", np.zeros((2, 3), np.int32))
    assert workspace.InferShapesAndTypes(nets) == want


@pytest.mark.parametrize(
    ("operator", "shapes", "cost"),
    [
        (op("FC", "a b c", "y"), [(3, 4), (5, 4), (5,)], (135, 60, 148)),
        (op("Conv", "a b c", "y", kernel=3), [(2, 3, 8, 8), (5, 3, 3, 3), (5,)], (19440, 1440, 2096)),
        (op("BatchMatMul", "a b", "y"), [(3, 4), (4, 5)], (120, 60, 128)),
        (op("Sum", "a b c", "y"), [(3, 4)] * 3, (24, 48, 144)),
        (op("Concat", "a b", "y s"), [(3, 4)] * 2, (0, 104, 96)),
        (op("Sin", "a", "y"), [(3, 4)], (12, 48, 48)),
    ],
)
def test_operator_costs(operator, shapes, cost):
    for name, shape in zip(operator.input, shapes, strict=True):
        workspace.FeedBlob(name, normal(*shape))
    assert workspace.GetOperatorCost(operator, operator.input) == cost


def test_a_predictor_follows_the_weights_that_it_shares():
    w, x = normal(2, 3), normal(1, 3)
    workspace.FeedBlob("b", ONES)
    predict = net(op("FC", "x w b", "y"), inputs="x w b", outputs="y")
    predictor = workspace.Predictor(fills(w=w).SerializeToString(), predict.SerializeToString())
    assert_allclose(predictor.run([x])[0], x @ w.T + 1, rtol=1e-5)
    workspace.FeedBlob("b", 0 * ONES)
    assert_allclose(predictor.run({"x": x})[0], x @ w.T, rtol=1e-5)
    assert workspace.Blobs() == ["b"]
    with pytest.raises(c2jax.BlobError, match="no input 'z'"):
        predictor.run({"z": x})


def test_a_predictor_keeps_its_state():
    predictor = workspace.Predictor(fills(total=ONES), net(op("Add", "total x", "total"), inputs="x", outputs="total"))
    assert [predictor.run([ONES])[0][0] for _ in range(2)] == [2, 3]


def test_schemas():
    schema = workspace.C.OpSchema.get("Conv")
    assert (schema.min_input, schema.max_input) == (2, 3)
    assert "kernel" in [argument.name for argument in schema.args]
    assert workspace.C.OpSchema.get("Nothing") is None


def test_shape_inference_computes_values_only_where_a_shape_needs_them(caplog):
    workspace.FeedBlob("x", np.zeros((1, 14), np.int16))
    workspace.FeedBlob("half", np.int64([1, 7]))
    with jax.log_compiles():
        assert workspace.InferShapesAndTypes([net(op("Add", "x x", "y"))])[0]["y"] == [1, 14]
    assert "Compiling" not in caplog.text
    workspace.FeedBlob("more", np.int64([1, 0]))
    reshaping = net(op("Add", "half more", "shape"), op("Reshape", "x shape", "y old"))
    assert workspace.InferShapesAndTypes(iter([reshaping]))[0]["y"] == [2, 7]


@pytest.mark.parametrize(("size", "distinct"), [(0, [0]), (1, [1]), (2, None)])
def test_shapes_of_unique_are_inferred_as_far_as_no_value_decides_them(size, distinct):
    unique = net(op("Unique", "x", "y places"), op("Negative", "places", "z"))
    shapes, types = workspace.InferShapesAndTypes([unique], {"x": [size]}, blob_types={"x": TensorProto.INT64})
    assert (shapes.get("y"), shapes["z"], types["z"]) == (distinct, [size], TensorProto.INT32)


@pytest.mark.parametrize("pass_workspace", [False, True])
def test_each_created_net_builds_its_own_python_function(pass_workspace):
    def counter():
        counts = iter(range(9))
        return lambda inputs, outputs, *_: outputs[0].feed(np.array(next(counts)))

    counting = core.Net("counting")
    counting.Python((counter, [], {}), pass_workspace=pass_workspace)([], "count")
    for runs in (3, 2):
        workspace.CreateNet(counting, overwrite=True)
        workspace.RunNet(counting, runs)
        assert workspace.FetchBlob("count") == runs - 1


def test_shapes_are_inferred_for_a_backward_net_alone():
    forward = core.CreateOperator("Concat", ["a", "b"], ["y", "lengths"], axis=1)
    backward = core.Net("backward")
    backward.Proto().op.extend(core.GradientRegistry.GetGradientForOp(forward, ["y_grad", "unfed"])[0])
    shapes, _ = workspace.InferShapesAndTypes([backward], {"a": [2, 3], "b": [2, 1], "y_grad": [2, 4]})
    assert (shapes["a_grad"], shapes["b_grad"]) == ([2, 3], [2, 1])


def test_a_python_operators_state_goes_with_its_net():
    class Reader:
        def __call__(self, inputs, outputs):
            outputs[0].feed(ONES)

    def make():
        readers.add(reader := Reader())
        return reader

    readers, reading = weakref.WeakSet(), core.Net("reading")
    reading.Python((make, (), {}))([], ["batch"])
    workspace.RunNetOnce(reading)
    workspace.CreateNet(reading)
    workspace.RunNet(reading)
    gc.collect()
    assert len(readers) == 1
    workspace.ResetWorkspace()
    gc.collect()
    assert not readers


def test_a_reset_frees_the_blobs_at_once():
    workspace.FeedBlob("x", ONES)
    workspace.CreateNet(DOUBLE)
    workspace.RunNet("double")
    blob = weakref.ref(current.store().peek("x"))
    gc.disable()
    try:
        workspace.ResetWorkspace()
        assert blob() is None
    finally:
        gc.enable()


def test_the_steps_of_a_loop_over_an_unread_image_can_be_fetched():
    for name, value in {"x": normal(3, 2, 4), "w": normal(2, 2, 1), "h0": normal(1, 2, 4)}.items():
        workspace.FeedBlob(name, value)
    workspace.RunNetOnce(net(op("Conv", "x w", "c", kernels=[1]), op("Relu", "c", "r")))
    step, loop = core.Net("step"), core.Net("loop")
    step.AddExternalOutput(step.Sum([step.AddExternalInput("now"), step.AddExternalInput("before")], "h"))
    recurrent.recurrent_net(loop, step, [("now", "c")], [("before", "h0")], {"before": "h"}, scope="rnn")
    workspace.RunNetOnce(loop)
    steps = loop.Proto().op[-1].output[-1]
    workspace.RunOperatorOnce(core.CreateOperator("RecurrentNetworkBlobFetcher", [steps], ["names"], prefix="p"))
    assert_allclose(workspace.FetchBlob("p_now1"), workspace.FetchBlob("c")[1:2])
