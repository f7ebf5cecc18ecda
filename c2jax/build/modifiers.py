"""Chooses optimizers, regularizers and normalizers for what is made inside a `with` block."""

from collections.abc import Mapping
from contextlib import ContextDecorator
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any, ClassVar, Self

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


_in_force: ContextVar[Mapping[type, tuple[Mapping[str, Any], ...]]] = ContextVar(
    "modifiers", default=MappingProxyType({})
)
"""For each class of context, its modifiers inside each of the enclosing blocks."""


class ModifierContext(DefaultManaged):
    """The modifiers of one kind that are in force, by parameter tag."""

    kind: ClassVar[str] = "modifier"

    @property
    def _levels(self) -> tuple[Mapping[str, Any], ...]:
        return _in_force.get().get(type(self), ({},))

    def push_modifiers(self, modifiers: Mapping[str, Any]) -> None:
        _in_force.set({**_in_force.get(), type(self): (*self._levels, {**self._levels[-1], **modifiers})})

    def pop_modifiers(self) -> None:
        _in_force.set({**_in_force.get(), type(self): self._levels[:-1]})

    def _has_modifier(self, name: str) -> bool:
        return name in self._levels[-1]

    def _get_modifier(self, name: str) -> Any:
        if not self._has_modifier(name):
            raise ModelError(f"no {self.kind} is in use for {name!r}; there are: {listing(self._levels[-1])}")
        return self._levels[-1][name]


class UseModifierBase(ContextDecorator):
    """Puts one modifier in force for every tag, or a dictionary of them by tag. Blocks nest."""

    context: ClassVar[type[ModifierContext]]

    def __init__(self, modifier_or_dict: Any) -> None:
        self._own = modifier_or_dict if isinstance(modifier_or_dict, dict) else {DEFAULT_OPTIM: modifier_or_dict}

    def _context_class(self) -> type[ModifierContext]:
        return self.context

    def __enter__(self) -> Self:
        self._context_class().current().push_modifiers(self._own)
        return self

    def __exit__(self, *exception: Any) -> None:
        self._context_class().current().pop_modifiers()


class OptimizerContext(ModifierContext):
    kind = "optimizer"
    has_optimizer, get_optimizer = ModifierContext._has_modifier, ModifierContext._get_modifier


class RegularizerContext(ModifierContext):
    kind = "regularizer"
    has_regularizer, get_regularizer = ModifierContext._has_modifier, ModifierContext._get_modifier


class NormalizerContext(ModifierContext):
    kind = "normalizer"
    has_normalizer, get_normalizer = ModifierContext._has_modifier, ModifierContext._get_modifier


class UseOptimizer(UseModifierBase):
    """`with UseOptimizer(optimizer):` or, by tag, `with UseOptimizer({"WEIGHT": a, "BIAS": b}):`."""

    context = OptimizerContext


class UseRegularizer(UseModifierBase):
    context = RegularizerContext


class UseNormalizer(UseModifierBase):
    context = NormalizerContext
