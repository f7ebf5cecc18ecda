"""Every Caffe2 operator as a plain JAX function, one module for each family.

Tensors are positional, and arguments are keyword-only with Caffe2's names and defaults. An operator with
several outputs returns a tuple. `registry` holds the table of operators and the decorator that fills it.
"""

from c2jax.ops.activations import *
from c2jax.ops.arithmetic import *
from c2jax.ops.casts import *
from c2jax.ops.convolution import *
from c2jax.ops.counters import *
from c2jax.ops.distances import *
from c2jax.ops.fills import *
from c2jax.ops.identities import *
from c2jax.ops.images import *
from c2jax.ops.indexing import *
from c2jax.ops.int8 import *
from c2jax.ops.linear import *
from c2jax.ops.losses import *
from c2jax.ops.normalization import *
from c2jax.ops.optimizers import *
from c2jax.ops.pooling import *
from c2jax.ops.random_fills import *
from c2jax.ops.ranking import *
from c2jax.ops.reductions import *
from c2jax.ops.regularizers import *
from c2jax.ops.schedules import *
from c2jax.ops.segments import *
from c2jax.ops.shapes import *
from c2jax.ops.sparse_optimizers import *
from c2jax.ops.tuners import *
from c2jax.ops.unary import *
