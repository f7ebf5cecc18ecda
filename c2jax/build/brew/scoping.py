"""What makes a function a `brew` helper: it takes default arguments from its model and from `arg_scope`."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any

from c2jax.build.errors import ModelError
from c2jax.build.model_helper import ModelHelper
from c2jax.build.scopes import setting

Helper = Callable[..., Any]

_scope: ContextVar[Mapping[str, Mapping[str, Any]]] = ContextVar("arg_scope", default=MappingProxyType({}))


@contextmanager
def arg_scope(single_helper_or_list: Helper | Sequence[Helper], **kwargs: Any) -> Iterator[None]:
    """Gives these helpers default arguments inside the block."""
    helpers = [single_helper_or_list] if callable(single_helper_or_list) else single_helper_or_list
    if not all(map(callable, helpers)):
        raise ModelError(f"arg_scope takes helpers such as brew.conv, not {single_helper_or_list!r}")
    outer = _scope.get()
    with setting(_scope, {**outer, **{f.__name__: {**outer.get(f.__name__, {}), **kwargs} for f in helpers}}):
        yield


def get_current_scope() -> dict[str, dict[str, Any]]:
    """The default arguments that are in force, by the name of the helper."""
    return {name: dict(defaults) for name, defaults in _scope.get().items()}


def helper(function: Helper) -> Helper:
    """Decorates `function(model, ...)`. A call's arguments win over `arg_scope`'s, and those over the model's."""
    parameters = inspect.signature(function).parameters
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    positional = [name for name, p in parameters.items() if p.kind is p.POSITIONAL_OR_KEYWORD]

    @functools.wraps(function)
    def with_defaults(*args: Any, **kwargs: Any) -> Any:
        model = args[0] if args else kwargs.get("model")
        if not isinstance(model, ModelHelper):
            raise ModelError(f"brew.{function.__name__} takes a ModelHelper first, not a {type(model).__name__}")
        defaults = {name: value for name, value in model.arg_scope.items() if takes_any or name in parameters}
        defaults |= _scope.get().get(function.__name__, {})
        for name in positional[: len(args)]:
            defaults.pop(name, None)
        return function(*args, **defaults | kwargs)

    return with_defaults
