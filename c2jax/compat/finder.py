"""The import hook that gives c2jax's modules their Caffe2 names."""

import pkgutil
from collections.abc import Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType

from c2jax.errors import near
from c2jax.io.migration import Alias

SITE = Path(__file__).with_name("site")
"""On `sys.path`, this folder gives a new process its `caffe2`, and Detectron the library that it looks for."""

_PACKAGES = {"caffe2.python": "c2jax.compat.python", "caffe2.proto": "c2jax.proto"}

_INSTEAD = {
    "Shard the batch with jax.sharding, over a function from c2jax.as_function.": "distributed",
    "c2jax.export_onnx writes ONNX files, which vendors' runtimes read.": "onnxifi trt",
    "Use matplotlib on fetched blobs, and caffe2.python.net_drawer for nets.": "mint",
    "It is an example program. Copy it from Caffe2, and run it with `c2jax exec`.": "examples seq2seq",
}


class Finder(MetaPathFinder):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        ours = _renamed(name, _PACKAGES)
        if ours in _PACKAGES.values() or (ours and PathFinder.find_spec(ours, path)):
            return ModuleSpec(name, Alias(ours))
        if name.startswith("caffe2."):
            raise _lacking(name, path)
        # `from caffe2.python import x` looks for x under the package's real name.
        theirs = _renamed(name, {real: alias for alias, real in _PACKAGES.items()})
        if theirs and theirs not in _PACKAGES and not PathFinder.find_spec(name, path):
            raise _lacking(theirs, path)
        return None


def root_package() -> ModuleType:
    package = module_from_spec(ModuleSpec("caffe2", None, is_package=True))
    package.__file__ = str(SITE / "caffe2" / "__init__.py")  # scripts log it
    return package


def _renamed(name: str, packages: dict[str, str]) -> str:
    """The module's name under the other of the paired packages, or nothing if it is in none."""
    return next((new + name.removeprefix(old) for old, new in packages.items() if f"{name}.".startswith(f"{old}.")), "")


def _lacking(name: str, path: Sequence[str] | None) -> ModuleNotFoundError:
    """The error has no `name`, or else `from package import module` would swap it for a vaguer one."""
    package, _, last = name.rpartition(".")
    siblings = [module.name for module in pkgutil.iter_modules(path or []) if not module.name.startswith("_")]
    offer = f"{package} has: {', '.join(siblings)}." if siblings else f"Use {' or '.join(_PACKAGES)}."
    cure = next((cure for cure, modules in _INSTEAD.items() if last in modules.split()), None)
    if package == "caffe2.python.models":
        offer = "Pass a model's folder to c2jax.load_model, or the bytes of its two nets to workspace.Predictor."
    return ModuleNotFoundError(f"c2jax has no {name}{'' if cure else near(last, siblings)}. {cure or offer}")
