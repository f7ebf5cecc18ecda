"""Building NetDefs with Caffe2's vocabulary. Nothing here knows of a current workspace."""

from c2jax.build.backward import GradientSlice
from c2jax.build.blobs import BlobReference
from c2jax.build.net import Net
from c2jax.build.operators import CreateOperator, DeviceOption
from c2jax.build.scopes import DeviceScope, NameScope

__all__ = ["BlobReference", "CreateOperator", "DeviceOption", "DeviceScope", "GradientSlice", "NameScope", "Net"]
