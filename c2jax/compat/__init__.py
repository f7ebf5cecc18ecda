"""`caffe2.python` as scripts know it: a thin shell that holds the current workspace and passes it on."""

import sys

from c2jax.compat.finder import Finder, root_package
from c2jax.errors import Error

__all__ = ["install"]


def install() -> None:
    """Make `import caffe2` give c2jax, for the rest of this process. Calling it again does nothing."""
    if any(isinstance(finder, Finder) for finder in sys.meta_path):
        return
    if "caffe2" in sys.modules:
        raise Error("Another caffe2 package is already imported. Call c2jax.compat.install() before importing it.")
    sys.meta_path.insert(0, Finder())
    sys.modules["caffe2"] = root_package()
