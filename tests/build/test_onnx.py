"""ONNX nodes as Caffe2's operators, against ONNX's own runtimes."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from c2jax import FormatError, Model, OperatorError, load_model
from c2jax.build import CreateOperator, Net
from c2jax.build.onnx.importer import CONVERTERS, import_model
from c2jax.build.onnx.ssa import to_ssa
from c2jax.build.onnx.writer import UnsupportedError
from c2jax.export.onnx.sessions import Session, model_of_node
from c2jax.proto import NetDef

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def case(op_type, *inputs, opset=13, outputs=1, fed=1, **attributes):
    """The first `fed` inputs are fed, and the others are weights."""
    arrays = {f"x{i}": np.asarray(x) for i, x in enumerate(inputs) if x is not None}
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    node = helper.make_node(op_type, names, [f"y{i}" for i in range(outputs)], **attributes)
    model = model_of_node(node, arrays, opset)
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in list(arrays.items())[fed:])
    return model, dict(list(arrays.items())[:fed])


def imported(model, inputs):
    net, weights = import_model(model)
    return Model(net, weights, mode="eager")(inputs)


IMAGE, MATRIX, UNIT = normal(2, 4, 6, 7), normal(3, 4), RNG.uniform(0.1, 0.9, (3, 4)).astype(np.float32)
CHANNELS, SCALES, MASK = normal(4), np.float32([1, 1, 2, 3]), MATRIX > 0
UNARY = """
    Abs Acos Asin Atan Ceil Cos Cosh Elu Erf Exp Floor HardSigmoid Identity LeakyRelu Log Neg Reciprocal Relu Selu Shape
    Sigmoid Sign Sin Sinh Size Softplus Softsign Sqrt Tan Tanh ThresholdedRelu Transpose Flatten Dropout ArgMax ArgMin
