"""`caffe2.python.device_checker`."""

from c2jax.testing.devices import DeviceChecker

__all__ = ["DeviceChecker"]
