"""`caffe2.python.onnx`, as scripts use it."""

import gc
import zipfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnx.helper import make_graph, make_model, make_node, make_opsetid, make_tensor_value_info

from c2jax import BlobError, DeviceError, Error, OperatorError
from c2jax.compat.python import core, workspace
from c2jax.compat.python.onnx import backend, error, frontend, helper
from c2jax.compat.python.onnx.backend_rep import Caffe2Rep
from c2jax.compat.python.onnx.workspace import Workspace
from c2jax.compat.python.predictor import mobile_exporter
from tests.compat.shell import fresh_workspaces  # noqa: F401

FLOAT, INT32 = TensorProto.FLOAT, TensorProto.INT32
X, W, B = (np.random.default_rng(0).standard_normal(shape).astype(np.float32) for shape in [(2, 3), (4, 3), (4,)])
Y = np.maximum(X @ W.T + B, 0)


def close(got, wanted):
    np.testing.assert_allclose(got, wanted, atol=1e-5, strict=True)


def nets(x=None):
    """The predict net and the init net, which has a stub for the input unless it is given an example."""
    init, net = core.Net("init"), core.Net("layer")
    for name, value in {"w": W, "b": B, "x": np.zeros(1, np.float32) if x is None else x}.items():
        init.GivenTensorFill([], name, shape=value.shape, values=value)
    net.AddExternalInputs("x", "w", "b")
    net.AddExternalOutput(net.Relu(net.FC(["x", "w", "b"], "y"), "y"))
    return net.Proto(), init.Proto()


def graph_model(nodes, inputs, weights, opset=None):
    """As PyTorch used to write it: with the weights among the inputs, and in IR version 3 for an old opset."""
    declared = [make_tensor_value_info(name, FLOAT, x.shape) for name, x in (inputs | weights).items()]
    tensors = [numpy_helper.from_array(x, name) for name, x in weights.items()]
    graph = make_graph(nodes, "graph", declared, [make_tensor_value_info(nodes[-1].output[0], FLOAT, [1])], tensors)
    return make_model(graph, **({"opset_imports": [make_opsetid("", opset)], "ir_version": 3} if opset else {}))


def layer(opset=9):
    legacy = {"broadcast": 1} if opset and opset < 7 else {}
    nodes = [make_node("Gemm", ["0", "w", "b"], ["h"], transB=1, **legacy), make_node("Relu", ["h"], ["out"])]
    return graph_model(nodes, {"0": X[:1]}, {"w": W, "b": B}, opset)


# Frontend


def test_two_nets_become_a_model_and_stay_as_they_were():
    (net, init), info = nets(), {"x": (FLOAT, (1, 3))}
    before = str(net), str(init), dict(info)
    model = frontend.caffe2_net_to_onnx_model(net, init, info)
    onnx.checker.check_model(model)
    assert [x.name for x in model.graph.input] == ["x"] and (str(net), str(init), info) == before
    assert [dim.dim_value for dim in model.graph.output[0].type.tensor_type.shape.dim] == [1, 4]
    close(backend.run_model(model, [X]).y, Y)


def test_without_an_init_net_the_weights_are_inputs_in_the_nets_order():
    info = {"b": (FLOAT, B.shape), "w": (FLOAT, W.shape), "x": (FLOAT, ("n", 3)), "y": (FLOAT, (2, 4))}
    graph = frontend.Caffe2Frontend().caffe2_net_to_onnx_graph(nets()[0], None, info)
    assert [x.name for x in graph.input] == ["x", "w", "b"] and not graph.initializer
    assert graph.input[0].type.tensor_type.shape.dim[0].dim_param == "n"
    close(backend.run_model(make_model(graph), [X, W, B])[0], Y)


def test_an_example_in_the_init_net_stays_an_input():
    rep = backend.prepare(frontend.caffe2_net_to_onnx_model(*nets(X)))
    close(rep.run([])[0], Y)
    close(rep.run({"x": X[::-1]})[0], Y[::-1])


