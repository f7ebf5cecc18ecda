"""Images that a script's net leaves behind channels-last.

A net leaves every activation and gradient in the workspace, and a script reads few of them, if any. So each is
transposed back only when it is read. Only a store and its tapes hold such blobs, and never a `Workspace`.
"""

from collections.abc import Mapping

import jax
import jax.numpy as jnp

from c2jax.ir.graph import Var
from c2jax.passes.layout import NHWC
from c2jax.values import Value, outermost


class Deferred:
    """An NCHW image that is held as NHWC until it is first read."""

    def __init__(self, image: jax.Array) -> None:
        self.size, self.dtype = image.size, image.dtype
        self._held = image, False

    def settle(self) -> jax.Array:
        image, is_nchw = self._held
        if not is_nchw:
            with outermost():
                self._held = (image := jnp.moveaxis(image, -1, 1)), True
        return image


def deferring(results: Mapping[Var, Value]) -> dict[Var, Value]:
    """A program's results, under the variables that the net has for them."""
    return {var._replace(role=""): Deferred(x) if var.role == NHWC else x for var, x in results.items()}


def settle(value: Value) -> Value:
    return value.settle() if isinstance(value, Deferred) else value


def settled(blobs: Mapping[str, Value]) -> dict[str, Value]:
    return {name: settle(value) for name, value in blobs.items()}
