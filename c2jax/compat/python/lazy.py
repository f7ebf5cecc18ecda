"""`caffe2.python.lazy`. Caffe2 puts off loading its libraries of operators. Here nothing is slow to load."""

from collections.abc import Callable

_registered: list[Callable[[], object]] = []


def RegisterLazyImport(lazy: Callable[[], object]) -> None:
    """Call `lazy` now, so that it has run before any net needs it, and again on each `TriggerLazyImport`."""
    _registered.append(lazy)
    lazy()


def TriggerLazyImport() -> None:
    for lazy in _registered:
        lazy()
