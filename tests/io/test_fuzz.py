"""Whatever the bytes, a reader gives a result or c2jax's own error. C2JAX_FUZZ_EXAMPLES sets how long to search."""

import os
import pickle
from collections import OrderedDict
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import c2jax
from c2jax.io.arrays import read_arrays
from c2jax.io.blobs import deserialize_blob, serialize_blob
from c2jax.io.databases import minidb
from c2jax.io.predictors import CONSTANTS
from c2jax.ops.data.dictionaries import Index, Map
from c2jax.ops.registry import functions
from c2jax.proto import Argument
from c2jax.proto.caffe2_pb2 import BlobProto
from c2jax.proto.metanet_pb2 import MetaNetDef
from c2jax.values import Int8Tensor
from tests.nets import net, op

fuzz = settings(max_examples=int(os.environ.get("C2JAX_FUZZ_EXAMPLES", "60")))

ARRAYS = {"f": np.float32([[1, 2]]), "h": np.float16([3]), "i": np.int64([4, 5]), "b": np.array(True)}
BLOBS = ARRAYS | {
    "s": np.array([b"text"], object),
    "q": Int8Tensor(np.uint8([1, 2]), 0.5, 1),
    "index": Index.of(ARRAYS["i"], 9, False),
    "map": Map(ARRAYS["i"], ARRAYS["i"]),
}
NET = net(op("Conv", "x w", "y", kernel=3, order="NCHW", pads=[1, 1, 1, 1]))
INTEGERS = st.integers(-2, 4) | st.sampled_from([2**31, 2**63 - 1, -(2**63)])


@st.composite
def damaged(draw, samples):
    """One of the samples with a few short runs of bytes replaced, and perhaps cut short."""
    data = bytearray(draw(st.sampled_from(samples)))
    for _ in range(draw(st.integers(0, 3))):
        at, new = draw(st.integers(0, len(data))), draw(st.binary(max_size=4))
        data[at : at + draw(st.just(len(new)) | st.integers(0, 4))] = new
    return bytes(data[: draw(st.none() | st.integers(0, len(data)))])


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "file"


@pytest.mark.parametrize(
    ("write", "read"),
    [
        (lambda path: c2jax.save_blobs(BLOBS, path), c2jax.load_blobs),
        *(
            (lambda path, n=n: path.write_bytes(pickle.dumps({"blobs": ARRAYS}, n)), c2jax.load_blobs)
            for n in (0, 2, 5)
        ),
        (lambda path: path.write_bytes(NET.SerializeToString()), c2jax.load_model),
        (lambda path: path.write_text(str(NET)), c2jax.load_model),
    ],
    ids=["minidb", "pickle0", "pickle2", "pickle5", "binary net", "text net"],
)
def test_damaged_files(path, write, read):
    write(path)
    read(path)

    @fuzz
    @given(damaged([path.read_bytes()]))
    def check(data):
        path.write_bytes(data)
        with suppress(c2jax.Error):
            read(path)

    check()


@fuzz
@given(damaged([serialize_blob(*item) for item in BLOBS.items()]))
def test_damaged_blobs(data):
    with suppress(c2jax.FormatError):
        deserialize_blob(data)


@fuzz
@given(
    st.sampled_from(list(BLOBS)),
    st.fixed_dictionaries(
        {},
        optional={
            "dims": st.lists(INTEGERS, max_size=2),
            "data_type": st.sampled_from([*range(11), 12, 13, 14, 15]),
            "data_format": st.integers(0, 2),
            "byte_data": st.binary(max_size=8),
            "segment": st.fixed_dictionaries({"begin": INTEGERS, "end": INTEGERS}),
            "device_detail": st.sampled_from(
                ["1", "[]", '{"blobs":"1"}', '{"random":1}', '{"blobs":1,"random":{"1":null}}']
            ).map(lambda note: {"extra_info": [f"c2jax:{note}"]}),
        },
    ),
)
def test_tensors_that_contradict_themselves(path, name, fields):
    proto = BlobProto.FromString(serialize_blob(name, BLOBS[name]))
    for field in fields:
        proto.tensor.ClearField(field)
    proto.MergeFrom(BlobProto(tensor=fields))
    minidb.write(path, [(b"w", proto.SerializeToString())])
    with suppress(c2jax.FormatError):
        c2jax.load_blobs(path)


ONE_ARGUMENT_OF_EACH_TYPE = {
    parameter.types: (operator.signature, name)
    for operator in functions().values()
    for name, parameter in operator.signature.arguments.items()
}
SINGLE = {"i": INTEGERS, "f": st.floats(width=32), "s": st.binary(max_size=4), "n": st.just(NET)}
LISTS = dict(
    zip(["ints", "floats", "strings", "nets"], (st.lists(x, max_size=2) for x in SINGLE.values()), strict=True)
)


