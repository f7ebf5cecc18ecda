"""An export gives no plausible number where c2jax gives another one, or an error."""

import jax
import numpy as np
import onnxruntime
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

import c2jax
from c2jax.export import caffe2
from c2jax.export.stablehlo import export_stablehlo
from c2jax.export.weights import export_npz
from c2jax.io.predictors import fill_size, given_fill
from tests.nets import net, op

TABLE = np.float32([[1, 2], [3, 4], [5, 6]])
IDS = np.int32([0, 1])
TIMES = {"a": np.float64([1.7e9 + 30]), "b": np.float64([1.7e9])}
ELAPSED = op("Sub", "a b", "d"), op("Cast", "d", "y", to=1)


@pytest.fixture
def stablehlo(tmp_path):
    def exported(ops, inputs, outputs=("y",), **params):
        export_stablehlo(c2jax.Model(net(*ops), params), tmp_path / "m", inputs, outputs)
        return jax.export.deserialize(bytearray((tmp_path / "m").read_bytes())).call

    return exported


def test_stablehlo_draws_from_the_key_it_is_given(stablehlo):
    x = {"x": np.ones(64, np.float32)}
    call = stablehlo([op("Dropout", "x", "y mask", is_test=0)], x)
    first, second, again = (call(x, jax.random.key(seed))["y"].tolist() for seed in (1, 2, 1))
    assert first == again != second
    with pytest.raises(ValueError, match="pytree structure"):
        call(x)


def test_stablehlo_keeps_64_bit_ids_whole(stablehlo):
    call = stablehlo([op("IndexHash", "ids", "y", modulo=1000, seed=0)], {"ids": np.int64([1, 2, 3])})
    ids = {"ids": np.int64([2**40 + 1, 2**40 + 2, 2**33])}
    with jax.enable_x64(True):
        assert call(ids)["y"].tolist() == [298, 227, 306]
    with pytest.raises(ValueError, match="expected int64"):
        call(ids)


def test_stablehlo_marks_the_results_of_a_bad_index(stablehlo):
    ops = op("SparseLengthsSum", "t ids lengths", "y"), op("ArgMax", "y", "best"), op("GT", "y y", "above")
    example = {"ids": IDS, "lengths": np.int32([1, 1])}
    call = stablehlo(ops, example, ["y", "best"], t=TABLE)
    assert call(example)["y"].tolist() == [[1, 2], [3, 4]]
    for bad in {"ids": np.int32([0, 3])}, {"ids": np.int32([0, -1])}, {"lengths": np.int32([1, 0])}:
        got = call(example | bad)
        assert np.isnan(got["y"]).all() and (np.asarray(got["best"]) == -(2**63)).all()
    with pytest.raises(c2jax.BlobError, match="'above' cannot hold NaN"):
        stablehlo(ops, example, ["above"], t=TABLE)


@pytest.mark.parametrize(
    ("operator", "example", "bad"),
    [
        (op("SparseLengthsSum", "t x lengths", "y"), IDS, [0, -1]),
        (op("LengthsSum", "t x", "y"), np.int32([1, 2]), [-1, 4]),
        (op("LengthsSum", "t x", "y"), np.int32([1, 2]), [1, 1]),
        (op("UnsortedSegmentSum", "t x", "y", num_segments=2), np.int32([0, 1, 1]), [0, 1, -1]),
        (op("BatchGather", "t x", "y"), IDS, [0, -1]),
        (op("OneHot", "x width", "y"), np.int64([0, 1]), [0, 2]),
        (op("NanCheck", "x", "y"), np.float32([0, 1]), [0, np.inf]),
    ],
)
def test_onnx_fails_where_c2jax_does(tmp_path, operator, example, bad):
    model = c2jax.Model(net(operator), {"t": TABLE, "lengths": np.int32([2]), "width": np.int64(2)})
    c2jax.export_onnx(model, tmp_path / "m", {"x": example})
    with pytest.raises(InvalidArgument, match="out of data bounds"):
        onnxruntime.InferenceSession(tmp_path / "m").run(None, {"x": np.array(bad, example.dtype)})


def test_exports_keep_the_float64_inputs_that_need_it(stablehlo, tmp_path):
    c2jax.export_onnx(c2jax.Model(net(*ELAPSED), {}), tmp_path / "m.onnx", TIMES)
    later = {name: x + 1001 for name, x in TIMES.items()}
    assert onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, later)[0].tolist() == [30]
    call = stablehlo(ELAPSED, TIMES)
    with jax.enable_x64(True):
        assert call(later)["y"].tolist() == [30]


@pytest.mark.parametrize("option", ["", "--all-blobs"])
def test_the_command_subtracts_float64_before_it_rounds(cli, save, option):
    save(net(*ELAPSED, op("Mul", "d w", "z")), w=np.float32([2]))
    np.savez("times.npz", **TIMES)
    assert cli(f"run model -i times.npz -o out.npz {option}").status == 0
    assert (np.load("out.npz")["y"].tolist(), np.load("out.npz")["z"].tolist()) == ([30], [60])


@pytest.mark.parametrize("value", [0.1, 1e300])
def test_an_init_net_does_not_round_float64(value):
    with pytest.raises(c2jax.BlobError, match="--to minidb"):
        given_fill("w", np.float64([value]))


@pytest.mark.parametrize("dtype", ["float32", "bool", "uint8", "int16", "int32", "int64", "S"])
def test_an_init_net_is_refused_by_its_real_size(tmp_path, monkeypatch, dtype):
    values = np.tile([0, 127, 128, 2**14, 2**40, 2**62, -1], 100).astype(dtype)
    model = c2jax.Model(net(op("Gather", "t ids", "y")), {"t": values})
    size = given_fill("t", model.params["t"]).ByteSize()
    assert size - 70 < fill_size(model.params["t"]) <= size
    monkeypatch.setattr(caffe2, "MOST_BYTES", size)
    caffe2.export_caffe2(model, tmp_path / "m", None, kind="pb")
    monkeypatch.setattr(caffe2, "MOST_BYTES", size - 70)
    with pytest.raises(c2jax.BlobError, match="exceed the 2 GB"):
        caffe2.export_caffe2(model, tmp_path / "m", None, kind="pb")


def test_a_npz_file_does_not_shorten_strings(tmp_path):
    with pytest.raises(c2jax.BlobError, match="ends in a zero byte"):
        export_npz({"words": np.array([b"a\0"], object)}, tmp_path / "m.npz")


@pytest.mark.parametrize(("kind", "inputs"), [("Max", "a b"), ("Min", "a b"), ("WeightedSum", "a w b w")])
def test_onnx_does_not_broadcast_a_column_against_a_vector(tmp_path, kind, inputs):
    model = c2jax.Model(net(op(kind, inputs, "y")), {"w": np.float32([2])})
    fed = {"a": np.float32([1, 5, 3]), "b": np.float32([[4], [2], [6]])}
    c2jax.export_onnx(model, tmp_path / "m.onnx", fed)
    (y,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, fed)
    np.testing.assert_array_equal(y, model(fed)["y"], strict=True)
