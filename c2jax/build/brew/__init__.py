"""Layers for a `ModelHelper`: `brew.fc(model, "x", "y", 784, 10)` adds the operator, its parameters and their fills.

`layers` has the helpers that make parameters, `plain` the others, and `scoping` gives all their default arguments.
"""

from c2jax.build.brew import layers, plain
from c2jax.build.brew.layers import *  # noqa: F403
from c2jax.build.brew.plain import *  # noqa: F403
from c2jax.build.brew.scoping import arg_scope, helper

__all__ = ["arg_scope", "helper"]
__all__ += layers.__all__
__all__ += plain.__all__
