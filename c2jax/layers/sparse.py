"""A step of optax that reads and writes only the rows which a batch looks up.

Those rows are gathered into a small table, with the same rows of the optimizer's state. An ordinary step trains that
table, and its rows are then written back in place.
"""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.experimental import checkify

from c2jax.build.errors import ModelError
from c2jax.errors import OperatorError, brief
from c2jax.ir.graph import Graph, Node, Var
from c2jax.layers.calling import values_of
from c2jax.layers.stack import LayerStack, total
from c2jax.ops.assertions import message_of
from c2jax.passes.padding import MASKED
from c2jax.runtime.function import evaluate, streams_for
from c2jax.values import Value, is_staging, is_traced

Path: TypeAlias = tuple[Any, ...]


class _Update(NamedTuple):
    """The variables after a step, in the order of their flat state."""

    loss: jax.Array
    values: list[Value]
    rows: list[jax.Array | None]  # for a table or its state: where the rows of its value belong


@brief
def sparse_step(
    model: LayerStack, optimizer: nnx.Optimizer, batch: Any, *, key: jax.Array | None = None, rngs: Any = None
) -> jax.Array:
    """One step of `optimizer` on `model.objective(batch)`, whose value it returns. Its cost ignores the tables' size.

    Rows that the batch does not look up stay as they are, and so does their state in the optimizer. The step is
    compiled, and prepares its batch itself.
    """
    key = model._objective().key_from(rngs if key is None else key)
    definition, state = nnx.split((model, optimizer))
    if is_staging() or is_traced(batch):
        update = _step(definition, state, batch, key)
    else:  # no table is given up before the checks have passed
        failure, update = _checked_step(definition, state, model.prepare(batch), key)
        if message := message_of(failure):
            raise OperatorError(message)
    for variable, value, rows in zip(_variables(state).values(), update.values, update.rows, strict=True):
        if rows is not None:
            is_shared = sys.getrefcount(variable.get_value()) > 2  # then someone has kept the old weights
            value = (_written if is_shared else _written_in_place)(variable.get_value(), rows, value)
        variable.set_value(value)
    return update.loss


def _step(definition: Any, state: Any, batch: Any, key: jax.Array | None) -> _Update:
    model, optimizer = nnx.merge(definition, state, copy=True)
    call = model._objective()
    given = model._read(batch, call.reads)
    graph, variables = call.traceable(given), _variables(nnx.state((model, optimizer)))
    lookups = _lookups(graph, {name for name, each in model.variables.items() if isinstance(each, nnx.Param)})
    ids = _ids(graph, lookups, values_of(call.params, model.variables) | given.blobs, key)
    inputs, rows = dict(given.blobs), {}
    for table, nodes in lookups.items():
        whole = model.variables[table].get_value()
        distinct, places = _distinct([ids[node] for node in nodes], len(whole))
        inputs |= {_places_of(node).name: each for node, each in zip(nodes, places, strict=True)}
        for path in _paths_of(table, variables, whole.shape):
            variables[path].set_value(variables[path].get_value().at[distinct].get(mode="fill", fill_value=0))
            rows[path] = distinct
    small = replace(graph, nodes=tuple(_by_place(node) if node in ids else node for node in graph.nodes))

    def objective(model: LayerStack) -> jax.Array:
        return total(call.run(small, inputs, model.variables, key))

    loss, grads = nnx.value_and_grad(objective, argnums=nnx.DiffState(0, optimizer.wrt))(model)
    try:
        optimizer.update(model, grads)
    except (TypeError, ValueError) as error:  # its state has kept the shape of a whole table
        raise _unfit(next(iter(lookups), "")) from error
    after = _variables(nnx.state((model, optimizer)))
    return _Update(loss, [each.get_value() for each in after.values()], [rows.get(path) for path in after])


@partial(jax.jit, static_argnums=0)
def _checked_step(definition: Any, *arguments: Any) -> tuple[checkify.Error, _Update]:
    return checkify.checkify(partial(_step, definition))(*arguments)


def _write(table: jax.Array, rows: jax.Array, values: jax.Array) -> jax.Array:
    return table.at[rows].set(values, mode="drop")


_written, _written_in_place = jax.jit(_write), jax.jit(_write, donate_argnums=0)


def _variables(state: Any) -> dict[Path, nnx.Variable]:
    return dict(nnx.to_flat_state(state))


def _paths_of(table: str, variables: Mapping[Path, nnx.Variable], shape: tuple[int, ...]) -> list[Path]:
    """The table itself, and each part of the optimizer's state that mirrors it."""
    paths = [path for path in variables if table in path and hasattr(variables[path].get_value(), "shape")]
    if any("acc_grads" in path or variables[path].get_value().shape != shape for path in paths):
        raise _unfit(table)
    return paths


def _unfit(table: str) -> ModelError:
    return ModelError(
        f"The optimizer's state for {table!r} cannot be updated a few rows at a time, as those of optax's sgd, "
        "adagrad, rmsprop and adam can. Use one of those, or nnx.grad and optimizer.update."
    )


def _lookups(graph: Graph, params: set[str]) -> dict[str, list[Node]]:
    """The parameters of which the graph only ever picks rows, each with the nodes that do."""
    found: dict[str, list[Node]] = {}
    read_whole = set(graph.outputs)
    for node in graph.nodes:
        for slot, var in enumerate(node.inputs):
            if node.traits.lookup[:1] == (slot,) and var == Var(var.name) and var.name in params:
                found.setdefault(var.name, []).append(node)
            else:
                read_whole.add(var)
    return {name: nodes for name, nodes in found.items() if Var(name) not in read_whole}


def _ids(
    graph: Graph, lookups: Mapping[str, Sequence[Node]], blobs: Mapping[str, Value], key: jax.Array | None
) -> dict[Node, tuple[Value, Value | None]]:
    """Each lookup's ids, and how many of them are real. This checks them against the whole tables.

    XLA drops the rest of this run, and merges what is left with the one that follows.
    """
    nodes = [node for each in lookups.values() for node in each]
    wanted = {
        node: (node.inputs[node.traits.lookup[1]], node.inputs[-1] if node.op is MASKED else None) for node in nodes
    }
    outputs = tuple(dict.fromkeys(var for pair in wanted.values() for var in pair if var))
    found = evaluate(replace(graph, outputs=outputs), blobs, streams_for(graph, key)) if nodes else {}
    return {node: (found[ids], count and found[count]) for node, (ids, count) in wanted.items()}


def _distinct(lists: Sequence[tuple[Value, Value | None]], size: int) -> tuple[jax.Array, list[jax.Array]]:
    """The rows that some lists of ids name, and each id's place among those. Spare places name the row `size`."""
    parts = []
    for ids, count in lists:
        with jax.enable_x64(True):
            rows = (ids % size).astype(np.int32).ravel()  # Gather counts negative ids from the end
        parts.append(rows if count is None else jnp.where(jnp.arange(len(rows)) < count, rows, size))
    joined = jnp.concatenate(parts)
    distinct, places = jnp.unique(joined, return_inverse=True, size=len(joined), fill_value=size)
    split = jnp.split(places, np.cumsum([len(part) for part in parts[:-1]], dtype=int))
    return distinct, [each.reshape(ids.shape) for each, (ids, _) in zip(split, lists, strict=True)]


def _places_of(node: Node) -> Var:
    return Var(f"{node.outputs[0]}/places")


def _by_place(node: Node) -> Node:
    """The same lookup in the small table."""
    slot = node.traits.lookup[1]
    return replace(node, inputs=(*node.inputs[:slot], _places_of(node), *node.inputs[slot + 1 :]))
