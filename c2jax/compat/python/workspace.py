"""`caffe2.python.workspace`: feeding, fetching and running, on the current workspace."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import numpy as np
from jax import ShapeDtypeStruct

from c2jax.autodiff.shapes import shapes_and_types
from c2jax.build.core.operators import on_create
from c2jax.build.scopes import CurrentNameScope
from c2jax.compat import blobs as _blobs
from c2jax.compat import current, devices, nets
from c2jax.compat.costs import Cost, operator_cost
from c2jax.compat.protos import blob_name, message, net_name, proto_of
from c2jax.compat.python import _import_c_extension as C
from c2jax.compat.python import scope, utils  # noqa: F401
from c2jax.compat.store import Store
from c2jax.compat.transforms import TRANSFORMS
from c2jax.errors import Error, brief, listing, near
from c2jax.proto import NetDef, OperatorDef, TensorProto, caffe2_pb2  # noqa: F401
from c2jax.runtime.blobs.deferred import settled
from c2jax.values import DTYPES, Int8Tensor

Workspace, Predictor, RegisteredOperators = C.Workspace, C.Predictor, C.registered_operators
StringifyBlobName, StringifyNetName, GetNetName, GetNameScope = blob_name, net_name, net_name, CurrentNameScope
NumGpuDevices = NumCudaDevices = C.num_cuda_devices
is_asan, has_fbgemm = C.is_asan, C.has_fbgemm


def __getattr__(name: str) -> Any:
    if name not in devices.FACTS:
        functions = [each for each in globals() if each[0].isupper()]
        raise AttributeError(f"c2jax has no workspace.{name}{near(name, [*functions, *devices.FACTS])}.")
    return devices.FACTS[name]()


def GlobalInit(args: Sequence[str]) -> None:
    """Do nothing: Caffe2's flags set up its logging, threads and allocators."""


def StringifyProto(obj: Any) -> bytes:
    return obj if isinstance(obj, bytes) else proto_of(obj).SerializeToString()


# Devices


def GetCuDNNVersion() -> int:
    """0, which to Caffe2 means no cuDNN: XLA chooses the kernels, whatever engine a net names."""
    return 0


GetCUDAVersion = GetHIPVersion = GetCuDNNVersion


def GetGpuPeerAccessPattern() -> np.ndarray:
    """True throughout: JAX copies between any two of its GPUs."""
    return np.ones((NumGpuDevices(),) * 2, bool)


def GetDeviceProperties(x: int) -> dict[str, Any] | None:
    return {"name": devices.gpus()[x].device_kind} if devices.gpus() else None


def IsNUMAEnabled() -> bool:
    return False


# Named workspaces


def Workspaces() -> list[str]:
    return list(current.stores)


def CurrentWorkspace() -> str:
    return current.name


def SwitchWorkspace(name: str, create_if_missing: bool | None = None) -> None:
    current.switch(name, bool(create_if_missing))


@contextmanager
def WorkspaceGuard(workspace_name: str) -> Iterator[None]:
    """Make a workspace current for a block, and create it if need be."""
    previous = current.name
    current.switch(workspace_name, create=True)
    try:
        yield
    finally:
        current.switch(previous)


def ResetWorkspace(root_folder: str | None = None) -> bool:
    """Drop all blobs and nets. The files that nets name lie in `root_folder`, which is made if it is missing."""
    if root_folder is not None:
        os.makedirs(root_folder, exist_ok=True)
    current.store().nets.clear()  # each refers back to its store, whose blobs would wait for the cycle collector
    current.stores[current.name] = Store(RootFolder() if root_folder is None else os.fspath(root_folder))
    return True


def RootFolder() -> str:
    return current.store().root_folder


# Blobs


def Blobs() -> list[str]:
    return current.store().names()


def HasBlob(name: Any) -> bool:
    return blob_name(name) in current.store()


def CreateBlob(name: Any) -> bool:
    current.store().create(blob_name(name))
    return True


def ResetBlob(name: Any) -> None:
    """Free a blob's value. The blob still exists."""
    current.store().clear(blob_name(name))


