"""The files from which an ONNX file may take its weights."""

import pytest
from onnx import TensorProto, helper

from c2jax import FormatError
from c2jax.export.onnx.files import values_in


def weight_from(location, folder):
    weight = TensorProto(name="w", dims=[2], data_type=TensorProto.UINT8, data_location=TensorProto.EXTERNAL)
    weight.external_data.add(key="location", value=location)
    y = helper.make_tensor_value_info("y", TensorProto.UINT8, [2])
    graph = helper.make_graph([helper.make_node("Identity", ["w"], ["y"])], "graph", [], [y], [weight])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return values_in(folder / "model.onnx", {}, [])[0]["y"].tobytes()


def test_only_those_in_its_folder(tmp_path):
    (folder := tmp_path / "model").mkdir()
    (folder / "own").write_bytes(b"ab")
    (private := tmp_path / "private").write_bytes(b"cd")
    (folder / "link").symlink_to(private)
    assert weight_from("own", folder) == b"ab"
    for location in "../private", str(private), "link":
        with pytest.raises(FormatError, match="must be in its own folder"):
            weight_from(location, folder)
