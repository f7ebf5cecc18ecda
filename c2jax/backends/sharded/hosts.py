"""Blobs for a mesh that spans several processes, each of which has fed its own part of the batch.

Every process must make the same collective calls in the same order. So they first tell each other what they
hold, and whatever is wrong with it is an error in all of them.
"""

import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh

from c2jax.devices import by_rows, everywhere, require_divisible
from c2jax.errors import DeviceError
from c2jax.ir.graph import STREAM, Node, Var
from c2jax.values import Value, describe, is_at_hand, on_host, outermost

T = TypeVar("T")


def told(mesh: Mesh | None, *numbers: int) -> np.ndarray:
    """A row of numbers from each process. None of them goes on until all have called this."""
    row = np.array(numbers, np.int64)
    if not (mesh and mesh.is_multi_process):
        return row[None]
    with outermost():
        return multihost_utils.process_allgather(row)


def own_share(mesh: Mesh | None) -> tuple[int, int]:
    """Which part of a batch this process feeds, and of how many."""
    return (jax.process_index(), jax.process_count()) if mesh and mesh.is_multi_process else (0, 1)


def in_step(mesh: Mesh | None, batches: Iterable[T]) -> Iterator[T]:
    """This process's batches, each given once all the others have one too."""

    def agree(more: bool) -> None:
        if np.ptp(found := told(mesh, more)[:, 0]):
            raise DeviceError(
                f"Process {found.argmin()} has run out of batches, but process {found.argmax()} has more. "
                "Give each the same number."
            )

    for batch in batches:
        agree(True)
        yield batch
    agree(False)


def digest(value: Value) -> int:
    """A checksum, so that comparing a table does not mean sending it."""
    total = 0
    for leaf in map(np.asarray, jax.tree.leaves(value)):
        total = zlib.crc32(repr(leaf.tolist()).encode() if on_host(leaf) else leaf.ravel().view(np.uint8).data, total)
    return total


def require_compiled(nodes: Sequence[Node], given: Mapping[Var, Value]) -> None:
    for node in nodes:
        if (node.host and not node.traits.literal) or any(on_host(given.get(var)) for var in node.inputs):
            cure = "Move it to a net of its own, and run that without a mesh, before or after the step."
            if node.site.type == "Unique":
                cure += " If an optimizer added it, leave out sparse_dedup_aggregator."
            raise DeviceError(
                f"{node.site.describe()}: it runs on the host, and no host of several sees the whole batch. {cure}"
            )


def assemble(mesh: Mesh, own: Mapping[Var, Value], parts: Set[Var], divided: Set[Var]) -> dict[Var, Value]:
    """This process's values as arrays on the mesh, split by rows if they are in `divided`.

    `parts` are joined in the order of the processes. Of the others, each process must hold the same copy.
    """
    sizes = _compare(mesh, own, parts)
    for var in (var for var in own if var in divided):
        if var in parts and len(set(sizes[var])) > 1:
            raise DeviceError(f"The processes fed {sizes[var]} rows of {var.name!r}. Give each the same number.")
        require_divisible(var.name, own[var], len(mesh.local_devices) if var in parts else mesh.size)

    def placed(var: Var, x: Value) -> Value:
        x, sharding = np.asarray(x), by_rows(mesh) if var in divided else everywhere(mesh)
        if var in parts and var in divided:
            return jax.make_array_from_process_local_data(sharding, x)
        whole = _joined(x, sizes[var]) if var in parts else x
        return jax.make_array_from_callback(whole.shape, sharding, lambda index: whole[index].copy())

    with outermost():
        blobs = {var: value for var, value in own.items() if var.version != STREAM}
        return {var: jax.tree.map(lambda x, var=var: placed(var, x), value) for var, value in blobs.items()}


def _compare(mesh: Mesh, own: Mapping[Var, Value], parts: Set[Var]) -> dict[Var, list[int]]:
    """How many rows each process has of each part."""

    def summary(var: Var, value: Value) -> tuple[int, int]:
        if not is_at_hand(value):
            raise DeviceError(f"Blob {var.name!r} is split over another mesh. Run the net on that one.")
        if var in parts and np.ndim(value):
            return len(value), zlib.crc32(f"{value.dtype}{value.shape[1:]}".encode())
        return 0, digest([describe(value).encode(), value])

    found = told(mesh, *(number for var, value in own.items() for number in summary(var, value)))
    for (var, value), digests in zip(own.items(), found[:, 1::2].T, strict=True):
        if var in parts and not np.ndim(value):
            require_divisible(var.name, value, mesh.size)
        if len(set(digests)) == 1:
            continue
        if var.version == STREAM:
            raise DeviceError("The random state differs between the processes. Give every workspace the same seed.")
        cure = (
            f"Here it is {describe(value)}. Give its parts the same dtype, and rows of the same shape."
            if var in parts
            else "If it is a part of the batch, name it in `split`. If it is a parameter, give every process "
            "the same seed."
        )
        raise DeviceError(f"Blob {var.name!r} differs between the processes. {cure}")
    return dict(zip(own, found[:, ::2].T.tolist(), strict=True))


def _joined(rows: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    room = 2 ** max(sizes).bit_length()  # few sizes, as each one compiles
    parts = multihost_utils.process_allgather(np.resize(rows, (room, *rows.shape[1:])))
    return np.concatenate([each[:size] for each, size in zip(parts, sizes, strict=True)])