@brief
def FeedBlob(name: Any, arr: Any, device_option: Any = None) -> bool:
    """Arrays, strings and a TensorProto's values are copied. A torch tensor is shared with the blob."""
    if type(arr) is TensorProto:
        arr = utils.Caffe2TensorToNumpyArray(arr)
    _blobs.feed(current.store(), blob_name(name), arr, device_option)
    return True


@brief
def FetchBlob(name: Any) -> Any:
    """A copy of a blob: a NumPy array, or bytes. For a queue, a mutex and the like, those only say what it is."""
    return _blobs.fetch(current.store(), blob_name(name))


@brief
def FetchBlobs(names: Iterable[Any]) -> list[Any]:
    with current.store().lock:
        return [FetchBlob(name) for name in names]


def FetchTorch(name: Any) -> Any:
    """A torch tensor that is shared with the blob."""
    return _blobs.fetch_torch(current.store(), blob_name(name))


def FetchInt8Blob(name: Any) -> Int8Tensor:
    return _blobs.fetch_int8(current.store(), blob_name(name))


def FetchInt8BlobRealVal(name: Any) -> np.ndarray:
    data, scale, zero_point = FetchInt8Blob(name)
    return (data.astype(np.int32) - zero_point).astype(np.float32) * np.float32(scale)


def GetBlobSizeBytes(name: Any) -> int:
    return _blobs.size_in_bytes(current.store(), blob_name(name))


def SerializeBlob(name: Any) -> bytes:
    return C.Blob(current.store(), blob_name(name)).serialize(blob_name(name))


def DeserializeBlob(name: Any, serialized: bytes) -> None:
    C.Blob(current.store(), blob_name(name)).deserialize(serialized)


class _Blobs:
    """The current workspace, indexed like a dict."""

    __getitem__, __setitem__, __contains__ = staticmethod(FetchBlob), staticmethod(FeedBlob), staticmethod(HasBlob)

    def __iter__(self) -> Iterator[str]:
        return iter(Blobs())

    def __len__(self) -> int:
        return len(Blobs())


blobs = _Blobs()


# Running


@brief
def RunOperatorOnce(operator: Any) -> bool:
    return RunOperatorMultiple(operator, 1)


@brief
def RunOperatorMultiple(operator: Any, num_runs: int) -> bool:
    net = nets.operator_net(current.store(), operator)
    for _ in range(num_runs):
        net.run()
    return True


@brief
def RunOperatorsOnce(operators: Iterable[Any]) -> bool:
    return all(map(RunOperatorOnce, operators))


@brief
def RunNetOnce(net: Any) -> bool:
    nets.run_net_once(current.store(), net)
    return True


@brief
def CreateNet(net: Any, overwrite: bool = False, input_blobs: Iterable[Any] | None = None) -> bool:
    """Check a net and keep it under its name, for `RunNet`. `input_blobs` are created, to be fed later."""
    for name in input_blobs or ():
        CreateBlob(name)
    nets.create_net(current.store(), net, overwrite)
    return True


@brief
def RunNet(name: Any, num_iter: int = 1, allow_fail: bool = False) -> bool:
    """Run a created net. As in Caffe2, an operator's error is raised whatever `allow_fail` says."""
    net = nets.created_net(current.store(), net_name(name))
    for _ in range(num_iter):
        net.run()
    return True


@brief
def RunPlan(plan_or_step: Any) -> bool:
    nets.run_plan(current.store(), plan_or_step)
    return True


def RunPlanInBackground(plan_or_step: Any) -> nets.BackgroundPlan:
    return nets.BackgroundPlan(current.store(), plan_or_step)


@brief
def BenchmarkNet(name: Any, warmup_runs: int, main_runs: int, run_individual: bool) -> list[float]:
    """Print and return the milliseconds of a run, then those of each operator, which are 0 unless asked for."""
    net = nets.created_net(current.store(), net_name(name))
    whole = nets.milliseconds(net, warmup_runs, main_runs)
    print(f"Net {net_name(name)!r}: {whole:.4g} ms a run, the mean of {main_runs}.")
    if not run_individual:
        return [whole, *[0.0] * len(net.proto.op)]
    parts = nets.operator_milliseconds(net, main_runs)
    print("Each operator alone, without the fusion that the whole net gets:")
    for index, (op, time) in enumerate(zip(net.proto.op, parts, strict=True)):
        print(f"{time:10.4f} ms  {index:4}  {op.type} -> {', '.join(op.output)}")
    return [whole, *parts]


