"""The PyTorch operators that its exporter left in nets as `ATen(operator=...)`. `operator` explains their form."""

from c2jax.ops.aten import indexing, layers, mathematics, resampling, shapes  # noqa: F401  (they fill the table)
