import pickle
import struct

import jax.numpy as jnp
import numpy as np
import pytest

import c2jax
from c2jax.io.blobs import deserialize_blob, serialize_blob
from c2jax.io.checkpoints import write_checkpoint
from c2jax.io.databases import minidb
from c2jax.ops.control.counters import Mutex
from c2jax.proto import TensorProto
from c2jax.proto.caffe2_pb2 import BlobProto, BlobSerializationOptions
from c2jax.values import DTYPES, Counter, HostObject, Int8Tensor
from tests.nets import fills, net, normal, op

BLOBS = {dtype.name: np.arange(-2, 4).reshape(2, 3).astype(dtype) for dtype in DTYPES.values() if dtype.kind != "O"} | {
    "words": np.array([b"a", b"", b"\xff\0"], object),
    "scalar": np.array(np.nan, np.float32),
    "empty": np.zeros((0, 3), np.int64),
    "a b/é": np.int64([2**62]),
    "note": b"",
}


def assert_same(workspace, blobs):
    assert list(workspace) == list(blobs)
    for name, want in blobs.items():
        np.testing.assert_array_equal(workspace.fetch(name), want, strict=True)


def records(path):
    return [(key, value) for _, key, value in minidb.scan(path)]


@pytest.fixture
def chunked(tmp_path):
    write_checkpoint(tmp_path / "c.db", "minidb", BLOBS, {}, [BlobSerializationOptions(chunk_size=4)])
    return tmp_path / "c.db"


def test_every_dtype_comes_back(tmp_path):
    c2jax.save_blobs(BLOBS, tmp_path / "a")
    assert_same(c2jax.load_blobs(tmp_path / "a"), BLOBS)


def test_objects_come_back(tmp_path):
    quantized = Int8Tensor(np.uint8([[1, 255]]), 0.5, 3)
    c2jax.save_blobs({"q": quantized, "m": Mutex(), "c": Counter(np.int64(2**40))}, tmp_path / "a")
    loaded = c2jax.load_blobs(tmp_path / "a")
    data, scale, zero_point = loaded["q"]
    assert (data.tolist(), data.dtype, scale, zero_point) == ([[1, 255]], np.uint8, 0.5, 3)
    assert loaded["m"] == Mutex() and int(loaded["c"].value) == 2**40


def test_a_record_has_caffe2s_layout(tmp_path):
    c2jax.save_blobs({"h": np.float16([1.5])}, tmp_path / "a")
    data = (tmp_path / "a").read_bytes()
    assert data[:12] == struct.pack("<ii", 4, len(data) - 12) + b"h#%0"
    proto = BlobProto.FromString(data[12:])
    assert (proto.type, proto.tensor.int32_data, proto.tensor.segment.end) == ("Tensor", [15872], 1)


def test_bfloat16_is_stored_in_two_bytes_and_loads_as_float32():
    data = serialize_blob("x", jnp.array([1.5, -np.inf, np.nan], jnp.bfloat16))
    assert len(BlobProto.FromString(data).tensor.raw_data) == 6
    np.testing.assert_array_equal(deserialize_blob(data), np.float32([1.5, -np.inf, np.nan]), strict=True)


def test_chunks_may_come_in_any_order(chunked):
    minidb.write(chunked, records(chunked)[::-1])
    assert_same(c2jax.load_blobs(chunked), dict(reversed(BLOBS.items())))


def test_a_final_newline_is_no_damage(chunked):
    chunked.write_bytes(chunked.read_bytes() + b"\n")
    assert_same(c2jax.load_blobs(chunked), BLOBS)


def test_every_cut_is_noticed(tmp_path):
    path = tmp_path / "cut.db"
    c2jax.save_blobs({"a": np.float32([1]), "b": b"text"}, path)
    data = path.read_bytes()
    for size in range(len(data)):
        path.write_bytes(data[:size])
        with pytest.raises(c2jax.FormatError, match=r"cut\.db"):
            c2jax.load_blobs(path)


