"""`caffe2.python.memonger`."""

from typing import Any

from c2jax.build.deploy.memory import *  # noqa: F403
from c2jax.build.deploy.memory import Assignments, Statistics, compute_ranges
from c2jax.compat.python import workspace
from c2jax.proto import NetDef


def blob_nbytes(blob: Any) -> int:
    return workspace.GetBlobSizeBytes(blob) if workspace.HasBlob(blob) else 0


def collect_blob_sizes(net: NetDef) -> dict[str, int]:
    return {name: blob_nbytes(name) for name in compute_ranges(net.op)}


def compute_statistics(assignments: Assignments) -> Statistics:
    """The bytes of the workspace's blobs, apart and with each group in one buffer."""
    sizes = [[blob_nbytes(name) for name, _ in group] for group in assignments]
    return Statistics(sum(map(sum, sizes)), sum(map(max, sizes)))
