"""The GPUs that JAX has, in Caffe2's terms. Asking starts JAX's back end, so nothing asks on import."""

from typing import Any

import jax

from c2jax.proto import caffe2_pb2


def gpus() -> list[Any]:
    return [device for device in jax.local_devices() if device.platform == "gpu"]


def _made_by(maker: str) -> bool:
    return any(maker in device.client.platform_version.lower() for device in gpus())


FACTS = {
    "has_gpu_support": lambda: bool(gpus()),
    "has_cuda_support": lambda: bool(gpus()) and not _made_by("rocm"),
    "has_hip_support": lambda: _made_by("rocm"),
    "use_rocm": lambda: _made_by("rocm"),
    "GpuDeviceType": lambda: caffe2_pb2.PROTO_HIP if _made_by("rocm") else caffe2_pb2.PROTO_CUDA,
}
