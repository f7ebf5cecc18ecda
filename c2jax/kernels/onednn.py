"""Guards against wrong fusions, which XLA makes on a CPU after it has handed a product to oneDNN.

1. It fuses `y * sigmoid(y)`, ELU and GELU into the product `y`, even if `y` has other readers. A net may spell
   them out, so a guard stands before each `exp`, `expm1`, `tanh` and `erf` that it can name.
2. It takes a vector of the right length that is added to a product for its bias, whichever axis the vector lies
   along. A product that has its bias already is safe, unless XLA can see that the bias is zero.
3. It folds both a sum and a transpose into a batch of matrix products, and then reads outside the addend.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from c2jax.kernels.precision import matmul_precision
from c2jax.kernels.target import TARGET
from c2jax.values import is_float


def sigmoid(x: Array) -> Array:
    return jax.nn.sigmoid(opaque(x))


def opaque(x: Array) -> Array:
    """`x`, which XLA no longer recognizes as a part of an activation. Unlike a barrier, this does not split a loop."""
    if TARGET.get().platform != "cpu" or not is_float(x):
        return x
    precision = jnp.finfo(x.dtype)
    return lax.reduce_precision(x, precision.nexp, precision.nmant)


def matmul(a: Array, b: Array) -> Array:
    """`a @ b`, of which neither the result nor a gradient takes part in a fusion."""
    return unfused(jnp.matmul(with_unfused_gradient(a), with_unfused_gradient(b), precision=matmul_precision()))


def unfused(y: Array) -> Array:
    """For the result of a product that has no bias, and for a bias, which may be a constant zero."""
    return lax.optimization_barrier(y) if TARGET.get().platform == "cpu" else y


def with_unfused_gradient(x: Array) -> Array:
    """For an operand of a product, whose gradient is a product that has no bias."""
    return _holding_tangent(x) if TARGET.get().platform == "cpu" else x


@jax.custom_jvp
def _holding_tangent(x: Array) -> Array:
    return x


_holding_tangent.defjvps(lambda tangent, y, x: lax.optimization_barrier(tangent))