def test_ids_and_lengths_need_no_values():
    net = core.Net("bags")
    net.SparseLengthsSum(["table", "ids", "lengths"], "sums")
    info = {"table": (FLOAT, W.shape), "ids": (INT32, (5,)), "lengths": (INT32, (2,))}
    model = frontend.caffe2_net_to_onnx_model(net.Proto(), None, info)
    close(backend.run_model(model, [W, np.int32([3, 0, 1]), np.int32([1, 2])]).sums, np.stack([W[3], W[0] + W[1]]))


@pytest.mark.parametrize(
    ("info", "with_init", "message"),
    [
        ({"x": (FLOAT, (2, 3))}, False, "reads 'w', 'b', for which there is no value info"),
        ({"x": (FLOAT, (2, 5))}, True, r"FC\('x' float32\[2,5\]"),
        ({"x": (2, 3)}, True, "must be an ONNX type and a shape"),
        ({"x": (FLOAT, (2, None))}, True, "Only the first dimension"),
        ({"data": (FLOAT, (2, 3))}, True, "reads no 'data'"),
    ],
)
def test_value_info_that_does_not_fit_is_refused(info, with_init, message):
    net, init = nets()
    with pytest.raises(Error, match=message):
        frontend.caffe2_net_to_onnx_model(net, init if with_init else None, info)


def test_an_operator_without_an_onnx_form_is_named():
    net = core.Net("classes")
    net.MakeTwoClass("chances", "classes")
    with pytest.raises(OperatorError, match="MakeTwoClass: it has no ONNX form"):
        frontend.caffe2_net_to_onnx_model(net.Proto(), None, {"chances": (FLOAT, (2,))})


def test_initializers_and_ssa():
    net, init = nets()
    tensors = frontend.caffe2_init_net_to_initializer(init)
    assert [tensor.name for tensor in tensors] == ["b", "w", "x"]
    close(numpy_helper.to_array(tensors[1]), W)
    frontend.ssa_rewrite(net, init, {})
    close(helper.c2_native_run_net(init, net, [X])[1].y_2, Y)


# Backend


@pytest.mark.parametrize("opset", [6, 7, 9, None])
def test_a_model_takes_any_batch_in_any_form(opset):
    rep = backend.prepare(layer(opset), device="CUDA:0")
    for inputs in X, [X], (X,), {"0": X}, X.astype(np.float64):
        outputs = rep.run(inputs)
        close(outputs[0], Y)
        assert outputs["out"] is outputs.out is outputs[0] and len(outputs) == 1


@pytest.mark.parametrize("opset", [6, 9])
def test_a_fed_weight_stays(opset):
    rep = backend.prepare(layer(opset))
    rep.run({"0": X, "b": B + 100})
    close(rep.run(X)[0], X @ W.T + (B + 100))


def test_an_old_model_has_a_slope_for_each_channel():
    x = -np.ones((1, 4, 4), np.float32)
    model = graph_model([make_node("PRelu", ["x", "b"], ["y"])], {"x": x}, {"b": B}, opset=6)
    close(backend.run_model(model, x).y, x * B[:, None])


def test_an_old_model_that_is_no_net_is_upgraded():
    model = graph_model([make_node("Hardmax", ["x"], ["y"])], {"x": X}, {}, opset=6)
    close(backend.run_model(model, X).y, np.eye(3, dtype=np.float32)[X.argmax(1)])


def test_a_model_with_caffe2s_operators_runs_as_a_net():
    model = graph_model([make_node("Cube", ["x"], ["y"])], {"x": X}, {}, opset=9)
    close(backend.run_model(model, X).y, X**3)


def test_the_workspace_and_the_net_go_to_the_mobile_exporter():
    rep = backend.prepare(layer())
    rep.run({"0": X})
    close(rep.workspace.FetchBlob("h"), X @ W.T + B)
    init, net = mobile_exporter.Export(rep.workspace, rep.predict_net, rep.predict_net.external_input)
    close(workspace.Predictor(init.SerializeToString(), net.SerializeToString()).run([X[:1]])[0], Y[:1])
    rep.workspace.FeedBlob("b", B + 100)
    close(rep.run(X)[0], X @ W.T + (B + 100))


