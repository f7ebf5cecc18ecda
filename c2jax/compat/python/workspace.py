"""`caffe2.python.workspace`: feeding, fetching and running, on the current workspace."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from jax import ShapeDtypeStruct

from c2jax.compat import analysis, current, nets
from c2jax.compat import blobs as _blobs
from c2jax.compat.protos import blob_name, message, net_name
from c2jax.compat.python import _import_c_extension as C
from c2jax.compat.store import Store
from c2jax.ops.registry import OPERATORS
from c2jax.proto import NetDef, TensorProto, caffe2_pb2
from c2jax.values import DTYPES

Workspace = C.Workspace
has_gpu_support = has_cuda_support = has_hip_support = is_asan = has_fbgemm = False
GpuDeviceType = caffe2_pb2.PROTO_CUDA
StringifyBlobName, StringifyNetName, GetNetName = blob_name, net_name, net_name


def NumGpuDevices() -> int:
    return 0


NumCudaDevices = NumGpuDevices


def GlobalInit(args: Sequence[str]) -> None:
    pass


def RegisteredOperators() -> list[str]:
    return sorted(OPERATORS)


def StringifyProto(obj: Any) -> bytes:
    return obj if isinstance(obj, bytes) else (obj.Proto() if hasattr(obj, "Proto") else obj).SerializeToString()


def Workspaces() -> list[str]:
    return list(current.stores)


def CurrentWorkspace() -> str:
    return current.name


def SwitchWorkspace(name: str, create_if_missing: bool | None = None) -> None:
    current.switch(name, bool(create_if_missing))


@contextmanager
def WorkspaceGuard(workspace_name: str) -> Iterator[None]:
    previous = current.name
    current.switch(workspace_name, create=True)
    try:
        yield
    finally:
        current.switch(previous)


def ResetWorkspace(root_folder: str | None = None) -> bool:
    if root_folder is not None:
        os.makedirs(root_folder, exist_ok=True)
    current.stores[current.name] = Store(RootFolder() if root_folder is None else os.fspath(root_folder))
    return True


def RootFolder() -> str:
    return current.store().root_folder


def Blobs() -> list[str]:
    return current.store().names()


def HasBlob(name: Any) -> bool:
    return blob_name(name) in current.store()


def CreateBlob(name: Any) -> bool:
    current.store().create(blob_name(name))
    return True


def FeedBlob(name: Any, arr: Any, device_option: Any = None) -> bool:
    _blobs.feed(current.store(), blob_name(name), arr)
    return True


def FetchBlob(name: Any) -> Any:
    return _blobs.fetch(current.store(), blob_name(name))


def FetchBlobs(names: Iterable[Any]) -> list[Any]:
    return [FetchBlob(name) for name in names]


def FetchInt8Blob(name: Any) -> Any:
    return FetchBlob(name)


def SerializeBlob(name: Any) -> bytes:
    return C.Blob(current.store(), blob_name(name)).serialize(blob_name(name))


def DeserializeBlob(name: Any, serialized: bytes) -> None:
    C.Blob(current.store(), blob_name(name)).deserialize(serialized)


class _Blobs:
    def __getitem__(self, name: Any) -> Any:
        return FetchBlob(name)

    def __setitem__(self, name: Any, value: Any) -> None:
        FeedBlob(name, value)

    def __contains__(self, name: Any) -> bool:
        return HasBlob(name)

    def __iter__(self) -> Iterator[str]:
        return iter(Blobs())

    def __len__(self) -> int:
        return len(Blobs())


blobs = _Blobs()


def RunOperatorOnce(operator: Any) -> bool:
    nets.run_operator_once(current.store(), operator)
    return True


def RunOperatorsOnce(operators: Iterable[Any]) -> bool:
    return all(map(RunOperatorOnce, operators))


def RunNetOnce(net: Any) -> bool:
    nets.run_net_once(current.store(), net)
    return True


def CreateNet(net: Any, overwrite: bool = False, input_blobs: Iterable[Any] | None = None) -> bool:
    for name in input_blobs or ():
        CreateBlob(name)
    nets.create_net(current.store(), net, overwrite)
    return True


def RunNet(name: Any, num_iter: int = 1, allow_fail: bool = False) -> bool:
    net = nets.created_net(current.store(), net_name(name))
    for _ in range(num_iter):
        net.run()
    return True


def RunPlan(plan_or_step: Any) -> bool:
    nets.run_plan(current.store(), plan_or_step)
    return True


def RunPlanInBackground(plan_or_step: Any) -> nets.BackgroundPlan:
    return nets.BackgroundPlan(current.store(), plan_or_step)


def InferShapesAndTypes(
    nets: Iterable[Any],
    blob_dimensions: Mapping[Any, Sequence[int]] | None = None,
    nets_proto: bool = False,
    blob_types: Mapping[Any, int] | None = None,
) -> tuple[dict[str, list[int]], dict[str, int]]:
    protos = [message(NetDef, net) for net in nets]
    if blob_dimensions is None:
        with current.store().lock:
            return analysis.shapes_and_types(protos, current.store().state().blobs)
    types = {blob_name(name): code for name, code in (blob_types or {}).items()}
    given = {
        blob_name(name): ShapeDtypeStruct(tuple(dims), DTYPES[types.get(blob_name(name), TensorProto.FLOAT)])
        for name, dims in blob_dimensions.items()
    }
    return analysis.shapes_and_types(protos, given)


def IsImmediate() -> bool:
    return False
