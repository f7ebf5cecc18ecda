"""The import hook that gives c2jax's modules their Caffe2 names."""

import pkgutil
from collections.abc import Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from types import ModuleType

from c2jax.errors import near
from c2jax.io.migration import Alias

_PACKAGES = {"caffe2.python": "c2jax.compat.python", "caffe2.proto": "c2jax.proto"}

_INSTEAD = {
    "Shard the batch with jax.sharding, over a function from c2jax.as_function.": (
        "distributed muji parallelize_bmuf_distributed_test"
    ),
    "Load batches with any Python data loader, and pass them to workspace.FeedBlob.": (
        "cached_reader data_workers db_file_reader parallel_workers pipeline queue_util record_queue"
    ),
    "Leave it out: XLA plans memory when it compiles a net.": "memonger",
    "Write the loss as a JAX function, and decode with the ViterbiPath operator.": "crf crf_predict",
    "Use the Save, Load and Checkpoint operators, or c2jax.save_blobs and c2jax.load_blobs.": "checkpoint",
    "c2jax.export_onnx writes ONNX files, and the onnxruntime package runs them.": "onnx trt",
    "Use matplotlib on fetched blobs, and caffe2.python.net_drawer for nets.": "mint",
    "Use caffe2.python.model_helper with brew.": ("helpers seq2seq shufflenet"),
    "Use Python's logging module.": "experiment_util",
    "Use Python's faulthandler.dump_traceback_later.": "timeout_guard",
    "Convert the model once with Caffe2, and pass the nets to c2jax.load_model.": "caffe_translator",
    "Use c2jax.load_net to read a net, and `c2jax inspect` to list its operators.": "net_printer",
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
    return module_from_spec(ModuleSpec("caffe2", None, is_package=True))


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
