from pathlib import Path

import jax
import numpy as np
import onnxruntime
import pytest
import safetensors.numpy

import c2jax
from c2jax.values import Int8Tensor
from tests.export.conftest import DATA, PARAMS, classifier
from tests.nets import net, normal, op


def test_stablehlo_runs_in_plain_jax_at_any_batch(cli, folder, model):
    status, out, _ = cli("export model -i x.npy -o net.stablehlo --blob pool")
    assert status == 0 and "The largest difference from c2jax is" in out
    batch = normal(3, 3, 6, 6)
    got = jax.export.deserialize(bytearray(Path("net.stablehlo").read_bytes())).call({"data": batch})
    np.testing.assert_allclose(got["pool"], model(batch, outputs=["pool"])["pool"], rtol=1e-4, atol=1e-4)


def test_stablehlo_keeps_apart_the_sizes_that_may_differ(cli, save):
    ops = op("Gather", "table ids", "y"), op("Reshape", "y", "z old", shape=[0, -1, 1]), op("Exp", "rows", "e")
    save(net(*ops), table=np.eye(2, dtype=np.float32))
    np.savez("one.npz", rows=normal(1, 2), ids=np.int32([0]))
    assert cli("export model -i one.npz --to stablehlo").status == 0
    loaded = jax.export.deserialize(bytearray(Path("model.stablehlo").read_bytes()))
    got = loaded.call({"rows": np.eye(2, dtype=np.float32), "ids": np.int32([1, 0, 1])})
    assert got["z"][..., 0].tolist() == [[0, 1], [1, 0], [0, 1]]


def test_stablehlo_says_what_fixes_its_batch_and_lists_host_operators(cli, save):
    save(net(op("RangeFill", "x", "y"), op("Unique", "y", "z")))
    assert (
        "The batch size is fixed, because of Net 'test', operator 0, RangeFill"
        in cli("export model --to stablehlo --shape 2,3 -b y").out
    )
    assert "Unique: it runs on the host" in cli("export model --to stablehlo").err


def test_onnx_lists_refused_arguments_together_with_refused_types(cli, save):
    ops = op("Exp", "x", "a"), op("Cast", "a", "text", to=4), op("MakeTwoClass", "a", "b"), op("Mystery", "b", "c")
    save(net(*ops, op("Cast", "b", "more", to=4), op("Relu", "c", "d")))
    lines = cli("export model --shape 2,3").err.splitlines()
    assert [line.split(":")[0].strip() for line in lines[1:-1]] == ["Cast", "MakeTwoClass", "Mystery"]
    assert lines[-1].endswith("--blob a")
    assert cli("export model --shape 2,3 --blob a").status == 0


@pytest.mark.parametrize(("to", "load"), [("npz", np.load), ("safetensors", safetensors.numpy.load_file)])
def test_weights(cli, folder, to, load):
    for source, names in [("model", PARAMS), ("model/init_net.pb", PARAMS), ("model --blob conv1", ["w1", "b1"])]:
        assert "difference from c2jax is 0," in cli(f"export {source} --to {to}").out
        np.testing.assert_equal(dict(load(f"model.{to}")), {name: PARAMS[name] for name in names})


@pytest.mark.parametrize("maker", ["CreateMutex", "LongIndexCreate", "CreateCounter"])
def test_only_a_predictor_file_holds_objects(cli, maker):
    c2jax.Model(net(op("Relu", "x", "y")), c2jax.run(net(op(maker, "", "thing")), {})).save("model.db")
    assert "only tensors, which blob 'thing' is not" in cli("export model.db --to pb").err
    assert cli("export model.db --to minidb").status == 0


def test_quantized_weights_keep_their_scale_and_strings_are_refused(cli):
    blobs = {"w": Int8Tensor(np.uint8([1, 2]), 0.5, 3), "words": np.array([b"a"], object)}
    c2jax.save_blobs(blobs, "weights.db")
    assert "cannot hold 'words'" in cli("export weights.db --to safetensors").err
    assert cli("export weights.db --to npz").status == 0
    np.testing.assert_equal(
        dict(np.load("model.npz")), {"w": [1, 2], "w#scale": 0.5, "w#zero_point": 3, "words": [b"a"]}
    )


@pytest.mark.parametrize(("to", "path"), [("pb", "model_pb"), ("pbtxt", "model_pbtxt"), ("minidb", "model.minidb")])
def test_caffe2_formats_load_as_the_same_model(cli, folder, to, path):
    assert cli(f"export model --to {to} -i x.npy --blob conv1").out.startswith(f"Wrote {path}\n")
    loaded = c2jax.load_model(path)
    assert (loaded.inputs, loaded.outputs, loaded.net.op) == (["data"], ["conv1"], classifier().op[:2])
    np.testing.assert_equal(jax.device_get(loaded.params), {name: PARAMS[name] for name in ("w1", "b1")})


def test_caffe2_formats_hold_a_net_that_cannot_be_run(cli, save):
    save(net(op("Mystery", "x w", "y")), w=DATA)
    assert "Only the weights were compared" in cli("export model --to minidb").out
    assert c2jax.load_model("model.minidb").net.op[0].type == "Mystery"


def test_without_an_input_the_shape_is_assumed(cli, save):
    save(net(op("FC", "x w b", "y")), w=normal(2, 3), b=normal(2))
    assert cli("export model").out.startswith("Input 'x' is random, float32[1,3] (assumed).\nWrote model.onnx\n")


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("--to pb -o model", 1, "among the files that this run reads"),
        ("--to npz -o model/init_net.pb", 1, "among the files that this run reads"),
        ("-i x.npy -o nowhere/m.onnx", 1, "nowhere: No such file"),
        ("-i x.npy -o .", 1, "is a folder"),
        ("--to pb -i x.npy -o other.txt", 1, "is a file"),
        ("--shape 1,2,6,6", 1, "has 2 channels"),
        ("--blob pol", 1, "did you mean 'pool'"),
        ("--to tflite", 2, "'tflite' is not one of"),
        ("--to npz -i x.npy", 2, "runs nothing"),
    ],
)
def test_a_failed_export_writes_nothing(cli, folder, line, status, message):
    Path("other.txt").touch()
    before = {path: path.stat().st_mtime_ns for path in Path().rglob("*")}
    result = cli(f"export model {line}")
    assert result.status == status and message in result.err
    assert {path: path.stat().st_mtime_ns for path in Path().rglob("*")} == before


def test_dynamic_axes(cli, folder):
    status, out, _ = cli("export model -i x.npy -b pool --dynamic-axes 2:height --dynamic-axes data=3")
    assert status == 0 and "[1, 3, 9, 11]" in out
    assert onnxruntime.InferenceSession("model.onnx").get_inputs()[0].shape == ["batch", 3, "height", "data_axis3"]
    assert "also checked with" in cli("export model -i x.npy -b pool --dynamic-axes 2,3 --to stablehlo")[1]
    assert cli("export model -i x.npy --dynamic-axes data=height").status == 2
    assert cli("export model -i x.npy --dynamic-axes data=2 --to npz").status == 2
