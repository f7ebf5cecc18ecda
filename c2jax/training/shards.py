"""Sharded blobs on disk. Through orbax, each process writes and reads only its own rows."""

from collections.abc import Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp  # type: ignore[import-untyped]
from jax.sharding import Mesh

from c2jax.devices import by_rows, everywhere
from c2jax.errors import FormatError
from c2jax.values import Value, adopt, outermost


def save(path: Path, arrays: Sequence[Value]) -> list[int]:
    """Returns a checksum of each array, since orbax keeps none of their data."""
    with outermost(), ocp.PyTreeCheckpointer() as writer:
        writer.save(path.absolute(), list(arrays), force=True)
        return [int(_checksum(x)) for x in arrays]


def load(path: Path, rows: Sequence[int], mesh: Mesh | None, checksums: Sequence[int] | None) -> list[Value]:
    """`checksums` is None for a folder that was saved without them."""

    def wanted(count: int) -> ocp.RestoreArgs:
        if mesh is None:
            return ocp.RestoreArgs(restore_type=np.ndarray)
        return ocp.ArrayRestoreArgs(sharding=everywhere(mesh) if count % mesh.size else by_rows(mesh))

    with outermost():
        request = ocp.args.PyTreeRestore(restore_args=[wanted(count) for count in rows])
        try:
            arrays = list(jax.tree.map(adopt, ocp.PyTreeCheckpointHandler().restore(path.absolute(), args=request)))
        except (MemoryError, PermissionError, jax.errors.JaxRuntimeError):
            raise
        except Exception as error:  # orbax has no class for a damaged folder
            raise FormatError(f"{path} cannot be read ({str(error)[:200]}). Restore it from a copy.") from error
        if checksums is not None and [int(_checksum(x)) for x in arrays] != list(checksums):
            raise FormatError(f"{path} fails its checksum. Restore it from a copy.")
    return arrays


@jax.jit
def _checksum(x: jax.Array) -> jax.Array:
    """The sum of a hash of each element and its index. It needs no rows to move, and is the same on any mesh."""
    bits = x if x.dtype == bool else jax.lax.bitcast_convert_type(x, f"uint{8 * x.dtype.itemsize}")
    hashed = bits.astype(np.uint64)
    for index in [*jnp.indices(x.shape, np.uint64, sparse=True), jnp.uint64(0)]:
        hashed *= np.uint64(0x9E3779B97F4A7C15)  # odd, so that no bit is lost
        hashed ^= (hashed >> 32) ^ index
    return hashed.sum()
