import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import c2jax
from c2jax.export.onnx import converters, files
from c2jax.values import Int8Tensor
from tests.export.conftest import DATA
from tests.nets import net, normal, op

X = {"x": normal(1, 400)}


def run(path, **inputs):
    return onnxruntime.InferenceSession(path).run(None, inputs)


def small(*ops, **params):
    return c2jax.Model(net(*ops), params)


def test_an_export_made_at_batch_1_runs_at_batch_3_and_stays_readable(model, tmp_path):
    check = c2jax.export_onnx(model, path := tmp_path / "m.onnx", {"data": DATA.astype(np.float64)}, ["pool", "prob"])
    assert check.difference < 1e-3 and "twice the size" in str(check)
    batch = normal(3, 3, 6, 6)
    np.testing.assert_allclose(run(path, data=batch)[1], model(batch), atol=1e-5)
    graph = onnx.load(path).graph
    assert [(node.op_type, *node.output) for node in graph.node][:5] == [
        ("Conv", "conv1#1"),
        ("Relu", "conv1"),
        ("Conv", "conv2#1"),
        ("Relu", "conv2"),
        ("MaxPool", "pool"),
    ]
    assert {tensor.name for tensor in graph.initializer} > {*model.params, "rest"}
    assert onnx.helper.printable_type(graph.output[0].type) == "FLOAT, batchx4x3x3"
    assert b"exhaustive_search" not in path.read_bytes()
    assert list(tmp_path.iterdir()) == [path]


def test_an_input_keeps_its_name_when_it_is_overwritten(tmp_path):
    model = small(op("Relu", "x", "x"), op("Copy", "x", "x#1"), op("Negative", "w", "w"), w=np.float32([2]))
    c2jax.export_onnx(model, path := tmp_path / "m.onnx", X, ["x", "x#1", "w"])
    assert [y.name for y in onnx.load(path).graph.output] == ["x#1#1", "x#1", "w"]
    assert [y.tolist() for y in run(path, x=-np.ones((1, 400), np.float32))] == [[[0] * 400]] * 2 + [[-2]]


def test_ids_and_lengths_vary_apart_though_the_example_has_one_of_each(tmp_path):
    table = normal(5, 2)
    model = small(op("SparseLengthsMean", "table ids lengths", "y"), table=table)
    c2jax.export_onnx(model, path := tmp_path / "m.onnx", {"ids": np.int64([1]), "lengths": np.int32([1])})
    (y,) = run(path, ids=np.int64([4, 0, 4, 2]), lengths=np.int32([0, 3, 0, 1, 0]))
    np.testing.assert_allclose(y, [[0, 0], table[[4, 0, 4]].mean(0), [0, 0], table[2], [0, 0]], rtol=1e-6)


def test_a_quantized_convolution_stands_between_quantize_and_dequantize(tmp_path):
    w = Int8Tensor(np.arange(54, dtype=np.uint8).reshape(2, 3, 3, 3), 0.01, 27)
    model = small(
        op("Int8Quantize", "x", "q", Y_scale=0.02, Y_zero_point=128),
        op("Int8Conv", "q w", "y", kernel=3, order="NHWC", Y_scale=0.03, Y_zero_point=128),
        w=w,
    )
    check = c2jax.export_onnx(model, path := tmp_path / "m.onnx", {"x": normal(1, 5, 5, 3)})
    assert check.difference <= 1
    types = [node.op_type for node in onnx.load(path).graph.node]
    assert types[2:] == ["DequantizeLinear", "DequantizeLinear", "Conv", "QuantizeLinear", "Transpose"]


def test_a_quantized_fc_flattens_before_it_dequantizes(tmp_path):
    w, b = Int8Tensor(np.arange(24, dtype=np.uint8).reshape(2, 12), 0.01, 9), Int8Tensor(np.int32([5, -5]))
    model = small(
        op("Int8Quantize", "x", "q", Y_scale=0.02, Y_zero_point=128),
        op("Int8FC", "q w b", "y", Y_scale=0.03, Y_zero_point=128),
        w=w,
        b=b,
    )
    check = c2jax.export_onnx(model, path := tmp_path / "m.onnx", {"x": normal(1, 2, 2, 3)})
    assert check.difference <= 1
    types = [node.op_type for node in onnx.load(path).graph.node]
    assert types[1:] == ["Flatten", *["DequantizeLinear"] * 3, "Gemm", "QuantizeLinear"]