@pytest.mark.parametrize(
    "damage", [lambda r: r[1:], lambda r: r[:1] + r[2:], lambda r: r + r[:1], lambda r: r + r[-1:]]
)
def test_a_missing_or_repeated_record_is_noticed(chunked, damage):
    minidb.write(chunked, damage(records(chunked)))
    with pytest.raises(c2jax.FormatError, match=r"c\.db is not a whole checkpoint"):
        c2jax.load_blobs(chunked)


def test_claimed_sizes_are_not_allocated(tmp_path):
    (tmp_path / "a").write_bytes(struct.pack("<ii", 1, 2**31 - 1) + b"kv")
    huge = TensorProto(dims=[2**40], float_data=[1], segment={"begin": 0, "end": 1})
    minidb.write(tmp_path / "b", [(b"x#%0", BlobProto(type="Tensor", tensor=huge).SerializeToString())])
    for name, cause in [("a", "record at byte 0"), ("b", "has 1 elements")]:
        with pytest.raises(c2jax.FormatError, match=cause):
            c2jax.load_blobs(tmp_path / name)


@pytest.mark.parametrize("blobs", [{"x": [1.0], "y": HostObject()}, {"x#%1": [1.0]}, {}])
def test_a_failed_save_keeps_the_old_file(tmp_path, blobs):
    (tmp_path / "a").write_bytes(b"old")
    with pytest.raises(c2jax.BlobError):
        c2jax.save_blobs(blobs, tmp_path / "a")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (fills(w=normal(2)).SerializeToString(), "is a net"),
        (b"version https://git-lfs", "LFS"),
        (b"\1\2\3\4", "neither"),
    ],
)
def test_other_files_are_named_for_what_they_are(tmp_path, content, cause):
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(c2jax.FormatError, match=cause):
        c2jax.load_blobs(tmp_path / "a")


@pytest.mark.parametrize("protocol", range(6))
def test_pickles_of_every_protocol(tmp_path, protocol):
    blobs = BLOBS | {"fortran": np.asfortranarray(normal(2, 3))}
    content = {"blobs": blobs | {"float32": BLOBS["float32"].astype(">f4")}, "cfg": "A: 1"}
    (tmp_path / "a").write_bytes(pickle.dumps(content, protocol))
    assert_same(c2jax.load_blobs(tmp_path / "a"), blobs)


def test_a_pickle_from_python_2(tmp_path):
    dtype = b"cnumpy\ndtype\n(S'f4'\nI0\nI1\ntR(I3\nS'<'\nNNNI-1\nI-1\nI0\ntb"
    array = b"cnumpy.core.multiarray\n_reconstruct\n(cnumpy\nndarray\n(I0\ntS'b'\ntR(I1\n(I1\nt"
    (tmp_path / "a").write_bytes(b"(dS'w'\n" + array + dtype + b"I00\nS'\\x00\\x00\\x80?'\ntbs.")
    assert_same(c2jax.load_blobs(tmp_path / "a"), {"w": np.float32([1])})


def test_a_pickle_runs_nothing(tmp_path):
    class Opens:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"w": Opens()}))
    with pytest.raises(c2jax.FormatError, match=r"a\.pkl.*could run code"):
        c2jax.load_blobs(tmp_path / "a.pkl")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(("fill", "want"), [("XavierFill", 5), ("ConstantFill", 0)])
def test_in_a_folder_a_checkpoint_goes_before_random_weights(tmp_path, fill, want):
    init = net(op(fill, "", "w", shape=[1, 1]), op("ConstantFill", "", "b", shape=[1]))
    (tmp_path / "init_net.pb").write_bytes(init.SerializeToString())
    (tmp_path / "predict_net.pb").write_bytes(net(op("FC", "x w b", "y")).SerializeToString())
    c2jax.save_blobs({"w": [[2.0]], "b": [3.0]}, tmp_path / "trained.minidb")
    assert c2jax.load_model(tmp_path)(np.float32([[1]])).tolist() == [[want]]
