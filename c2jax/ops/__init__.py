"""Every Caffe2 operator as a plain JAX function. Those functions are public; the modules that hold them are not.

Tensors are positional, and arguments are keyword-only with Caffe2's names and defaults. An operator with
several outputs returns a tuple. Nothing here runs a net or opens a file: operators that do are in `runtime` and `io`.

Each module imported below is one family of operators. The others serve them:

- `registry`, `signature` and `families` register a function and read its schema; `absent` lists what is left out.
- `tensors` and `checks` have the annotations of inputs and the checks on them.
- `broadcasting`, `elementwise`, `quantized`, `ragged`, `runs` and `windows` have what several families share.
- `aten` has PyTorch's operators, which nets reach through `ATen`.
"""

from inspect import isfunction as _isfunction

from c2jax.ops.activations import *
from c2jax.ops.arithmetic import *
from c2jax.ops.calibration import *
from c2jax.ops.casts import *
from c2jax.ops.codebooks import *
from c2jax.ops.collectives import *
from c2jax.ops.collectors import *
from c2jax.ops.convolution import *
from c2jax.ops.counters import *
from c2jax.ops.datasets import *
from c2jax.ops.decoders import *
from c2jax.ops.dense_features import *
from c2jax.ops.detection import *
from c2jax.ops.detectron import *
from c2jax.ops.dictionaries import *
from c2jax.ops.distances import *
from c2jax.ops.feature_maps import *
from c2jax.ops.fills import *
from c2jax.ops.hierarchies import *
from c2jax.ops.id_lists import *
from c2jax.ops.identities import *
from c2jax.ops.images import *
from c2jax.ops.indexing import *
from c2jax.ops.int8 import *
from c2jax.ops.int8_layers import *
from c2jax.ops.int8_shapes import *
from c2jax.ops.lengths import *
from c2jax.ops.linear import *
from c2jax.ops.losses import *
from c2jax.ops.matching import *
from c2jax.ops.metrics import *
from c2jax.ops.normalization import *
from c2jax.ops.optimizers import *
from c2jax.ops.packing import *
from c2jax.ops.patches import *
from c2jax.ops.pooling import *
from c2jax.ops.preprocessing import *
from c2jax.ops.random_fills import *
from c2jax.ops.ranges import *
from c2jax.ops.ranking import *
from c2jax.ops.ranking_losses import *
from c2jax.ops.recurrent import *
from c2jax.ops.reductions import *
from c2jax.ops.regions import *
from c2jax.ops.regularizers import *
from c2jax.ops.resizing import *
from c2jax.ops.rowwise import *
from c2jax.ops.rowwise_bags import *
from c2jax.ops.sampling import *
from c2jax.ops.schedules import *
from c2jax.ops.segments import *
from c2jax.ops.shapes import *
from c2jax.ops.shards import *
from c2jax.ops.sparse_optimizers import *
from c2jax.ops.strings import *
from c2jax.ops.summaries import *
from c2jax.ops.tensor_trains import *
from c2jax.ops.time_major import *
from c2jax.ops.tuners import *
from c2jax.ops.unary import *

__all__ = sorted(name for name, value in globals().items() if _isfunction(value) and not name.startswith("_"))


def __dir__() -> list[str]:
    return __all__
