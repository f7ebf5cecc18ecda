"""`caffe2.python.lazy_dyndep`: `dyndep`, whose errors may go to a handler."""

from collections.abc import Callable

from c2jax.compat.python import dyndep
from c2jax.compat.python.dyndep import GetImportedOpsLibraries

__all__ = ["GetImportedOpsLibraries", "RegisterOpsLibrary", "SetErrorHandler"]

_handler: Callable[[Exception], object] | None = None


def SetErrorHandler(handler: Callable[[Exception], object] | None) -> None:
    global _handler
    _handler = handler


def RegisterOpsLibrary(name: str) -> None:
    try:
        dyndep.InitOpsLibrary(name)
    except Exception as error:
        if _handler is None:
            raise
        _handler(error)
