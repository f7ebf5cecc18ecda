"""Every Caffe2 operator as a plain JAX function. Those functions are public; the modules that hold them are not.

Tensors are positional, and arguments are keyword-only with Caffe2's names and defaults. An operator with
several outputs returns a tuple. Nothing here runs a net or opens a file: see `c2jax.control` and `c2jax.io`.

The operators are in `math`, `nn`, `tensor`, `sparse`, `vision`, `quantized`, `optim`, `data` and `control`. `aten` has
PyTorch's, which nets reach through `ATen`. The modules beside those folders serve them all:

- `registry` and `families` make an operator of a function, and `pullback` makes its gradient.
- `tensors` has the annotations of inputs; `checks`, `assertions` and `sizes` refuse bad ones.
- `broadcasting`, `elementwise`, `ragged` and `opaque` have what several families share.
"""

from inspect import isfunction as _isfunction

from c2jax.ops import aten as _aten  # noqa: F401  (it fills the table of operators)
from c2jax.ops.control.collectives import *
from c2jax.ops.control.counters import *
from c2jax.ops.control.scopes import *
from c2jax.ops.data.collectors import *
from c2jax.ops.data.datasets import *
from c2jax.ops.data.dictionaries import *
from c2jax.ops.math.arithmetic import *
from c2jax.ops.math.distances import *
from c2jax.ops.math.linear import *
from c2jax.ops.math.ranking import *
from c2jax.ops.math.reductions import *
from c2jax.ops.math.statistics import *
from c2jax.ops.math.tensor_trains import *
from c2jax.ops.math.unary import *
from c2jax.ops.nn.activations import *
from c2jax.ops.nn.convolution import *
from c2jax.ops.nn.decoders import *
from c2jax.ops.nn.hierarchical_softmax import *
from c2jax.ops.nn.losses import *
from c2jax.ops.nn.metrics import *
from c2jax.ops.nn.normalization import *
from c2jax.ops.nn.patches import *
from c2jax.ops.nn.pooling import *
from c2jax.ops.nn.ranking_losses import *
from c2jax.ops.nn.recurrent import *
from c2jax.ops.nn.time_major import *
from c2jax.ops.optim.adaptive_rates import *
from c2jax.ops.optim.optimizers import *
from c2jax.ops.optim.regularizers import *
from c2jax.ops.optim.schedules import *
from c2jax.ops.optim.sparse_optimizers import *
from c2jax.ops.quantized.codebooks import *
from c2jax.ops.quantized.int8 import *
from c2jax.ops.quantized.int8_layers import *
from c2jax.ops.quantized.int8_shapes import *
from c2jax.ops.quantized.rowwise import *
from c2jax.ops.quantized.rowwise_bags import *
from c2jax.ops.sparse.calibration import *
from c2jax.ops.sparse.dense_features import *
from c2jax.ops.sparse.feature_maps import *
from c2jax.ops.sparse.id_lists import *
from c2jax.ops.sparse.lengths import *
from c2jax.ops.sparse.packing import *
from c2jax.ops.sparse.ranges import *
from c2jax.ops.sparse.segments import *
from c2jax.ops.tensor.casts import *
from c2jax.ops.tensor.fills import *
from c2jax.ops.tensor.identities import *
from c2jax.ops.tensor.indexing import *
from c2jax.ops.tensor.matching import *
from c2jax.ops.tensor.partitions import *
from c2jax.ops.tensor.random_fills import *
from c2jax.ops.tensor.sampling import *
from c2jax.ops.tensor.shapes import *
from c2jax.ops.tensor.strings import *
from c2jax.ops.vision.detection import *
from c2jax.ops.vision.detectron import *
from c2jax.ops.vision.images import *
from c2jax.ops.vision.preprocessing import *
from c2jax.ops.vision.regions import *
from c2jax.ops.vision.resizing import *

__all__ = sorted(name for name, value in globals().items() if _isfunction(value) and not name.startswith("_"))


def __dir__() -> list[str]:
    return __all__
