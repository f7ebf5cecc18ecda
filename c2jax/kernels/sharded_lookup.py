"""Lookups on a mesh, shaped so that the collectives which XLA writes for them are small."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import with_sharding_constraint

from c2jax.devices import by_rows, everywhere
from c2jax.kernels.segments import take, take_where
from c2jax.kernels.target import TARGET


def pool_rows(pool: Callable[[Array], Array], table: Array, ids: Array) -> Array:
    """`pool(table[ids])` for a linear `pool`. Each device pools the rows that it holds, so no single row is sent."""
    target = TARGET.get()
    if not target.mesh or not len(table) or len(table) not in target.split_rows:
        return pool(take(table, ids))
    devices, split = target.mesh.size, by_rows(target.mesh)
    size, ids = len(table) // devices, on_every_device(ids.astype(jnp.promote_types(ids.dtype, jnp.int32)))

    def share(part: Array, start: Array) -> Array:
        return pool(take_where((ids >= start) & (ids < start + size), part, ids - start))

    parts = with_sharding_constraint(table.reshape(devices, size, *table.shape[1:]), split)
    shares = jax.vmap(share)(parts, jnp.arange(devices, dtype=ids.dtype) * size)
    return with_sharding_constraint(shares, split).sum(0, dtype=shares.dtype)


def as_batch(pooled: Array) -> Array:
    """Pooled rows, sharded as the batch is. Their gradient is gathered before it grows to a row for each id."""
    target, pooled = TARGET.get(), on_every_device(pooled)
    split = target.mesh and len(pooled) in target.split_rows
    return with_sharding_constraint(pooled, by_rows(target.mesh)) if target.mesh and split else pooled


def on_every_device(x: Array) -> Array:
    target = TARGET.get()
    return with_sharding_constraint(x, everywhere(target.mesh)) if target.mesh and target.split_rows else x
