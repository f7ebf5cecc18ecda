"""`caffe2.python` as scripts know it: a thin shell that holds the current workspace and passes it on.

`python` has a module for each of Caffe2's, and `finder` gives them Caffe2's names. `site` is a folder for `sys.path`.
The other modules here are the mutable workspace: `store` holds one, `current` names them, and `blobs` and `nets` feed,
fetch and run on them. Code that needs no such workspace belongs in a lower package.
"""

import sys

import jax
from jax._src.xla_bridge import backends_are_initialized

from c2jax.compat.current import commit, snapshot
from c2jax.compat.finder import SITE, Finder, root_package
from c2jax.errors import Error

__all__ = ["commit", "install", "snapshot"]


def install() -> None:
    """Make `import caffe2` give c2jax, in this process and in those that `multiprocessing` starts from it."""
    if any(isinstance(finder, Finder) for finder in sys.meta_path):
        return
    if "caffe2" in sys.modules:
        raise Error("Another caffe2 package is already imported. Call c2jax.compat.install() before importing it.")
    # Caffe2 runs a net on the calling thread. Waking one of XLA's takes longer than a small net's whole step.
    if not backends_are_initialized():
        jax.config.update("jax_cpu_enable_async_dispatch", False)
    if str(SITE) not in sys.path:
        sys.path.insert(1, str(SITE))  # after the script's own folder
    sys.meta_path.insert(0, Finder())
    sys.modules["caffe2"] = root_package()
