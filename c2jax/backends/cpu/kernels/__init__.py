"""The bindings of the C++ kernels. Each says which inputs it takes, and does all that is not an inner loop."""

from c2jax.backends.cpu.kernels import (  # noqa: F401
    affine,
    bags,
    batch_norm,
    convolution,
    elementwise,
    group_norm,
    int8,
    lrn,
    pooling,
    products,
    recurrent,
    regions,
    row_updates,
    softmax,
    transposed_convolution,
    transposition,
)
