"""The two forms in which Caffe2 ships a model: a checkpoint with a MetaNetDef, and an init net of constants."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

from c2jax.errors import BlobError, FormatError, listing
from c2jax.io.checkpoints import write_checkpoint
from c2jax.io.nets import readable, spelt
from c2jax.ir.netdefs import free_blobs
from c2jax.ir.roles import real_inputs
from c2jax.proto import NetDef, OperatorDef
from c2jax.proto.metanet_pb2 import MetaNetDef
from c2jax.proto.predictor_consts_pb2 import PredictorConsts
from c2jax.values import DeviceObject, HostObject, Int8Tensor, Value, describe, is_strings

CONSTANTS = PredictorConsts()


@dataclass(frozen=True)
class Published:
    """A model as its files have it."""

    net: NetDef
    inits: Sequence[NetDef] = ()  # to be run on `blobs`
    blobs: Mapping[str, Value] = field(default_factory=dict)  # the weights that are stored as such
    inputs: list[str] | None = None  # if the files name them

    def real_inputs(self, filled: Mapping[str, Value]) -> list[str]:
        """`filled` is what `blobs` and the init nets leave in a workspace."""
        spelt_out = {name for init in self.inits for op in init.op if op.type != "ConstantFill" for name in op.output}
        return self.inputs or real_inputs(self.net, filled, spelt_out.union(self.blobs))

    def without_stubs(self, filled: Mapping[str, Value]) -> dict[str, Value]:
        """A predictor file fills its outputs too."""
        stubs = set(self.net.external_output).difference(free_blobs(self.net)) if self.inputs else ()
        return {name: value for name, value in filled.items() if name not in stubs}


def meta_net_def(path: Path, blobs: Mapping[str, Value]) -> MetaNetDef:
    try:
        meta = MetaNetDef.FromString(blobs[CONSTANTS.META_NET_DEF])
        for entry in meta.nets:
            readable(entry.value)
        for names in meta.blobs:
            names.value[:] = [spelt(name) for name in names.value]
    except (DecodeError, KeyError, TypeError):
        raise FormatError(f"{path} holds no whole MetaNetDef. Export the predictor again.") from None
    return meta


def unpack_predictor(path: Path, blobs: Mapping[str, Value]) -> Published:
    """The model in the blobs of a predictor file. Its own Load is left out, since those are loaded."""
    meta = meta_net_def(path, blobs)
    nets, lists = {each.key: each.value for each in meta.nets}, {each.key: list(each.value) for each in meta.blobs}
    keys = [key for key in nets if isinstance(key, str) and key.startswith(CONSTANTS.PREDICT_NET_TYPE)]
    if len(keys) != 1 and CONSTANTS.PREDICT_NET_TYPE not in keys:
        raise FormatError(f"{path} should hold one predict net, but has {listing(keys)}.")
    name = min(keys).removeprefix(CONSTANTS.PREDICT_NET_TYPE)
    if missing := [blob for blob in lists.get(CONSTANTS.PARAMETERS_BLOB_TYPE + name, ()) if blob not in blobs]:
        raise FormatError(f"{path} lacks the parameters {listing(missing)}. It may be cut short: fetch it again.")
    net = nets[min(keys)]
    if outputs := lists.get(CONSTANTS.OUTPUTS_BLOB_TYPE + name):
        made = {*free_blobs(net), *(blob for op in net.op for blob in op.output)}
        net.external_output[:] = [blob for blob in outputs if blob in made]
    inits = [
        NetDef(name=init.name, op=[op for op in init.op if CONSTANTS.PREDICTOR_DBREADER not in op.input])
        for role in (CONSTANTS.GLOBAL_INIT_NET_TYPE, CONSTANTS.PREDICT_INIT_NET_TYPE)
        if (init := nets.get(role + name))
    ]
    weights = {blob: value for blob, value in blobs.items() if blob != CONSTANTS.META_NET_DEF}
    return Published(net, inits, weights, lists.get(CONSTANTS.INPUTS_BLOB_TYPE + name) or None)


def write_predictor(
    path: Path, net: NetDef, params: Mapping[str, Value], inputs: Sequence[str], outputs: Iterable[str]
) -> None:
    """A minidb with the weights, and a MetaNetDef that loads them."""
    meta, reader, names = MetaNetDef(), [CONSTANTS.PREDICTOR_DBREADER], list(params)
    load = NetDef(name="global-init", external_input=reader, external_output=names)
    load.op.add(type="Load", input=reader, output=names)
    meta.nets.add(key=CONSTANTS.PREDICT_INIT_NET_TYPE, value=stubs("predict-init", inputs))
    meta.nets.add(key=CONSTANTS.GLOBAL_INIT_NET_TYPE, value=load)
    meta.nets.add(key=CONSTANTS.PREDICT_NET_TYPE, value=net)
    meta.blobs.add(key=CONSTANTS.PARAMETERS_BLOB_TYPE, value=names)
    meta.blobs.add(key=CONSTANTS.INPUTS_BLOB_TYPE, value=inputs)
    meta.blobs.add(key=CONSTANTS.OUTPUTS_BLOB_TYPE, value=outputs)
    write_checkpoint(path, "minidb", {CONSTANTS.META_NET_DEF: meta.SerializeToString(), **params}, {})


def stubs(name: str, blobs: Iterable[str]) -> NetDef:
    """A net that fills each input with a zero, since Caffe2 refuses to create a net whose inputs do not exist."""
    return NetDef(name=name, op=[given_fill(blob, np.zeros((1, 1), np.float32)) for blob in blobs])


def with_statistics(net: NetDef, parameters: Sequence[str], inputs: Collection[str] = ()) -> list[str]:
    """The parameters, and SpatialBN's running statistics, which are easily forgotten since no optimizer lists them."""
    outside = set(free_blobs(net)).difference(inputs)
    statistics = [name for op in net.op if op.type.startswith("SpatialBN") for name in op.input[3:5]]
    return list(dict.fromkeys([*parameters, *(name for name in statistics if name in outside)]))


