"""`caffe2.python.modifier_context`."""

from c2jax.build.modifiers import DEFAULT_OPTIM as DEFAULT_MODIFIER
from c2jax.build.modifiers import ModifierContext, UseModifierBase

__all__ = ["DEFAULT_MODIFIER", "ModifierContext", "UseModifierBase"]
