"""Kernels for quantized tensors. Each gives exactly the levels that its plain function gives."""

from c2jax.backends.cpu.kernels.int8 import elementwise, layers, pooling  # noqa: F401
