"""`workspace.C`: the classes and facts that Caffe2 keeps in its compiled extension."""

from difflib import get_close_matches
from importlib import import_module
from typing import Any

from c2jax.build.core.operators import registered_operators
from c2jax.compat import current, devices
from c2jax.compat.blobs import Blob, TensorCPU
from c2jax.compat.nets import BackgroundPlan, Net, created_net
from c2jax.compat.op_schema import OpSchema
from c2jax.compat.predictor import Predictor
from c2jax.compat.store import Store
from c2jax.compat.workspaces import Workspace
from c2jax.errors import Error
from c2jax.io.databases.cursors import DB, Cursor, Mode, Transaction, create_db, registered_dbs

__all__ = [
    "DB",
    "BackgroundPlan",
    "Blob",
    "Cursor",
    "Mode",
    "Net",
    "OpSchema",
    "Predictor",
    "TensorCPU",
    "Transaction",
    "Workspace",
    "create_db",
    "registered_dbs",
    "registered_operators",
]

use_mkldnn = has_mkldnn = True  # IDEEP means XLA, with oneDNN where jaxlib has it
is_asan = use_trt = False
has_fbgemm = True  # scripts ask it to learn whether Save can write bfloat16

# How many values the cuDNN hints of a convolution may take. They are accepted and ignored.
cudnn_convolution_fwd_algo_count = 8
cudnn_convolution_bwd_data_algo_count = 6
cudnn_convolution_bwd_filter_algo_count = 7


_OF_WORKSPACE = frozenset(
    """benchmark_net benchmark_net_once blobs create_blob create_net current_workspace deserialize_blob feed_blob
    fetch_blob get_blob_size_bytes global_init has_blob reset_blob reset_workspace root_folder run_net run_net_once
    run_operator_multiple run_operator_once run_plan serialize_blob switch_workspace workspaces""".split()  # noqa: SIM905
)
"""Functions that `workspace` has under the same name in CamelCase. That module imports this one."""


def __getattr__(name: str) -> Any:
    if name in _OF_WORKSPACE:
        return getattr(import_module("c2jax.compat.python.workspace"), name.title().replace("_", ""))
    if name not in devices.FACTS:
        raise AttributeError(f"c2jax has no workspace.C.{name}. Most of C is there as functions of `workspace`.")
    return devices.FACTS[name]()


def nearby_opnames(op_type: str) -> list[str]:
    return get_close_matches(op_type, registered_operators())


def num_cuda_devices() -> int:
    return len(devices.gpus())


def nets() -> list[str]:
    return sorted(current.store().nets)


def delete_net(name: str) -> None:
    created_net(current.store(), name)
    del current.store().nets[name]


def local_blobs() -> list[str]:
    """The current workspace's blobs, without its parent's."""
    return current.store().local_names()


def create_child_workspace(parent_ws_name: str, child_ws_name: str) -> None:
    """Add a named workspace that shares the blobs of another."""
    if child_ws_name in current.stores:
        raise Error(f"There is already a workspace {child_ws_name!r}. Choose another name.")
    parent = current.named(parent_ws_name)
    current.stores[child_ws_name] = Store(parent.root_folder, parent)
