"""Building NetDefs with Caffe2's vocabulary. Nothing here knows of a current workspace.

- Nets: `net`, `blobs`, `operators`, `scopes`, `backward`, and `reruns` for notebook cells.
- Models: `model_helper`, `brew`, `rnn`, `optimizer`, `regularizers`, `parallel`, and the forms to ship one in,
  `predictors` and `mobile`.
- Data: `schema`, `dataio`, `dataset`.
- Plans and control flow: `plans`, `control`, `net_builder`, `task`.
"""

from c2jax.build import brew, optimizer, regularizers, schema
from c2jax.build.backward import GradientSlice
from c2jax.build.blobs import BlobReference
from c2jax.build.clipping import GradientClipping
from c2jax.build.errors import BuildError, UnknownArgumentWarning
from c2jax.build.extraction import ExtractPredictorNet
from c2jax.build.model_helper import ModelHelper
from c2jax.build.net import Net
from c2jax.build.operators import CreateOperator, DeviceOption
from c2jax.build.parameters import ParameterSharing
from c2jax.build.scopes import DeviceScope, NameScope

__all__ = [
    "BlobReference",
    "BuildError",
    "CreateOperator",
    "DeviceOption",
    "DeviceScope",
    "ExtractPredictorNet",
    "GradientClipping",
    "GradientSlice",
    "ModelHelper",
    "NameScope",
    "Net",
    "ParameterSharing",
    "UnknownArgumentWarning",
    "brew",
    "optimizer",
    "regularizers",
    "schema",
]
