"""Applies an update rule to some rows of large tables, in place and one id after another."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

Arrays = tuple[Array, ...]


def _row(table: Array, i: Array | int) -> Array:
    row = lax.dynamic_index_in_dim(table, i, keepdims=False, allow_negative_indices=False)
    return row.astype(jnp.promote_types(row.dtype, jnp.float32)) if jnp.issubdtype(row.dtype, jnp.floating) else row


def _with_row(table: Array, i: Array, row: Array) -> Array:
    return lax.dynamic_update_index_in_dim(table, row.astype(table.dtype), i, 0, allow_negative_indices=False)


def update_rows(
    rule: Callable[..., Sequence[Array]],
    tables: Arrays,
    ids: Array,
    per_id: Arrays = (),
    count: Array | int | None = None,
) -> Arrays:
    """For each of the first `count` ids, replace its rows by `rule(*rows of tables, *rows of per_id)`.

    Returns the tables, then any further results of `rule` with one row for each id. A repeated id sees its
    earlier updates, and an id out of range changes nothing. float16 rows are computed in float32.

    On a CPU this loop is as fast as updating distinct ids in vectorized rounds when ids are uniform, and ten
    times as fast when they are skewed.
    """
    shapes = jax.eval_shape(rule, *(jax.eval_shape(_first_row, x) for x in (*tables, *per_id)))
    extras = tuple(jnp.zeros((len(ids), *each.shape), each.dtype) for each in shapes[len(tables) :])
    if len(ids) == 0 or len(tables[0]) == 0:
        return *tables, *extras

    def read(tables: Arrays, i: Array | int) -> Arrays:
        return tuple(_row(table, _row(ids, i)) for table in tables)

    # The next id's rows are read after the writes and carried over. Were they read before the writes of the
    # same turn, XLA could fuse one table's read into another's write, and would copy the table to allow it.
    def turn(i: Array, state: tuple[Arrays, Arrays, Arrays]) -> tuple[Arrays, Arrays, Arrays]:
        tables, rows, extras = state
        at, results = _row(ids, i), rule(*rows, *(_row(x, i) for x in per_id))
        valid = (at >= 0) & (at <= min(len(tables[0]) - 1, jnp.iinfo(at.dtype).max))
        rows = tuple(jnp.where(valid, new, old) for new, old in zip(results, rows, strict=False))
        tables = tuple(_with_row(table, at, row) for table, row in zip(tables, rows, strict=True))
        extras = tuple(_with_row(x, i, row) for x, row in zip(extras, results[len(tables) :], strict=True))
        return tables, read(tables, i + 1), extras

    tables, _, extras = lax.fori_loop(0, len(ids) if count is None else count, turn, (tables, read(tables, 0), extras))
    return *tables, *extras


def _first_row(x: Array) -> Array:
    """A stand-in for a row, for shape inference: `x` may have none."""
    return _row(jnp.zeros((1, *x.shape[1:]), x.dtype), 0)
