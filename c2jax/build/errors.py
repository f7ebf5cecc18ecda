"""Mistakes in building a net. Each also has the type that Caffe2 raises for it, which scripts catch."""

from c2jax.errors import Error, UnknownOperatorError


class BuildError(Error, AssertionError):
    """A net cannot be built as asked."""


class NoSuchOperatorError(UnknownOperatorError, AttributeError):
    """`net.Name` names no operator."""


class ArgumentError(Error, ValueError):
    """An argument is mistyped, or its value has no form as an operator's argument."""


class UnknownArgumentWarning(UserWarning):
    """A Caffe2 script gives an operator, an optimizer or a layer a keyword that it ignores."""


class ModelError(BuildError, ValueError):
    """A model is put together wrongly. Caffe2 raises a `ValueError` for some such mistakes."""
