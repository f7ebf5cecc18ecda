"""The precision of float32 products."""

import jax
from jax import lax


def matmul_precision() -> lax.Precision | None:
    """Full precision, unless the caller chose another with `jax.default_matmul_precision`.

    JAX's own default on a GPU is TF32, which is too coarse to give Caffe2's answers.
    """
    return None if jax.config.jax_default_matmul_precision else lax.Precision.HIGHEST  # type: ignore[attr-defined]
