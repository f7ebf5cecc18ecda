"""The PyTorch operators that its exporter left in nets as `ATen(operator=...)`. `table` explains their form."""

from c2jax.ops.aten import indexing, layers, mathematics, resampling, shapes  # noqa: F401  (they fill the table)
from c2jax.ops.aten.table import ATEN

__all__ = ["ATEN"]