def test_a_model_becomes_two_nets():
    init, net = backend.Caffe2Backend.onnx_graph_to_caffe2_net(layer())
    assert [op.type for op in net.op] == ["FC", "Relu"] and net.external_input == ["0", "w", "b"]
    close(Caffe2Rep(init, net, Workspace(), ["0"]).run(X).out, Y)


def test_a_model_that_is_no_net_still_runs():
    rep = backend.prepare(graph_model([make_node("Round", ["x"], ["y"])], {"x": X}, {}, opset=11))
    with pytest.raises(error.Unsupported, match="Round"):
        rep.workspace.Blobs()
    close(rep.run(X).y, X.round())


def test_one_node():
    close(backend.run_node(make_node("Mul", ["a", "a"], ["y"]), [X, X]).y, X * X)
    close(
        backend.run_node(make_node("Add", ["a", "b"], ["y"], broadcast=1, axis=0), [W, B], opset_version=6).y,
        (W.T + B).T,
    )


def test_weights_in_an_archive(tmp_path):
    model = layer()
    model.graph.initializer[0].raw_data = b"__EXTERNAL"
    with zipfile.ZipFile(tmp_path / "model.zip", "w") as archive:
        archive.writestr("__MODEL_PROTO", model.SerializeToString())
        archive.writestr("w", W.tobytes())
    close(backend.prepare_zip_archive(tmp_path / "model.zip").run(X)[0], Y)


def test_mistakes_are_named():
    unknown = graph_model([make_node("Frobnicate", ["x"], ["y"])], {"x": X}, {}, opset=9)
    assert backend.is_compatible(layer()) and not backend.is_compatible(unknown)
    assert backend.supports_device("CPU") and not backend.supports_device("TPU")
    with pytest.raises(Error, match="Frobnicate"):
        backend.prepare(unknown)
    with pytest.raises(DeviceError, match="'gpu' is not a device"):
        backend.prepare(layer(), "gpu")
    with pytest.raises(TypeError, match=r"onnx\.load"):
        backend.prepare("model.onnx")
    with pytest.raises(BlobError, match="inputs '0', but got 2"):
        backend.run_model(layer(), [X, X])
    for opset in 6, 9:
        with pytest.raises(BlobError, match="needs the inputs '0', but was given 'data'"):
            backend.run_model(layer(opset), {"data": X})


def test_a_nodes_fields():
    node = backend.OnnxNode(make_node("Conv", ["x", "w"], ["y"], kernel_shape=[3, 3], group=2))
    assert (node.inputs, node.attrs) == (["x", "w"], {"group": 2, "kernel_shape": [3, 3]})
    [argument] = node.attrs.caffe2(lambda name: "kernels" if name == "kernel_shape" else "")
    assert (argument.name, argument.ints) == ("kernels", [3, 3])


# Helpers


def test_a_workspace_is_apart_and_ends_with_its_object():
    space, outputs = helper.c2_native_run_op(core.CreateOperator("Negative", "x", "y"), [X])
    close(outputs.y, -X)
    assert space.HasBlob("x") and not workspace.Blobs()
    del space
    gc.collect()
    assert workspace.Workspaces() == ["default"]


def test_saving_loading_and_timing(tmp_path):
    net, init = nets(X)
    helper.save_caffe2_net(net, tmp_path / "net.pb", output_txt=True)
    assert helper.load_caffe2_net(tmp_path / "net.pb") == helper.load_caffe2_net(tmp_path / "net.pbtxt") == net
    assert helper.benchmark_caffe2_model(init, net, 0, 1, False) > 0
    calls = []
    assert helper.benchmark_pytorch_model(calls.append, [1], warmup_iters=1, main_iters=2) > 0 and calls == [1] * 3
