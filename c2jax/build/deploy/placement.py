"""Which device each blob is on, and the copies that Caffe2 needs between operators on different ones.

JAX moves arrays by itself. Scripts still ask for these copies, and then use their names.
"""

from collections.abc import Callable, Collection, Iterable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from c2jax.build.blobs import BlobReference
from c2jax.build.errors import BuildError
from c2jax.build.net import Net
from c2jax.build.scopes import GPU_TYPES, DeviceScope
from c2jax.errors import Error
from c2jax.proto import DeviceOption, OperatorDef
from c2jax.proto.caffe2_pb2 import PROTO_CPU

__all__ = [
    "InferBlobDevices",
    "InferOpBlobDevices",
    "InferOpBlobDevicesAsDict",
    "InferOpDeviceAsBlobDevices",
    "InjectCrossDeviceCopies",
    "InjectDeviceCopiesAmongNets",
    "InjectDeviceCopiesAmongNetsWithoutB2D",
    "RemapEntry",
    "copy_func_between_devices",
    "device_equal",
    "update_placeholder_op_output",
]

Devices = dict[str, DeviceOption]

# The input or output that stays in host memory wherever the operator runs: mostly iterations and sizes.
_HOST_INPUT = {
    "Adam": 5,
    "CopyCPUToGPU": 0,
    "CopyFromCPUInput": 0,
    "DecayAdagrad": 5,
    "LearningRate": 0,
    "RowWiseSparseAdam": 6,
    "SmartDecaySparseAdam": 7,
    "SparseAdam": 6,
    "Split": 1,
    "SplitByLengths": 1,
    "WeightScale": 1,
}
_HOST_OUTPUT = {"Concat": 1, "CopyGPUToCPU": 0, "EnsureCPUOutput": 0}


@dataclass
class RemapEntry:
    """The key under which a blob's copy on a device is remembered."""

    blob: str
    device: DeviceOption

    def __hash__(self) -> int:
        return hash((self.blob, self.device.device_type, self.device.device_id))


def InferOpDeviceAsBlobDevices(op: OperatorDef) -> tuple[list[DeviceOption], list[DeviceOption]]:
    return [op.device_option] * len(op.input), [op.device_option] * len(op.output)


def InferOpBlobDevices(op: OperatorDef) -> tuple[list[DeviceOption], list[DeviceOption]]:
    """The device options of the inputs and of the outputs."""

    def devices(count: int, on_host: int | None) -> list[DeviceOption]:
        elsewhere = op.device_option.device_type != PROTO_CPU
        return [DeviceOption() if i == on_host and elsewhere else deepcopy(op.device_option) for i in range(count)]

    return devices(len(op.input), _HOST_INPUT.get(op.type)), devices(len(op.output), _HOST_OUTPUT.get(op.type))


def InferOpBlobDevicesAsDict(op: OperatorDef) -> tuple[Devices, Devices]:
    inputs, outputs = InferOpBlobDevices(op)
    return dict(zip(op.input, inputs, strict=True)), dict(zip(op.output, outputs, strict=True))


def InferBlobDevices(net: Net) -> Devices:
    """The device option of the operator that last writes each blob."""
    return {name: op.device_option for op in net.Proto().op for name in op.output}


def device_equal(src: DeviceOption, dst: DeviceOption) -> bool:
    return (src.device_type, src.device_id) == (dst.device_type, dst.device_id)


def copy_func_between_devices(src: DeviceOption, dst: DeviceOption) -> Callable[..., Any] | None:
    """`copy(net, blob, new_name)`, or None if both devices have the same memory."""
    from_gpu, to_gpu = src.device_type in GPU_TYPES, dst.device_type in GPU_TYPES
    if device_equal(src, dst) or not (from_gpu or to_gpu):
        return None
    kind = "Copy" if from_gpu and to_gpu else "CopyCPUToGPU" if to_gpu else "CopyGPUToCPU"

    def copy(net: Net, *args: Any, **kwargs: Any) -> Any:
        with DeviceScope(dst if to_gpu else src):
            return getattr(net, kind)(*args, **kwargs)

    return copy


def update_placeholder_op_output(op: OperatorDef, blob_to_device: Devices) -> None:
    """A placeholder writes to host memory, so an output that lives elsewhere gets the name of its copy there."""
    elsewhere = {name for name in op.output if name in blob_to_device and blob_to_device[name].device_type != PROTO_CPU}
    op.output[:] = [f"{name}_cpu" if name in elsewhere else name for name in op.output]


def InjectCrossDeviceCopies(
    net: Net,
    blob_to_device: Devices | None = None,
    blob_remap: dict[RemapEntry, str] | None = None,
    placeHolderOps: Collection[str] | None = None,
) -> tuple[Net, Devices]:
    """A net in which each operator reads blobs on its own device, and the device of every blob so far.

    Copies are named `<blob>_cpu` or `<blob>_gpu_<id>`. An operator that works in place changes only its copy.
    """
    places, copies = {} if blob_to_device is None else blob_to_device, {} if blob_remap is None else blob_remap
    result = net.Clone(f"{net.Name()}_cross_device")
    del result.Proto().op[:]
    for op in deepcopy(net.Proto().op):
        if op.type in (placeHolderOps or ()):
            update_placeholder_op_output(op, places)
        reads, writes = InferOpBlobDevices(op)
        local: dict[str, str] = {}
        for name, device in zip(op.input, reads, strict=True):
            if name not in places and not net.is_external_input(name):
                raise BuildError(f"{op.type} reads {name!r}, whose device is unknown. Give it in blob_to_device.")
            places.setdefault(name, net.Proto().device_option)
            local[name] = _bring(result, name, device, places, copies)
        for name, device in zip(op.output, writes, strict=True):
            if name not in local and name in places and not device_equal(places[name], device):
                raise Error(f"{op.type} overwrites {name!r}, which is on another device. Give its output a new name.")
        op.input[:], op.output[:] = ([local.get(name, name) for name in names] for names in (op.input, op.output))
        for stale in [key for key in copies if key.blob in op.output]:
            del copies[stale]
        places.update(zip(op.output, writes, strict=True))
        result.AddExternalInputs(*(name for name in dict.fromkeys(op.input) if not result.BlobIsDefined(name)))
        result.extend_ops([op])
    return result, places


def _bring(net: Net, name: str, device: DeviceOption, places: Devices, copies: dict[RemapEntry, str]) -> str:
    """The name under which a blob can be read on a device. A copy is added to the net if there is none yet."""
    copy = copy_func_between_devices(places[name], device)
    if copy is None:
        return name
    if (key := RemapEntry(name, device)) not in copies:
        copies[key] = f"{name}_gpu_{device.device_id}" if device.device_type in GPU_TYPES else f"{name}_cpu"
        copy(net, BlobReference(name), BlobReference(copies[key]))
        places[copies[key]] = device
    return copies[key]


def InjectDeviceCopiesAmongNets(
    nets: Iterable[Net], blob_to_device_init: Devices | None = None
) -> tuple[list[Net], Devices]:
    """`InjectCrossDeviceCopies` for nets that run in this order. Later ones use the copies that earlier ones made."""
    places: Devices = dict(blob_to_device_init or {})
    copies: dict[RemapEntry, str] = {}
    return [InjectCrossDeviceCopies(net, places, copies)[0] for net in nets], places


def InjectDeviceCopiesAmongNetsWithoutB2D(nets: Iterable[Net], blob_to_device_init: Devices | None = None) -> list[Net]:
    return InjectDeviceCopiesAmongNets(nets, blob_to_device_init)[0]
