"""Devices and meshes as callers name them, and moving blobs onto them."""

import re
from collections.abc import Iterable
from typing import Any, TypeAlias

import jax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from c2jax.errors import DeviceError, listing
from c2jax.values import Value, describe, is_traced, on_host, outermost

Device: TypeAlias = Any  # jax.Device, which is no type to mypy


def find_device(device: Device | str) -> Device:
    """One of this process's devices, given as it is or by a name such as "cpu", "gpu" or "cuda:1"."""
    if isinstance(device, jax.Device):
        return device
    named = re.fullmatch(r"([a-z]+)(?::(\d+))?", device.lower()) if isinstance(device, str) else None
    if not named:
        raise DeviceError(f"{device!r} is not a device. Give one of jax.devices(), or a name such as 'cpu' or 'gpu:0'.")
    try:
        return jax.local_devices(backend=named[1])[int(named[2] or 0)]
    except (RuntimeError, IndexError):
        present = dict.fromkeys([*_names(jax.local_devices()), *_names(jax.local_devices(backend="cpu"))])
        wants_gpu = named[1] in ("gpu", "cuda") and jax.default_backend() == "cpu"
        cure = "For an NVIDIA GPU, install c2jax with its `cuda` extra." if wants_gpu else "Choose one of those."
        raise DeviceError(f"There is no device {device!r}. JAX has {listing(present)}. {cure}") from None


def _names(devices: Iterable[Device]) -> list[str]:
    return [f"{device.platform}:{index}" for index, device in enumerate(devices)]


def automatic(mesh: Mesh) -> Mesh:
    """The same mesh with XLA in charge of every axis, so that no operator need know of it."""
    if not isinstance(mesh, Mesh) or mesh.empty:
        raise DeviceError(f"{mesh!r} is not a mesh. Make one with jax.make_mesh((jax.device_count(),), ('batch',)).")
    if mesh.is_multi_process and list(mesh.devices.flat) != _by_process(mesh):
        raise DeviceError(
            "A mesh over several processes needs equally many devices of each, in the order of the processes. "
            "Make it with jax.sharding.Mesh(sorted(jax.devices(), key=lambda d: d.process_index), ('batch',))."
        )
    return Mesh(mesh.devices, mesh.axis_names, axis_types=(AxisType.Auto,) * len(mesh.axis_names))


def _by_process(mesh: Mesh) -> list[Device]:
    """Id lists are joined in the order of the processes, so the rows of their lengths must lie in that order too."""
    owners = range(jax.process_count())
    owned = [[device for device in mesh.devices.flat if device.process_index == owner] for owner in owners]
    return [device for each in owned for device in each[: min(map(len, owned))]]


def by_rows(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(mesh.axis_names))


def everywhere(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def is_split(value: Value) -> bool:
    return isinstance(value, jax.Array) and not value.sharding.is_fully_replicated


def require_divisible(name: str, value: Value, devices: int) -> None:
    if not hasattr(value, "dtype") or not value.shape:
        raise DeviceError(f"Blob {name!r}, {describe(value)}, has no rows to split. Leave it out of `split`.")
    if extra := len(value) % devices:
        sizes = " or ".join(str(n) for n in (len(value) - extra, len(value) - extra + devices) if n)
        raise DeviceError(
            f"The {len(value)} rows of {name!r} do not divide among {devices} devices. Give it {sizes} rows."
        )


def move(value: Value, place: Any) -> Value:
    """A blob on a device, or laid out by a sharding. What XLA cannot hold stays as it is."""
    if value is None or on_host(value) or is_traced(value):
        return value
    with outermost():
        return jax.device_put(value, place)