@fuzz
@given(st.fixed_dictionaries({}, optional=SINGLE | LISTS))
def test_arguments_of_any_kind(fields):
    for signature, name in ONE_ARGUMENT_OF_EACH_TYPE.values():
        with suppress(c2jax.OperatorError):
            signature.bind([Argument(name=name, **fields)])


def test_names_that_are_not_utf8():
    data = net(op("Relu", "x", "caf?"), outputs="caf?", name="caf?").SerializeToString().replace(b"?", b"\xe9")
    assert c2jax.load_model(data)({"x": [-1.0]})["caf\\xe9"].tolist() == [0]


def test_a_predictor_with_names_that_are_not_utf8(path):
    meta = MetaNetDef()
    meta.nets.add(key=CONSTANTS.PREDICT_NET_TYPE, value=net(op("Relu", "x?", "y?", **{"a?": 1}), name="?"))
    meta.blobs.add(key=CONSTANTS.INPUTS_BLOB_TYPE, value=["x?"])
    meta.blobs.add(key=CONSTANTS.OUTPUTS_BLOB_TYPE, value=["y?"])
    c2jax.save_blobs({CONSTANTS.META_NET_DEF: meta.SerializeToString().replace(b"?", b"\xe9")}, path)
    model = c2jax.load_model(path)
    assert (model.inputs, model.outputs) == (["x\\xe9"], ["y\\xe9"])


def test_a_pickle_of_an_ordered_dict(path):
    for protocol in (0, 2, 5):
        path.write_bytes(pickle.dumps(OrderedDict(w=ARRAYS["f"]), protocol))
        assert c2jax.load_blobs(path)["w"].tolist() == [[1, 2]]


@pytest.mark.parametrize("claim", [b"r\xff\xff\xff\xff", b"\x96" + (2**36).to_bytes(8, "little")])
def test_a_pickle_gets_no_memory_by_claiming_it(path, claim):
    path.write_bytes(b"\x80\x05}" + claim)
    with pytest.raises(c2jax.FormatError, match="not a whole pickle"):
        c2jax.load_blobs(path)


@pytest.mark.parametrize(
    "body",
    [
        b"K\0" + b"(" * 60 + b"]q\0" + b"h\0lq\0" * 60 + b"s",  # a list of 2**60 lists
        b")" + b"\x85" * 20_000 + b"K\1s",  # a key of tuples within tuples
        b")" + b"2\x86" * 60 + b"K\1s",
        b"K\0T\0\4\0\0" + b"x" * 1024 + b"q\0sK\1h\0s",
    ],
    ids=["lists", "deep key", "wide key", "string"],
)
def test_a_pickle_cannot_unfold(path, body):
    path.write_bytes(b"\x80\x02}" + body + b".")
    with pytest.raises(c2jax.FormatError, match="not a whole pickle"):
        c2jax.load_blobs(path)


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_a_pickle_may_tie_weights_and_share_its_settings(path, protocol):
    w, sizes = np.arange(1000, dtype=np.float32), [(1, 2), (3, 4)]
    blobs = {"a": w, b"b": w, "words": ["x", "yz"], "pair": (1, 2), "text": "x"}
    path.write_bytes(pickle.dumps({"cfg": {"train": sizes, "test": sizes}, "blobs": blobs}, protocol))
    loaded = c2jax.load_blobs(path)
    assert loaded["a"] is loaded["b"]
    assert loaded == {"a": w, "b": w, "words": np.array([b"x", b"yz"], object), "pair": [1, 2], "text": b"x"}


def test_a_tensor_with_too_many_axes():
    with pytest.raises(c2jax.FormatError, match="65 axes"):
        deserialize_blob(BlobProto(type="Tensor", tensor={"dims": [1] * 65, "float_data": [0]}).SerializeToString())


def test_an_array_file_that_claims_more_than_it_holds(path):
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (10**12,)})
    with pytest.raises(c2jax.FormatError, match="not a whole NumPy file"):
        read_arrays(path)


def test_a_damaged_archive_of_arrays(path):
    with path.open("wb") as file:
        np.savez_compressed(file, **ARRAYS)
    whole = path.read_bytes()
    path.write_bytes(whole[:-6] + b"\xff\xff\0\0\0\0")  # its members now lie before its start
    with pytest.raises(c2jax.FormatError, match="not a whole NumPy file"):
        read_arrays(path)
