"""`caffe2.python.layers`. Caffe2 has a module for each layer, such as `fc` for `FC`, and here a table makes those."""

import re
import sys
from types import ModuleType
from typing import Any

from c2jax.layers.base import LAYERS
from c2jax.layers.combining import get_concatenated_feature_to_index
from c2jax.layers.dense import SamplingTrainableMixin

_MEMBERS: list[Any] = [*LAYERS.values(), SamplingTrainableMixin, get_concatenated_feature_to_index]
_IRREGULAR = {"MapToRange": "build_index", "get_concatenated_feature_to_index": "concat"}
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")

for _member in _MEMBERS:
    if _member.__module__.startswith("c2jax.layers."):
        _name = _IRREGULAR.get(_member.__name__) or _WORD_START.sub("_", _member.__name__).lower()
        _module = globals().setdefault(_name, ModuleType(f"caffe2.python.layers.{_name}"))
        setattr(sys.modules.setdefault(_module.__name__, _module), _member.__name__, _member)
