"""Where the compiled kernels are, or why there are none to use.

They lie in a top-level folder, outside the package, so that they are also found when c2jax is imported from a checkout.
"""

import ctypes
import hashlib
import os
import sys
import warnings
from collections.abc import Mapping
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

_FOLDER = "_c2jax_native"
_ROOT = Path(__file__).parents[3]  # a checkout, or site-packages


class Builds(NamedTuple):
    paths: Mapping[str, Path]  # by instruction set
    why_none: str = ""


@cache
def find_builds() -> Builds:
    """There is a warning if they are installed but unusable."""
    if not (folder := _folder()):
        cure = "Install GCC 12, Clang 14 or later, and then c2jax again; pip install -v shows the compiler's errors"
        return Builds({}, "they do not run on Windows" if sys.platform == "win32" else f"they were not built. {cure}")
    if fault := _fault(folder):
        warnings.warn(f"c2jax runs more slowly, without the native kernels in {folder}: {fault}.", stacklevel=1)
        return Builds({}, fault)
    return Builds({path.stem.removeprefix("lib"): path for path in folder.glob("lib*.so")})


def _folder() -> Path | None:
    """The one that `C2JAX_KERNEL_FOLDER` names, or else the one beside the package, or else one on Python's path."""
    if named := os.environ.get("C2JAX_KERNEL_FOLDER"):
        return Path(named).absolute()
    spec = find_spec(_FOLDER)
    folders = [_ROOT / _FOLDER, *map(Path, (spec and spec.submodule_search_locations) or ())]
    return next((each for each in folders if (each / "libbaseline.so").exists()), None)


def _fault(folder: Path) -> str:
    if _is_stale(folder / "sources.sha256", _ROOT / "native"):
        return "their sources have changed since they were built. Run pip install -e . again"
    try:
        ctypes.CDLL(str(folder / "libbaseline.so"))
    except OSError as error:  # such as a C++ runtime that is older than the compiler's
        return f"they do not load ({error})"
    return ""


def _is_stale(digests: Path, sources: Path) -> bool:
    """A kernel trusts what its binding passes, so the two must be of the same version. Only a checkout's can differ."""
    if not (digests.exists() and (sources / "call.h").exists()):
        return False
    files = [*sources.rglob("*.cc"), *sources.rglob("*.h")]
    built = {line.split()[0] for line in digests.read_text().splitlines()}
    return built != {hashlib.sha256(path.read_bytes()).hexdigest() for path in files}
