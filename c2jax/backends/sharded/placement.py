"""Where a run takes place: on the device or the mesh that its caller names, or else where its inputs lie."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import get_args

from jax.sharding import Mesh, NamedSharding

from c2jax.backends.sharded.meshes import Spreader
from c2jax.devices import Device, automatic, find_device, move
from c2jax.errors import DeviceError, Error, listing
from c2jax.ir.graph import STREAM, Node, Var
from c2jax.kernels.target import Precision, Target
from c2jax.values import Value, is_traced


def target_for(
    device: Device | str | None = None,
    mesh: Mesh | None = None,
    split: Iterable[str] = (),
    precision: Precision = "float32",
) -> Target:
    """A caller's wishes, checked."""
    split = frozenset(split)
    if precision not in get_args(Precision):
        raise Error(f"precision must be one of {listing(get_args(Precision))}, not {precision!r}.")
    if device is not None and mesh is not None:
        raise DeviceError("Give a device or a mesh, not both.")
    if split and mesh is None:
        raise DeviceError(f"There is no mesh to split {listing(sorted(split))} over. Pass one too.")
    device = None if device is None else find_device(device)
    return Target(precision, device, None if mesh is None else automatic(mesh), split)


def following(target: Target, values: Iterable[Value]) -> Target:
    """As in JAX, a run that is not told where to go follows the inputs that were put somewhere."""
    if target.device or target.mesh:
        return target
    placed = [value.sharding for value in values if getattr(value, "committed", False)]
    for sharding in placed:
        if isinstance(sharding, NamedSharding) and isinstance(sharding.mesh, Mesh):
            return target._replace(mesh=automatic(sharding.mesh))
    return target._replace(device=next(iter(placed[0].device_set))) if placed else target


def gathered_on(device: Device, blobs: Mapping[Var, Value]) -> dict[Var, Value]:
    """A blob that is on the device already costs only the look."""

    def stays(var: Var, value: Value) -> bool:
        return var.version == STREAM or (getattr(value, "committed", False) and value.sharding.device_set == {device})

    return {var: value if stays(var, value) else move(value, device) for var, value in blobs.items()}


class Placer:
    """Puts the inputs of some nodes where a target needs them. Whoever keeps those saves later runs the journey."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.nodes = nodes

    def __call__(self, blobs: Mapping[Var, Value], target: Target) -> dict[Var, Value]:
        if not (target.device or target.mesh) or is_traced(list(blobs.values())):
            return dict(blobs)
        return self._spreader(blobs, target.mesh, target.split) if target.mesh else gathered_on(target.device, blobs)

    @cached_property
    def _spreader(self) -> Spreader:
        return Spreader(self.nodes)
