"""Chooses optimizers for the parameters that are made inside a `with` block."""

from collections.abc import Mapping
from typing import Any

from c2jax.build.context import DefaultManaged
from c2jax.build.errors import ModelError
from c2jax.errors import listing

__all__ = ["DEFAULT_OPTIM", "OptimizerContext", "UseOptimizer"]

DEFAULT_OPTIM = "DEFAULT"
"""The tag that stands for every parameter."""


class OptimizerContext(DefaultManaged):
    """The optimizers in force, by parameter tag."""

    def __init__(self) -> None:
        self._optimizers: Mapping[str, Any] = {}

    def has_optimizer(self, name: str) -> bool:
        return name in self._optimizers

    def get_optimizer(self, name: str) -> Any:
        if name not in self._optimizers:
            raise ModelError(f"no optimizer is in use for {name!r}; there are: {listing(self._optimizers)}")
        return self._optimizers[name]


class UseOptimizer(OptimizerContext):
    """`with UseOptimizer(optimizer):` or, by tag, `with UseOptimizer({"WEIGHT": a, "BIAS": b}):`. Blocks nest."""

    def __init__(self, modifier_or_dict: Any) -> None:
        self._own = modifier_or_dict if isinstance(modifier_or_dict, dict) else {DEFAULT_OPTIM: modifier_or_dict}

    def __enter__(self) -> Any:
        self._optimizers = {**OptimizerContext.current()._optimizers, **self._own}
        return super().__enter__()
