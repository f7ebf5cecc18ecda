"""Sums of one blob's copies on several GPUs."""

from collections.abc import Sequence
from typing import Any

from c2jax import proto
from c2jax.build.blobs import BlobReference
from c2jax.build.core.operators import DeviceOption
from c2jax.build.errors import ModelError
from c2jax.build.net import Net
from c2jax.proto.caffe2_pb2 import PROTO_CPU, PROTO_CUDA


def OnGPU(gpu_id: int) -> proto.DeviceOption:
    return DeviceOption(PROTO_CUDA, gpu_id)


def OnCPU() -> proto.DeviceOption:
    return proto.DeviceOption(device_type=PROTO_CPU)


def Allreduce(
    net: Net, blobs: Sequence[Any], reduced_affix: str = "_reduced", gpu_indices: Sequence[int] | None = None
) -> list[BlobReference]:
    """Gives each blob's GPU the sum of all `blobs`, under that blob's name with `reduced_affix` appended."""
    gpus = range(len(blobs)) if gpu_indices is None else gpu_indices
    if not blobs or len(gpus) != len(blobs):
        raise ModelError(f"Allreduce needs blobs, and one GPU for each, but got {len(blobs)} and {len(gpus)} GPUs")
    total = net.Sum(list(blobs), blobs[0] + reduced_affix, device_option=OnGPU(gpus[0]))
    others = zip(blobs[1:], gpus[1:], strict=True)
    return [total, *(net.Copy(total, blob + reduced_affix, device_option=OnGPU(gpu)) for blob, gpu in others)]
