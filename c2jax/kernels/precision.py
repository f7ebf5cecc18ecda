"""The precision of float32 products."""

import jax
from jax import lax


def matmul_precision() -> lax.Precision | None:
    """Full precision, unless the caller chose another with `jax.default_matmul_precision`.

    JAX's own default on a GPU is TF32, which is too coarse to give Caffe2's answers. On a CPU the default
    is full precision already, and asking for it turns off XLA's matrix-vector kernel.
    """
    chosen = jax.config.jax_default_matmul_precision
    return None if chosen or jax.default_backend() == "cpu" else lax.Precision.HIGHEST
