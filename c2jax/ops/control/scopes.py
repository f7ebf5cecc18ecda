"""Scopes, which hold the blobs that are local to a Do."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
from jax import Array

from c2jax.errors import OperatorError
from c2jax.ops.registry import operator
from c2jax.values import DeviceObject, Value, describe

__all__ = ["create_scope", "has_scope"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Scope(DeviceObject):
    """Stands in for Caffe2's stack of workspaces. Gradients repeat the forward work, so they need none of it."""

    used: Array
    blobs: dict[str, Value] = field(default_factory=dict)  # the latest Do's own, for `reuse_workspace`


@operator("CreateScope", differentiable=False)
def create_scope() -> Scope:
    """A place for the blobs that a Do keeps to itself."""
    return Scope(jnp.zeros(1, bool))


@operator("HasScope", differentiable=False)
def has_scope(scope: Scope) -> Array:
    """Whether a Do has run in this scope, as a bool[1]."""
    return as_scope(scope).used


def as_scope(value: Value) -> Scope:
    if not isinstance(value, Scope):
        raise OperatorError(f"its last input must come from CreateScope, not be {describe(value)}")
    return value
