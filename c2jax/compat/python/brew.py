"""`caffe2.python.brew`: the built-in helpers, and those that a script registers."""

from c2jax.build import brew, reruns
from c2jax.build.brew.scoping import Helper
from c2jax.errors import near

_helpers: dict[str, Helper] = {name: getattr(brew, name) for name in brew.__all__ if name != "helper"}


def Register(helper: Helper) -> None:
    """Makes `helper(model, ...)` available as `brew.<its name>`, with `arg_scope`."""
    if has_helper(helper) and (helper.__name__ in brew.__all__ or not reruns.interactive()):
        raise AttributeError(f"brew already has a helper called {helper.__name__!r}; rename yours")
    _helpers[helper.__name__] = brew.helper(helper)


def has_helper(helper_or_helper_name: Helper | str) -> bool:
    return getattr(helper_or_helper_name, "__name__", helper_or_helper_name) in _helpers


def __getattr__(name: str) -> Helper:
    if name not in _helpers:
        raise AttributeError(f"brew has no helper {name!r}{near(name, _helpers)}; add your own with brew.Register")
    return _helpers[name]


def __dir__() -> list[str]:
    return ["Register", "has_helper", *_helpers]
