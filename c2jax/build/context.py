"""Objects that are current for the length of a `with` block, in this thread only."""

from contextlib import ContextDecorator
from contextvars import ContextVar
from typing import Any, Self

from c2jax.build.errors import ModelError

__all__ = ["DefaultManaged", "Managed"]

_entered: ContextVar[tuple["Managed", ...]] = ContextVar("entered", default=())
_defaults: ContextVar[tuple["Managed", ...]] = ContextVar("defaults", default=())


class Managed(ContextDecorator):
    """A base class: inside `with instance:`, `current()` on its class or on any base returns the instance."""

    @classmethod
    def current(cls, value: Any = None, required: bool = True) -> Any:
        """`value` if given, else the innermost entered instance. With `required=False`, None stands for none."""
        if value is not None:
            if not isinstance(value, cls):
                raise ModelError(f"expected a {cls.__name__}, got a {type(value).__name__}")
            return value
        for entered in reversed(_entered.get()):
            if isinstance(entered, cls):
                return entered
        made = next((default for default in _defaults.get() if type(default) is cls), None)
        return cls._fallback() if made is None and required else made

    @classmethod
    def _fallback(cls) -> Self:
        raise ModelError(f"no {cls.__name__} is active: call this inside `with {cls.__name__}(...):`")

    def __enter__(self) -> Self:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *exception: Any) -> None:
        entered = _entered.get()
        last = max(i for i, other in enumerate(entered) if other is self)
        _entered.set(entered[:last] + entered[last + 1 :])


class DefaultManaged(Managed):
    """A `Managed` whose `current()`, outside any block, is one instance made without arguments."""

    @classmethod
    def _fallback(cls) -> Self:
        default = cls()
        _defaults.set((*_defaults.get(), default))
        return default