_FILLS = {  # by dtype: the operator, and the field of its argument "values"
    "float32": ("GivenTensorFill", "floats"),
    "float64": ("GivenTensorDoubleFill", "floats"),
    "bool": ("GivenTensorBoolFill", "ints"),
    "int16": ("GivenTensorInt16Fill", "ints"),
    "int32": ("GivenTensorIntFill", "ints"),
    "int64": ("GivenTensorInt64Fill", "ints"),
    "uint8": ("GivenTensorByteStringToUInt8Fill", "strings"),
    "object": ("GivenTensorStringFill", "strings"),
}


def fill_size(value: Value) -> int:
    """How many bytes a blob's values take in a serialized init net. Each has a tag, unless they are bytes."""
    array = np.asarray(value.data if isinstance(value, Int8Tensor) else value)
    if array.dtype == np.uint8:
        return array.size
    if is_strings(value):
        lengths = np.fromiter(map(len, array.flat), np.int64)
        return int(lengths.sum()) + fill_size(lengths)
    if array.dtype.kind != "i":
        return array.size * (2 if array.dtype == bool else 5)
    longer = sum(np.count_nonzero(array >= 2**bits) for bits in range(7, 8 * array.itemsize - 1, 7))
    return int(2 * array.size + longer + 9 * np.count_nonzero(array < 0))  # a varint has seven bits a byte


def given_fill(name: str, value: Value) -> OperatorDef:
    """The operator that makes this blob in an init net."""
    quantized = isinstance(value, Int8Tensor)
    if not quantized and isinstance(value, DeviceObject | HostObject):
        raise BlobError(
            f"An init net holds only tensors, which blob {name!r} is not. "
            "Write a predictor file, with save_to_db or --to minidb."
        )
    array = np.asarray(value.data if quantized else value)
    if array.dtype.name not in _FILLS:
        raise BlobError(f"No init net can hold blob {name!r}, a {describe(value)}. Cast it, or use save_blobs.")
    with np.errstate(over="ignore"):
        if array.dtype == np.float64 and not np.array_equal(array, array.astype(np.float32), equal_nan=True):
            raise BlobError(
                f"An init net holds only float32, and would round the float64 blob {name!r}. "
                "Cast it to float32, or write a predictor file, with save_to_db or --to minidb."
            )
    op_type, holder = _FILLS[array.dtype.name]
    is_bytes = array.dtype == np.uint8
    items = [array.tobytes()] if is_bytes else (array.view(np.uint8) if array.dtype == bool else array).ravel().tolist()
    op = OperatorDef(type=op_type, output=[name])
    op.arg.add(name="shape", ints=array.shape)
    op.arg.add(name="values", **({"s": items[0]} if quantized and is_bytes else {holder: items}))
    if quantized:
        op.type = "Int8GivenTensorFill" if is_bytes else "Int8GivenIntTensorFill"
        op.arg.add(name="Y_scale", f=value.scale)
        op.arg.add(name="Y_zero_point", i=value.zero_point)
    return op
