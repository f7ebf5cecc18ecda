"""The GPUs that JAX has, in Caffe2's terms. Asking starts JAX's back end, so nothing asks on import."""

from collections.abc import Iterable
from typing import Any

import jax

from c2jax.build.scopes import GPU_TYPES
from c2jax.errors import DeviceError
from c2jax.proto import DeviceOption, NetDef, caffe2_pb2


def gpus() -> list[Any]:
    return [device for device in jax.local_devices() if device.platform == "gpu"]


def gpu_for(options: Iterable[DeviceOption | None]) -> Any:
    """The GPU that some device options name. None if they name none or several, or if JAX has no GPU at all."""
    ids = {o.device_id for o in options if o and o.device_type in GPU_TYPES}
    if len(ids) != 1 or not (present := gpus()):
        return None
    if not 0 <= (index := ids.pop()) < len(present):
        raise DeviceError(f"There is no GPU {index}. JAX has {len(present)}, so choose a device_id below that.")
    return present[index]


def gpu_of(net: NetDef) -> Any:
    return gpu_for(op.device_option if op.device_option.HasField("device_type") else net.device_option for op in net.op)


def copied_to_cpu(net: NetDef) -> list[str]:
    """The blobs that a net leaves in host memory."""
    writers = {name: op.type for op in net.op for name in op.output}
    return [name for name, kind in writers.items() if kind in ("CopyGPUToCPU", "EnsureCPUOutput")]


def _made_by(maker: str) -> bool:
    return any(maker in device.client.platform_version.lower() for device in gpus())


FACTS = {
    "has_gpu_support": lambda: bool(gpus()),
    "has_cuda_support": lambda: bool(gpus()) and not _made_by("rocm"),
    "has_hip_support": lambda: _made_by("rocm"),
    "use_rocm": lambda: _made_by("rocm"),
    "GpuDeviceType": lambda: caffe2_pb2.PROTO_HIP if _made_by("rocm") else caffe2_pb2.PROTO_CUDA,
}
