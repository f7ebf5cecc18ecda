"""`caffe2.python.dataset`."""

from typing import Any

import numpy as np

from c2jax.build.blobs import BlobReference
from c2jax.build.data.dataset import Dataset, execution_step_with_progress
from c2jax.build.net import Net
from c2jax.compat.python import workspace

__all__ = ["Const", "Dataset", "execution_step_with_progress"]


def Const(net: Net, value: Any, dtype: Any = None, name: str | None = None) -> BlobReference:
    """Feed `value` to the current workspace, under a new name of `net`."""
    blob = BlobReference(net.NextName(name), net)
    workspace.FeedBlob(blob, np.array(value, dtype))
    return blob
