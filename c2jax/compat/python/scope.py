"""`caffe2.python.scope`."""

from c2jax.build.scopes import SEPARATOR as _NAMESCOPE_SEPARATOR  # noqa: F401
from c2jax.build.scopes import (
    CurrentDeviceScope,
    CurrentNameScope,
    DeviceScope,
    EmptyDeviceScope,
    EmptyNameScope,
    NameScope,
)

__all__ = ["CurrentDeviceScope", "CurrentNameScope", "DeviceScope", "EmptyDeviceScope", "EmptyNameScope", "NameScope"]
