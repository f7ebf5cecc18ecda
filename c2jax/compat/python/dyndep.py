"""`caffe2.python.dyndep`: libraries of compiled operators, which c2jax cannot load."""

import os
import warnings

from c2jax.compat.finder import SITE

_libraries: set[str] = set()


def InitOpsLibrary(name: str, trigger_lazy: bool = True) -> None:
    """Load nothing, since c2jax may have the operators anyway. A net that uses one that it lacks says so."""
    if not os.path.exists(name):
        return
    _libraries.add(name)
    if not (SITE / "lib" / os.path.basename(name)).exists():
        warnings.warn(
            f"c2jax does not load {name}. Write any operator that it lacks as a JAX function, and register that.",
            stacklevel=2,
        )


def GetImportedOpsLibraries() -> set[str]:
    return _libraries
