"""Chooses optimizers, regularizers and normalizers for what is made inside a `with` block."""

from collections.abc import Mapping
from typing import Any, ClassVar

from c2jax.build.context import DefaultManaged
from c2jax.build.errors import ModelError
from c2jax.errors import listing

__all__ = [
    "DEFAULT_OPTIM",
    "NormalizerContext",
    "OptimizerContext",
    "RegularizerContext",
    "UseNormalizer",
    "UseOptimizer",
    "UseRegularizer",
]

DEFAULT_OPTIM = "DEFAULT"
"""The tag that stands for every parameter."""


class ModifierContext(DefaultManaged):
    """The modifiers of one kind that are in force, by parameter tag."""

    kind: ClassVar[str]
    _modifiers: Mapping[str, Any] = {}

    def _has(self, name: str) -> bool:
        return name in self._modifiers

    def _get(self, name: str) -> Any:
        if name not in self._modifiers:
            raise ModelError(f"no {self.kind} is in use for {name!r}; there are: {listing(self._modifiers)}")
        return self._modifiers[name]


class UseModifierBase(ModifierContext):
    """Puts one modifier in force for every tag, or a dictionary of them by tag. Blocks nest."""

    context: ClassVar[type[ModifierContext]]

    def __init__(self, modifier_or_dict: Any) -> None:
        self._own = modifier_or_dict if isinstance(modifier_or_dict, dict) else {DEFAULT_OPTIM: modifier_or_dict}

    def __enter__(self) -> Any:
        self._modifiers = {**self.context.current()._modifiers, **self._own}
        return super().__enter__()


class OptimizerContext(ModifierContext):
    kind = "optimizer"
    has_optimizer, get_optimizer = ModifierContext._has, ModifierContext._get


class RegularizerContext(ModifierContext):
    kind = "regularizer"
    has_regularizer, get_regularizer = ModifierContext._has, ModifierContext._get


class NormalizerContext(ModifierContext):
    kind = "normalizer"
    has_normalizer, get_normalizer = ModifierContext._has, ModifierContext._get


class UseOptimizer(UseModifierBase, OptimizerContext):
    """`with UseOptimizer(optimizer):` or, by tag, `with UseOptimizer({"WEIGHT": a, "BIAS": b}):`."""

    context = OptimizerContext


class UseRegularizer(UseModifierBase, RegularizerContext):
    context = RegularizerContext


class UseNormalizer(UseModifierBase, NormalizerContext):
    context = NormalizerContext
