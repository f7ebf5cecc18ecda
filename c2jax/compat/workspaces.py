"""`workspace.C.Workspace`: a workspace as an object, apart from the named ones."""

from typing import Any

from c2jax.compat import blobs, current, nets
from c2jax.compat.blobs import Blob
from c2jax.compat.nets import Net
from c2jax.compat.protos import blob_name, proto_of
from c2jax.compat.store import Store
from c2jax.errors import brief
from c2jax.proto import NetDef, OperatorDef
from c2jax.proto.caffe2_pb2 import ExecutionStep, PlanDef
from c2jax.values import Int8Tensor


class _Current:
    def __get__(self, instance: object, owner: type["Workspace"]) -> "Workspace":
        workspace = object.__new__(owner)
        workspace._store = current.store()
        return workspace


class Workspace:
    """A mutable workspace. With a `parent` it shares that one's blobs, and keeps new ones to itself."""

    current = _Current()

    def __init__(self, parent: "Workspace | None" = None) -> None:
        self._store: Store = Store(parent=parent._store if parent else None)

    @property
    def blobs(self) -> dict[str, Blob]:
        return {name: Blob(self._store, name) for name in self._store.names()}

    @property
    def nets(self) -> dict[str, Net]:
        return dict(self._store.nets)

    def create_blob(self, name: Any) -> Blob:
        self._store.create(blob_name(name))
        return Blob(self._store, blob_name(name))

    def has_blob(self, name: Any) -> bool:
        return blob_name(name) in self._store

    def feed_blob(self, name: Any, arr: Any, device_option: Any = None) -> bool:
        return Blob(self._store, blob_name(name)).feed(arr, device_option)

    def fetch_blob(self, name: Any) -> Any:
        return blobs.fetch(self._store, blob_name(name))

    def fetch_int8_blob(self, name: Any) -> Int8Tensor:
        return blobs.fetch_int8(self._store, blob_name(name))

    def remove_blob(self, blob: Any) -> None:
        self._store.remove(blob_name(blob))

    @brief
    def create_net(self, net: Any, overwrite: bool = False) -> Net:
        return nets.create_net(self._store, net, overwrite)

    @brief
    def run(self, obj: Any) -> None:
        """Run an operator, a net, an execution step or a plan."""
        proto = proto_of(obj)
        if isinstance(proto, OperatorDef):
            nets.operator_net(self._store, proto).run()
        elif isinstance(proto, NetDef):
            nets.run_net_once(self._store, proto)
        elif isinstance(proto, PlanDef | ExecutionStep):
            nets.run_plan(self._store, obj)
        else:
            raise ValueError(f"Workspace.run takes an operator, a net or a plan, not a {type(obj).__name__}.")