"""
BINARY = "Add Sub Mul Div Max Min Mean Sum Pow Equal Greater GreaterOrEqual Less LessOrEqual"
CASES = [
    *(case(name, UNIT) for name in UNARY.split()),
    *(case(name, UNIT, MATRIX) for name in BINARY.split()),
    *(case(name, MASK, UNIT > 0.5) for name in ("And", "Or", "Xor")),
    *(case(f"Reduce{name}", IMAGE, axes=[-1, 1], keepdims=0, opset=11) for name in ("L1", "L2", "Max", "Min", "Sum")),
    *(case(name, IMAGE, axis=a, opset=v) for name in ("Softmax", "LogSoftmax") for a in (1, -1) for v in (11, 13)),
    *(case("PRelu", IMAGE, normal(*shape)) for shape in [(1,), (4, 1, 1), (7,)]),
    *(case("DepthToSpace", normal(2, 8, 3, 5), blocksize=2, mode=mode) for mode in ("DCR", "CRD")),
    *(case("Pad", IMAGE, [0, 0, 1, 2, 0, 0, 3, 0], np.float32(2), mode=m) for m in ("constant", "reflect", "edge")),
    *(case("Slice", IMAGE, [at], [2**63 - 1], [2], fed=2) for at in (2, -2)),
    *(case(name, UNIT[:, :1], CHANNELS, np.float32(0.5)) for name in ("Max", "Mean", "Min", "Sum")),
    case("Where", MASK[0], np.float32(1), UNIT),
    case("Slice", MATRIX, [-(2**63)], [3], [1], fed=3),
    case("Slice", MATRIX, [0], [-(2**63)], [0], fed=3),
    case("Squeeze", normal(1, 3, 1), np.int64([])),
    case("Gemm", MATRIX, normal(4, 2), np.float32([np.nan, 1]), beta=0.0),
    case("ReduceMax", normal(0, 3), axes=[1]),
    case("Not", MASK),
    case("Where", MASK, MATRIX, UNIT),
    case("Add", IMAGE, normal(4, 1, 1)),
    case("Pow", UNIT, np.float32(2)),
    case("Clip", MATRIX, None, np.float32(0.5)),
    case("Clip", MATRIX, min=0.0, max=0.5, opset=9),
    case("Cast", MATRIX * 9, to=onnx.TensorProto.INT64),
    case("Selu", MATRIX, alpha=2.0, gamma=3.0),
    case("Gelu", MATRIX, approximate="tanh", opset=20),
    case("HardSwish", MATRIX * 3, opset=14),
    case("LogSoftmax", MATRIX * 200),
    case("ReduceMean", IMAGE, [2, 3], opset=18),
    case("Gemm", MATRIX, normal(5, 4), normal(5), transB=1),
    case("Gemm", MATRIX, normal(3, 5), normal(4, 1), transA=1, alpha=0.5, beta=2.0),
    case("MatMul", IMAGE, normal(7, 3)),
    case("MatMul", CHANNELS, CHANNELS),
    case("Conv", IMAGE, normal(6, 2, 3, 2), normal(6), group=2, pads=[1, 0, 2, 1], strides=[2, 1], dilations=[1, 2]),
    case("Conv", IMAGE, normal(3, 4, 2, 3), auto_pad="SAME_UPPER", strides=[1, 2]),
    case("ConvTranspose", IMAGE, normal(4, 2, 3, 3), strides=[2, 2], pads=[1, 0, 1, 0], output_padding=[1, 0]),
    case("MaxPool", IMAGE, kernel_shape=[3, 2], strides=[2, 2], ceil_mode=1),
    case("AveragePool", IMAGE, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=1),
    case("AveragePool", IMAGE, kernel_shape=[3, 3], pads=[1, 1, 1, 1], count_include_pad=1),
    case("GlobalAveragePool", IMAGE),
    case("GlobalMaxPool", IMAGE),
    case("BatchNormalization", IMAGE, normal(4), normal(4), normal(4), UNIT[0], epsilon=0.1),
    case("InstanceNormalization", IMAGE, normal(4), normal(4)),
    case("LayerNormalization", MATRIX, normal(4), normal(4), opset=17),
    case("LRN", IMAGE * 30, size=3),
    case("Upsample", IMAGE, SCALES, opset=9),
    case("Resize", IMAGE, None, SCALES),
    case("Resize", IMAGE, None, SCALES, mode="linear", coordinate_transformation_mode="align_corners"),
    case("Concat", IMAGE, IMAGE, axis=-1),
    case("ConstantOfShape", [2, 3], value=numpy_helper.from_array(np.int64([7]))),
    case("Expand", CHANNELS, [3, 1]),
    case("Gather", IMAGE, [[-1, 0]], axis=2),
    case("Reshape", IMAGE, [0, -1]),
    case("Reshape", IMAGE, [0, -1], fed=2),
    case("Shape", IMAGE, start=-2, opset=15),
    case("Slice", IMAGE, starts=[1, -3], ends=[-1, 2**63 - 1], axes=[1, 3], opset=9),
    case("Split", IMAGE, [1, 6], axis=-1, outputs=2),
    case("Squeeze", normal(3, 1, 1), [-1]),
    case("Tile", MATRIX, [2, 3]),
    case("Unsqueeze", MATRIX, [-1, 0]),
]


@pytest.mark.parametrize(("model", "inputs"), CASES, ids=[model.graph.name for model, _ in CASES])
def test_a_node_gives_what_onnx_runtime_gives(model, inputs):
    got = imported(model, inputs)
    for name, wanted in Session(model)(inputs).items():
        np.testing.assert_allclose(got[name], wanted, rtol=1e-4, atol=1e-5, strict=True)


def test_every_converter_has_a_case():
    assert {model.graph.name for model, _ in CASES} == CONVERTERS.keys()


@pytest.mark.parametrize(
    ("model", "inputs", "why"),
    [
        (*case("Einsum", MATRIX, equation="ij->j"), "Einsum: c2jax does not convert it; it computes 'y0'"),
        (*case("MaxPool", IMAGE, kernel_shape=[2, 2], outputs=2), "its output 'y1' is not converted"),
        (*case("Clip", MATRIX, np.float32(0), fed=2), "its input 'x1' must be a constant"),
        (*case("Resize", IMAGE, None, SCALES, mode="linear"), "aligned corners"),
        (*case("Resize", IMAGE, None, SCALES, antialias=1, opset=18), "antialias"),
        (*case("Slice", MATRIX, [0], [3], [0], [2]), "without steps"),
        (*case("ReduceMax", normal(0, 3), axes=[-2]), "reduces no element"),
        (*case("ReduceMin", normal(0, 3)), "reduces no element"),
        (*case("Cast", MATRIX, to=onnx.TensorProto.BFLOAT16), "no cast to BFLOAT16"),
        (*case("Clip", MATRIX.astype(np.float64), 0.1), "round its input 'x1'"),
        (*case("Pad", IMAGE.astype(np.int64), [0, 0, 1, 1] * 2, 2**40 + 1), "round its input 'x2'"),
        (*case("ConstantOfShape", [2], value=numpy_helper.from_array(np.float64([0.1]))), "round its value"),
        (*case("Pad", IMAGE), "states no pads"),
        (*case("Unsqueeze", IMAGE), "names no axes"),
        (*case("Save", MATRIX, db="file", db_type="minidb"), "may not run code or touch files"),
        (*case("Python", MATRIX, token="f", domain="org.pytorch._caffe2"), "may not run code or touch files"),
    ],
)
def test_what_has_no_form_is_named(model, inputs, why):
    with pytest.raises(UnsupportedError, match=why):
        import_model(model)


def test_an_input_of_a_type_that_caffe2_lacks_is_refused():
    model, _ = case("Cast", MATRIX, to=onnx.TensorProto.FLOAT)
    model.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.BFLOAT16
    with pytest.raises(UnsupportedError, match="no BFLOAT16, which is the type of 'x0'"):
        import_model(model)


def test_a_float64_exponent_is_not_rounded():
    model, inputs = case("Pow", UNIT.astype(np.float64), 0.1)
    np.testing.assert_allclose(imported(model, inputs)["y0"], inputs["x0"] ** 0.1, rtol=1e-13)


@pytest.mark.parametrize("load", [import_model, Session])
def test_a_model_in_memory_reads_no_file(load, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "private").write_bytes(b"abcd")
    tensor = onnx.TensorProto(name="w", dims=[4], data_type=onnx.TensorProto.UINT8, data_location="EXTERNAL")
    tensor.external_data.add(key="location", value="private")
    as_weight, _ = case("Identity", np.zeros(4, np.uint8), fed=0)
    as_weight.graph.initializer[0].MergeFrom(
        onnx.TensorProto(data_location="EXTERNAL", external_data=tensor.external_data)
    )
    for model in as_weight, case("Constant", value=tensor)[0]:
        with pytest.raises(FormatError, match="keeps in other files"):
            load(model)


def test_caffe2s_own_operators_pass_through():
    model, inputs = case("ChannelShuffle", IMAGE, group=2, domain="org.pytorch._caffe2")
    np.testing.assert_array_equal(imported(model, inputs)["y0"], IMAGE[:, [0, 2, 1, 3]])


def test_arithmetic_on_constants_becomes_an_argument():
    model, inputs = case("Pad", IMAGE, [0] * 8)
    del model.graph.initializer[:], model.graph.input[1:]
    model.graph.node.insert(0, helper.make_node("Concat", ["half", "half"], ["x1"], axis=0))
    model.graph.node.insert(0, helper.make_node("Constant", [], ["half"], value_ints=[0, 0, 1, 2]))
    result = import_model(model)
    assert [op.type for op in result.net.op] == ["PadImage"] and not result.weights
    assert imported(model, inputs)["y0"].shape == (2, 4, 8, 11)


def test_the_two_nets_load_as_a_model():
    model, inputs = case("Gemm", MATRIX, weights := normal(5, 4), bias := normal(5), transB=1)
    result = import_model(model)
    assert [op.type for op in result.net.op] == ["FC"]
    got = load_model(result.init_net(), result.net)(inputs["x0"])
    np.testing.assert_allclose(got, MATRIX @ weights.T + bias, atol=1e-5)


def test_a_by_product_is_no_output_even_if_an_exporter_lists_it():
    net, weights = import_model(case("Reshape", IMAGE, [0, -1])[0])
    net.external_output[:] = net.op[0].output
    assert Model(net, weights).outputs == ["y0"]


def test_ssa_renames_only_what_is_overwritten_and_avoids_taken_names():
    steps = [("x", "x"), ("x", "y"), ("y", "y"), ("y", "y_1")]
    net = NetDef(op=[CreateOperator("Relu", *step) for step in steps], external_output=["x", "y", "y_1"])
    to_ssa(net)
    assert [(*op.input, *op.output) for op in net.op] == [("x", "x_1"), ("x_1", "y_2"), ("y_2", "y_3"), ("y_3", "y_1")]
    assert net.external_output == ["x_1", "y_3", "y_1"]


def test_ssa_refuses_a_net_whose_subnets_it_would_break():
    net = NetDef(op=[CreateOperator("Relu", "x", "x"), CreateOperator("If", "c", "y", then_net=Net("then").Proto())])
    with pytest.raises(OperatorError, match="If has subnets"):
        to_ssa(net)
