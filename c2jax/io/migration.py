"""Opens pickles that name modules which have since moved.

A pickle names each class and function by its module, and `pickle.load` imports that. The import brings in `c2jax`
first, which installs the finder below. It comes last on `sys.meta_path`, so it is asked only for what does not exist.
"""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import CodeType, ModuleType
from typing import Any, cast

# A layer may keep an operator's function. Those are all public, wherever they are defined.
_ONLY_FUNCTIONS = """
    activations arithmetic calibration casts codebooks collectives convolution decoders dense_features detection
    detectron distances feature_maps fills hierarchies id_lists identities images indexing int8 int8_layers int8_shapes
    lengths linear losses matching metrics normalization optimizers packing patches pooling preprocessing random_fills
    ranges ranking ranking_losses recurrent reductions regions regularizers resizing rowwise rowwise_bags sampling
    schedules segments shapes shards sparse_optimizers strings summaries tensor_trains time_major tuners unary
"""

MOVED = {
    # The state objects in a workspace
    "c2jax.io.operators.housekeeping": "c2jax.io.operators.utilities",
    "c2jax.ops.collectors": "c2jax.ops.data.collectors",
    "c2jax.ops.counters": "c2jax.ops.control.counters",
    "c2jax.ops.datasets": "c2jax.ops.data.datasets",
    "c2jax.ops.dictionaries": "c2jax.ops.data.dictionaries",
    "c2jax.runtime.nested.control": "c2jax.ops.control.scopes",
    # A database's mode
    "c2jax.io.cursors": "c2jax.io.databases.cursors",
    # What a layer model's nets may have as attributes: readers, datasets and setup steps
    "c2jax.build.builders": "c2jax.build.execution.builders",
    "c2jax.build.dataio": "c2jax.build.data.dataio",
    "c2jax.build.dataset": "c2jax.build.data.dataset",
    "c2jax.build.plans": "c2jax.build.execution.plans",
} | {f"c2jax.ops.{name}": "c2jax.ops" for name in _ONLY_FUNCTIONS.split()}


class Alias(Loader):
    """Puts the real module in place of the new one, so that both names share one module and its state."""

    def __init__(self, real: str) -> None:
        self.real = real

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(self.real)

    def get_code(self, name: str) -> CodeType | None:
        """For `python -m`."""
        return cast(Any, find_spec(self.real)).loader.get_code(self.real)


class Finder(MetaPathFinder):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name in MOVED:
            return ModuleSpec(name, Alias(MOVED[name]))
        if any(old.startswith(f"{name}.") for old in MOVED):  # a package that is gone
            return ModuleSpec(name, None, is_package=True)
        return None


sys.meta_path.append(Finder())
