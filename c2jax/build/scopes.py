"""Name and device scopes. They are context variables, so each thread and task has its own."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from c2jax.build.errors import BuildError
from c2jax.proto import DeviceOption, caffe2_pb2

T = TypeVar("T")
SEPARATOR = "/"
GPU_TYPES = (caffe2_pb2.PROTO_CUDA, caffe2_pb2.PROTO_HIP)

_name: ContextVar[str] = ContextVar("name_scope", default="")
_device: ContextVar[DeviceOption | None] = ContextVar("device_scope", default=None)
net_prefix: ContextVar[str] = ContextVar("net_prefix", default="")
"""What the names of new nets start with. A `NetBuilder` sets it to its own name."""


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    """Gives a context variable a value for the length of a block."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def CurrentNameScope() -> str:
    return _name.get()


def CurrentDeviceScope() -> DeviceOption | None:
    return _device.get()


@contextmanager
def NameScope(prefix: str, reset: bool = False) -> Iterator[None]:
    """Blobs named by a string get `prefix/` in front, after the enclosing scopes unless `reset`."""
    if not isinstance(prefix, str):
        raise BuildError(f"A name scope is a string, not a {type(prefix).__name__}. Convert it with str().")
    with setting(_name, ("" if reset else _name.get()) + (prefix and prefix + SEPARATOR)):
        yield


@contextmanager
def DeviceScope(scope: Any, node_name: str | None = None) -> Iterator[None]:
    """New operators get this device option. The node name and `extra_info` of enclosing scopes carry over."""
    option, outer = DeviceOption(), _device.get()
    if isinstance(scope, DeviceOption):
        option.CopyFrom(scope)
    elif scope or not node_name:
        raise BuildError(f"A device scope needs a DeviceOption or a node name, not {scope!r}.")
    if node_name:
        option.node_name = node_name
    if outer is not None:
        if outer.HasField("node_name") and not option.HasField("node_name"):
            option.node_name = outer.node_name
        option.extra_info[:] = sorted([*option.extra_info, *outer.extra_info])
    with setting(_device, option):
        yield


def prefixed(prefix: str) -> AbstractContextManager[None]:
    """Like `NameScope`, but the prefix is taken as it is, without a separator."""
    return setting(_name, _name.get() + prefix)


def EmptyNameScope() -> AbstractContextManager[None]:
    return setting(_name, "")


def EmptyDeviceScope() -> AbstractContextManager[None]:
    return setting(_device, None)