def test_a_net_that_fixes_its_batch_says_so(tmp_path):
    check = c2jax.export_onnx(small(op("Reshape", "x", "y old", shape=[1, 20, 20])), tmp_path / "m.onnx", X)
    assert "the net itself refuses" in str(check)


def test_a_batch_at_which_the_export_is_wrong_is_fixed_unless_it_was_asked_for(tmp_path, monkeypatch):
    monkeypatch.setitem(converters.CONVERTERS, "Copy", lambda g, x: g("Slice", x, [0], [1]))
    check = c2jax.export_onnx(model := small(op("Copy", "x", "y")), path := tmp_path / "m.onnx", X)
    assert "The batch size is fixed" in str(check)
    assert onnxruntime.InferenceSession(path).get_inputs()[0].shape == [1, 400]
    with pytest.raises(c2jax.Error, match="With a batch of twice the size: The export gives"):
        c2jax.export_onnx(model, path, X, dynamic_axes={"x": {0: "rows"}})


def test_weights_that_exceed_a_protocol_buffer_go_beside_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MOST_INLINE", 2000)
    model = small(op("Add", "x a", "y"), op("Mul", "y b", "z"), a=normal(400), b=normal(400, seed=1))
    c2jax.export_onnx(model, path := tmp_path / "m.onnx", X)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["m.onnx", "m.onnx.data"]
    assert path.stat().st_size < 1000
    assert str(c2jax.compare(model, X, path)).endswith("All 2 blobs agree.")


def test_all_that_cannot_be_exported_is_listed_with_a_cut_that_works(tmp_path):
    model = small(
        op("Relu", "x", "a"),
        op("Tanh", "a", "b"),
        op("Mystery", "b", "b"),  # in place, so that the cut must come before b
        op("Exp", "x", "c"),
        op("MakeTwoClass", "c", "d"),
        op("Mystery", "d", "e"),
    )
    with pytest.raises(c2jax.OperatorError) as refusal:
        c2jax.export_onnx(model, tmp_path / "m.onnx", X)
    assert str(refusal.value).splitlines()[1:] == [
        "  Mystery: c2jax lacks it; 2 in all, the first being operator 2, which reads 'b'",
        "  MakeTwoClass: it has no ONNX form; 1 in all, the first being operator 4, which reads 'c'",
        "To export what comes before them, cut the net with outputs=['a', 'c'], or with --blob a --blob c",
    ]
    assert not list(tmp_path.iterdir())
    assert c2jax.export_onnx(model, tmp_path / "m.onnx", X, ["a", "c"]).difference < 1e-5


@pytest.mark.parametrize(
    ("converter", "message"),
    [
        (lambda g, x: g("Abs", x), "differs from c2jax by .* in 'y'"),
        (lambda g, x: g("Relu", g("Tile", x, [2, 1])), r"gives float32\[2,400\] for 'y', not float32\[1,400\]"),
        (lambda g, x: g("Not", x), "not valid ONNX"),
    ],
)
def test_a_wrong_export_keeps_the_old_file(converter, message, tmp_path, monkeypatch):
    monkeypatch.setitem(converters.CONVERTERS, "Relu", converter)
    (path := tmp_path / "m.onnx").write_bytes(b"old")
    with pytest.raises(c2jax.Error, match=message):
        c2jax.export_onnx(small(op("Relu", "x", "y")), path, X)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize(
    ("inputs", "outputs", "message"),
    [
        ({}, None, "also needs 'data'"),
        ({"dat": DATA}, None, "no input 'dat' .did you mean 'data'"),
        ({"data": DATA[:, :2]}, None, "operator 0, Conv.* has 2 channels"),
        ({"data": DATA}, ["probs"], "no blob 'probs' .did you mean 'prob'"),
        ({"data": DATA}, [], "No blob"),
    ],
)
def test_bad_examples_and_outputs(model, inputs, outputs, message, tmp_path):
    with pytest.raises(c2jax.Error, match=message):
        c2jax.export_onnx(model, tmp_path / "m.onnx", inputs, outputs)


def test_a_model_that_touches_files_is_not_run(tmp_path):
    load = op("Load", "", "w", db=str(tmp_path / "w"), db_type="minidb", absolute_path=1)
    with pytest.raises(c2jax.OperatorError, match="may not run code or touch files"):
        c2jax.export_onnx(small(load, op("Add", "x w", "y")), tmp_path / "m.onnx", X)


def test_a_missing_package_names_the_extra(model, tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, files.__name__)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(c2jax.Error, match=r"'onnxruntime'.*extra 'export'"):
        c2jax.export_onnx(model, tmp_path / "m.onnx", {"data": DATA})
