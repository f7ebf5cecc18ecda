"""`caffe2.python.onnx.workspace`."""

import weakref
from collections.abc import Callable
from typing import Any
from uuid import uuid4

from c2jax.compat import current
from c2jax.compat.python import workspace as _module


class Workspace:
    """A workspace of its own, which has the functions of `caffe2.python.workspace` as methods and ends with it."""

    def __init__(self) -> None:
        self._name = f"onnx-{uuid4()}"
        weakref.finalize(self, current.stores.pop, self._name, None)

    def __getattr__(self, attr: str) -> Callable[..., Any]:
        if attr.startswith("_"):
            raise AttributeError(attr)
        function = getattr(_module, attr)

        def call(*args: Any, **kwargs: Any) -> Any:
            with _module.WorkspaceGuard(self._name):
                return function(*args, **kwargs)

        return call
