"""Building NetDefs with Caffe2's vocabulary. Nothing here knows of a current workspace.

- Nets: `net`, `blobs`, `scopes`, `backward`, and `reruns` for notebook cells. `core` has the parts of a `Net`.
- Models: `model_helper`, `brew`, `cnn`, `rnn`, `parameters`, `initializers`, and `models` for particular ones.
- Training: `optimizer`, `regularizers`, `clipping`, and `modifiers`, which applies them within a `context`.
- Data: `schema` for records, and `data` for their readers, writers and datasets.
- Control flow: `control`, `net_builder` and `task`, over the plans and subnets in `execution`.
- Shipping a model: `deploy`.
"""

from c2jax.build import brew, optimizer, regularizers, schema
from c2jax.build.backward import GradientSlice
from c2jax.build.blobs import BlobReference
from c2jax.build.clipping import GradientClipping
from c2jax.build.core.operators import CreateOperator, DeviceOption
from c2jax.build.deploy.extraction import ExtractPredictorNet
from c2jax.build.errors import BuildError, UnknownArgumentWarning
from c2jax.build.model_helper import ModelHelper
from c2jax.build.net import Net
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
