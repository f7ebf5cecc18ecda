"""Split blobs on disk. Through orbax, each process writes and reads only its own rows."""

from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp  # type: ignore[import-untyped]
from jax.sharding import Mesh

from c2jax.devices import by_rows, everywhere
from c2jax.values import Value, adopt, outermost


def save(path: Path, arrays: Sequence[Value]) -> None:
    with outermost(), ocp.PyTreeCheckpointer() as writer:
        writer.save(path.absolute(), list(arrays), force=True)


def load(path: Path, rows: Sequence[int], mesh: Mesh | None) -> list[Value]:
    def wanted(count: int) -> ocp.RestoreArgs:
        if mesh is None:
            return ocp.RestoreArgs(restore_type=np.ndarray)
        return ocp.ArrayRestoreArgs(sharding=everywhere(mesh) if count % mesh.size else by_rows(mesh))

    with outermost():
        request = ocp.args.PyTreeRestore(restore_args=[wanted(count) for count in rows])
        return list(jax.tree.map(adopt, ocp.PyTreeCheckpointHandler().restore(path.absolute(), args=request)))
