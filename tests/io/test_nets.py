import pytest
from google.protobuf import text_format

from c2jax import FormatError, load_net
from c2jax.proto import TensorProto
from tests.nets import net, op

NET = net(op("Relu", "x", "é", note="cuda_gpu_id: 1"), op("Scale", "é", "1", scale=2.0), inputs="x")
NET.op[0].device_option.device_id = 1
TEXT = text_format.MessageToString(NET, as_utf8=True)


@pytest.mark.parametrize(
    "data",
    [
        NET.SerializeToString(),
        TEXT.encode(),
        ("# a comment\n" + TEXT).replace("\n", "\r\n").replace("  ", "\t").encode("utf-8-sig"),
        TEXT.replace("device_id", "cuda_gpu_id").encode(),
    ],
)
@pytest.mark.parametrize("name", ["net.pb", "my nét.PBTXT"])
def test_reads_either_form_under_any_name(tmp_path, data, name):
    (tmp_path / name).write_bytes(data)
    assert load_net(tmp_path / name) == load_net(data) == NET


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (NET.SerializeToString()[:-9], "cut short"),
        (TEXT.encode()[:50], "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html>", "web page"),
        (TEXT.encode("utf-16"), "UTF-16"),
        (b"\x08\x07\x12\x07pytorch", "ONNX"),
        (b'name: "LeNet"\nlayer {\n}', "first Caffe"),
        (b'name: "plan"\nnetwork {\n}', "PlanDef"),
        (TensorProto(dims=[1], float_data=[1]).SerializeToString(), "not a whole Caffe2 NetDef"),
    ],
)
def test_names_the_file_and_what_is_wrong_with_it(tmp_path, data, cause):
    (tmp_path / "net.pb").write_bytes(data)
    with pytest.raises(FormatError, match=f"net.pb .*{cause}"):
        load_net(tmp_path / "net.pb")


def test_an_empty_text_file_is_an_empty_net(tmp_path):
    (tmp_path / "init.pbtxt").touch()
    assert not load_net(tmp_path / "init.pbtxt").op


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_comment_ends_at_any_line_end(end):
    text = end.join(['op { type: "Relu" }', "# then", 'op { type: "Tanh" }'])
    assert [op.type for op in load_net(text.encode()).op] == ["Relu", "Tanh"]
