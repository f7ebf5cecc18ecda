"""The precision of float32 products."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from c2jax.kernels.target import TARGET


def matmul_precision() -> lax.Precision | None:
    """Full precision, unless the caller chose another, from c2jax or with `jax.default_matmul_precision`.

    JAX's own default on a GPU is TF32, which is too coarse to give Caffe2's answers. On a CPU the default
    is full precision already, and asking for it turns off XLA's matrix-vector kernel. A caller's own trace
    may yet be lowered for any platform.
    """
    target = TARGET.get()
    if jax.config.jax_default_matmul_precision or target.platform == "cpu":
        return None
    return lax.Precision.HIGHEST if target.precision == "float32" else lax.Precision.DEFAULT


def as_default_precision() -> AbstractContextManager[Any]:
    """Makes `matmul_precision` hold for the products that name none, such as those in a user's operator."""
    return jax.default_matmul_precision("highest") if matmul_precision() == lax.Precision.HIGHEST else nullcontext()


def downcast(x: Array) -> Array:
    """An operand of a convolution or a matrix product, rounded if the caller asked for bfloat16."""
    return x.astype(jnp.bfloat16) if TARGET.get().precision == "bfloat16" and x.dtype == jnp.float32 else x