@brief
def BenchmarkNetOnce(name: Any) -> float:
    """The microseconds of one run."""
    return 1000 * nets.milliseconds(nets.created_net(current.store(), net_name(name)), 0, 1)


# Looking at nets, and rewriting them


def InferShapesAndTypes(
    nets: Iterable[Any],
    blob_dimensions: Mapping[Any, Sequence[int]] | None = None,
    nets_proto: bool = False,
    blob_types: Mapping[Any, int] | None = None,
) -> tuple[dict[str, list[int]], dict[str, int]]:
    """Each blob's shape and `core.DataType`, starting from `blob_dimensions`, or else from the workspace."""
    protos = [message(NetDef, net) for net in nets]
    if blob_dimensions is None:
        with current.store().lock:
            return shapes_and_types(protos, settled(current.store().state().blobs))
    types = {blob_name(name): code for name, code in (blob_types or {}).items()}
    given = {
        blob_name(name): ShapeDtypeStruct(tuple(dims), DTYPES[types.get(blob_name(name), TensorProto.FLOAT)])
        for name, dims in blob_dimensions.items()
    }
    return shapes_and_types(protos, given)


def GetOperatorCost(operator: Any, blobs: Iterable[Any]) -> Cost:
    """The flops, bytes written and bytes read of an operator, given these blobs as its inputs."""
    with current.store().lock:
        inputs = [current.store().peek(blob_name(name)) for name in blobs]
        return operator_cost(message(OperatorDef, operator), inputs)


def ApplyTransform(transform_key: str, net: Any) -> NetDef:
    if transform_key not in TRANSFORMS:
        raise Error(f"There is no transform {transform_key!r}. There are: {listing(TRANSFORMS, len(TRANSFORMS))}.")
    return TRANSFORMS[transform_key](deepcopy(message(NetDef, net)))


def ApplyTransformIfFaster(
    transform_key: str,
    net: Any,
    init_net: Any,
    warmup_runs: int = 5,
    main_runs: int = 10,
    improvement_threshold: float = 1.01,
) -> NetDef:
    """The transformed net if it runs `improvement_threshold` times as fast on `init_net`'s blobs, or else a copy."""

    def milliseconds(candidate: NetDef) -> float:
        scratch = Store(RootFolder())
        nets.run_net_once(scratch, init_net)
        return nets.milliseconds(nets.Net(scratch, candidate), max(warmup_runs, 1), main_runs)  # the first compiles

    original, transformed = deepcopy(message(NetDef, net)), ApplyTransform(transform_key, net)
    return transformed if milliseconds(original) > improvement_threshold * milliseconds(transformed) else original


# Immediate mode: each operator also runs as it is created, in a workspace of its own

_IMMEDIATE = "_CAFFE2_IMMEDIATE"
_immediate_root_folder = ""


def IsImmediate() -> bool:
    return bool(_immediate_root_folder)


def StartImmediate(i_know: bool = False) -> None:
    global _immediate_root_folder
    StopImmediate()
    _immediate_root_folder = tempfile.mkdtemp()
    current.stores[_IMMEDIATE] = Store(_immediate_root_folder)
    on_create.set(RunOperatorImmediate)
    if not i_know:
        print("Immediate mode: operators now run as they are created. Give them their inputs with FeedImmediate.")


def StopImmediate() -> None:
    global _immediate_root_folder
    if IsImmediate():
        on_create.set(None)
        current.stores[_IMMEDIATE] = Store()
        shutil.rmtree(_immediate_root_folder, ignore_errors=True)
        _immediate_root_folder = ""


def _immediate() -> Store:
    return current.stores.setdefault(_IMMEDIATE, Store())


def ImmediateBlobs() -> list[str]:
    return _immediate().names()


def RunOperatorImmediate(op: Any) -> None:
    nets.operator_net(_immediate(), op).run()


def FetchImmediate(name: Any) -> Any:
    return _blobs.fetch(_immediate(), blob_name(name))


def FeedImmediate(name: Any, arr: Any, device_option: Any = None) -> bool:
    return C.Blob(_immediate(), blob_name(name)).feed(arr, device_option)
