"""Applies an update rule to some rows of large tables, in place and one id after another."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import Mesh, PartitionSpec

from c2jax.kernels.names import kernel
from c2jax.kernels.segments import per_row, take
from c2jax.kernels.target import TARGET, on_cpu

Arrays = tuple[Array, ...]
Rule = Callable[..., Sequence[Array]]


def update_rows(
    rule: Rule, tables: Arrays, ids: Array, per_id: Arrays = (), count: Array | int | None = None
) -> Arrays:
    """For each of the first `count` ids, replace its rows by `rule(*rows of tables, *rows of per_id)`.

    Returns the tables, then any further results of `rule` with one row for each id. A repeated id sees its
    earlier updates, and an id out of range changes nothing. float16 rows are computed in float32.
    """
    shapes = jax.eval_shape(rule, *(jax.eval_shape(_first_row, x) for x in (*tables, *per_id)))
    extras = tuple(jnp.zeros((ids.shape[0], *each.shape), each.dtype) for each in shapes[len(tables) :])
    if ids.shape[0] == 0 or tables[0].shape[0] == 0:
        return *tables, *extras
    target, update = TARGET.get(), sequentially if on_cpu() else in_rounds
    arguments = tables, ids, per_id, extras, ids.shape[0] if count is None else count
    if target.mesh:
        return _on_each_device(update, target.mesh, tables[0].shape[0] in target.split_rows, rule, *arguments)
    if isinstance(count, jax.core.Tracer):  # checkify's form of a while loop takes every call off JAX's fast path
        return _unchecked(partial(update, rule))(*arguments)
    return update(rule, *arguments)


@kernel("rows_in_sequence")
def sequentially(rule: Rule, tables: Arrays, ids: Array, per_id: Arrays, extras: Arrays, count: Array | int) -> Arrays:
    """One id after another. On a CPU that is as fast as `in_rounds` on uniform ids, and ten times so on skewed."""
    # XLA clamps an index too, but some versions forget to when they merge a slice of a slice.
    within, ids = _within(ids, tables[0]), jnp.clip(ids, 0, min(tables[0].shape[0] - 1, jnp.iinfo(ids.dtype).max))

    def read(tables: Arrays, i: Array | int) -> Arrays:
        return tuple(_row(table, _row(ids, i)) for table in tables)

    # The next id's rows are read after the writes and carried over. Were they read before the writes of the
    # same step, XLA could fuse one table's read into another's write, and would copy the table to allow it.
    def step(i: Array, state: tuple[Arrays, Arrays, Arrays]) -> tuple[Arrays, Arrays, Arrays]:
        tables, rows, extras = state
        at, results = _row(ids, i), rule(*rows, *(_row(x, i) for x in per_id))
        valid = _row(within, i)
        rows = tuple(jnp.where(valid, new, old) for new, old in zip(results, rows, strict=False))
        tables = tuple(_with_row(table, at, row) for table, row in zip(tables, rows, strict=True))
        extras = tuple(_with_row(x, i, row) for x, row in zip(extras, results[len(tables) :], strict=True))
        return tables, read(tables, i + 1), extras

    tables, _, extras = lax.fori_loop(0, count, step, (tables, read(tables, 0), extras))
    return *tables, *extras


@kernel("rows_in_rounds")
def in_rounds(rule: Rule, tables: Arrays, ids: Array, per_id: Arrays, extras: Arrays, count: Array | int) -> Arrays:
    """All first occurrences at once, then all second ones. On a GPU each iteration of a loop launches kernels."""
    places = jnp.arange(ids.shape[0], dtype=jnp.int32)
    ordered, origins = lax.sort((ids, places), num_keys=1, is_stable=True)
    earlier = places - lax.cummax(jnp.where(ordered == jnp.roll(ordered, 1), 0, places))
    repeats = places.at[origins].set(earlier, unique_indices=True)
    rounds = jnp.where(_within(ids, tables[0]) & (places < count), repeats, -1)

    def round_(number: Array, state: tuple[Arrays, Arrays]) -> tuple[Arrays, Arrays]:
        tables, extras = state
        rows = lax.optimization_barrier([take(table, ids) for table in tables])
        results, now = jax.vmap(rule)(*map(_widened, (*rows, *per_id))), rounds == number
        # The ids that sit this round out go to distinct rows past the end. XLA would write repeated ones in sequence.
        at = jnp.where(now, ids.astype(jnp.promote_types(ids.dtype, jnp.int32)), tables[0].shape[0] + places)
        news = zip(tables, results, strict=False)
        tables = tuple(t.at[at].set(new.astype(t.dtype), mode="drop", unique_indices=True) for t, new in news)
        pairs = zip(results[len(tables) :], extras, strict=True)
        return tables, tuple(jnp.where(per_row(now, old), new, old) for new, old in pairs)

    tables, extras = lax.fori_loop(0, rounds.max() + 1, round_, (tables, extras))
    return *tables, *extras


def _on_each_device(
    update: Callable[..., Arrays], mesh: Mesh, split: bool, rule: Rule, tables: Arrays, ids: Array, *rest: Any
) -> Arrays:
    """Each device goes through all ids and updates the rows that it holds. XLA would all-gather the rows."""
    axes, size = mesh.axis_names, len(tables[0]) // mesh.size
    held = PartitionSpec(axes) if split else PartitionSpec()
    ids = ids.astype(jnp.promote_types(ids.dtype, jnp.int32))

    def local(tables: Arrays, ids: Array, rest: tuple) -> tuple[Arrays, Arrays]:
        results = update(rule, tables, ids - lax.axis_index(axes) * size if split else ids, *rest)
        return results[: len(tables)], tuple(extra[None] for extra in results[len(tables) :])

    specs = held, PartitionSpec(), PartitionSpec()
    mapped = jax.shard_map(local, mesh=mesh, in_specs=specs, out_specs=held, check_vma=False)
    # checkify would give earlier checks a device axis, and fail on later ones.
    tables, extras = _unchecked(mapped)(tables, ids, rest)
    return *tables, *(extra[ids // size, jnp.arange(len(ids))] if split else extra[0] for extra in extras)


def _unchecked(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same function, in a wrapper that checkify does not look into."""
    return jax.custom_batching.sequential_vmap(function)


def _within(ids: Array, table: Array) -> Array:
    return (ids >= 0) & (ids <= min(table.shape[0] - 1, jnp.iinfo(ids.dtype).max))


def _widened(x: Array) -> Array:
    return x.astype(jnp.promote_types(x.dtype, jnp.float32)) if jnp.issubdtype(x.dtype, jnp.floating) else x


def _row(table: Array, i: Array | int) -> Array:
    return _widened(lax.dynamic_index_in_dim(table, i, keepdims=False, allow_negative_indices=False))


def _with_row(table: Array, i: Array, row: Array) -> Array:
    return lax.dynamic_update_index_in_dim(table, row.astype(table.dtype), i, 0, allow_negative_indices=False)


def _first_row(x: Array) -> Array:
    """A stand-in for a row, for shape inference: `x` may have none."""
    return _row(jnp.zeros((1, *x.shape[1:]), x.dtype), 0)
