"""The node that answers a gradient operator: `jax.vjp` of its forward node."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from c2jax.errors import OperatorError
from c2jax.ir.graph import Node, Site, Var
from c2jax.ir.interpret import call
from c2jax.ir.table import Operator, wrapped
from c2jax.ir.traits import Traits
from c2jax.ops.checks import require_in_range
from c2jax.ops.tensors import widest
from c2jax.values import Value, describe, is_float, on_host

CAFFE2_GRADIENT = "caffe2_gradient"
"""The argument of an operator whose gradient in Caffe2 is not its derivative. It changes no value."""


class _Pullback(Operator):
    """(the forward node's inputs, cotangents) -> gradients

    It reads the forward inputs as they were, the random stream among them, so Dropout draws the same mask. Within
    one computation, XLA merges the repeated forward work.
    """

    def __call__(
        self,
        site: Site,
        forward: Node,
        cotangents: Mapping[int, Var],
        gradients: Mapping[int, Var],
        sparse: bool = False,
    ) -> Node:
        """`cotangents` go by the forward node's output slot, and `gradients` by its input slot.

        With `sparse`, the gradient of a looked-up table is one row for each id.
        """
        arguments = {"of": _surrogate(forward), "seeded": tuple(cotangents), "varied": tuple(gradients)}
        inputs = (*forward.inputs, *cotangents.values())
        sparse = sparse and bool(forward.traits.lookup)
        return Node(self, site, inputs, tuple(gradients.values()), arguments | {"sparse": sparse})

    def traits(self, node: Node) -> Traits:
        forward, arity = wrapped(node).traits, len(wrapped(node).inputs)
        seeded = dict(enumerate(node.arguments["seeded"], arity))
        table, ids = forward.lookup if node.arguments["sparse"] else (None, None)
        by_row = {*forward.ragged, *([table] if ids in forward.ragged else [])}
        return Traits(
            static=forward.static,
            host=forward.host,
            constant=forward.constant,
            unsafe=forward.unsafe,
            block=forward.block,
            mixes=forward.mixes,
            # Gradient checkers name a gradient for every output, and feed only some.
            optional=(*forward.optional, *(seeded if len(seeded) > 1 else ())),
            ragged=(*forward.ragged, *(i for i, slot in seeded.items() if slot in forward.ragged_outputs)),
            ragged_outputs=tuple(i for i, slot in enumerate(node.arguments["varied"]) if slot in by_row),
        )

    def call(self, node: Node, *inputs: Value, count: Any = None) -> Sequence[Value]:
        arity = len(wrapped(node).inputs)
        fed = [slot for slot, seed in zip(node.arguments["seeded"], inputs[arity:], strict=True) if seed is not None]
        return pull_back(node, linearize(node, inputs[:arity], fed, count)[1], inputs, count)


PULLBACK = _Pullback("Gradient")


def _surrogate(node: Node) -> Node:
    """The same function with Caffe2's gradient in place of the true one, in its subgraphs too."""
    if node.arguments.get(CAFFE2_GRADIENT) is False:
        return replace(node, arguments={**node.arguments, CAFFE2_GRADIENT: True})
    subgraphs = {name: replace(g, nodes=tuple(map(_surrogate, g.nodes))) for name, g in node.subgraphs.items()}
    return replace(node, subgraphs=subgraphs) if subgraphs else node


def linearize(
    pullback: Node, values: Sequence[Value], seeded: Collection[int], count: Any = None
) -> tuple[Sequence[Value], Value]:
    """The forward node's outputs if it is costly, and the residuals that `pull_back` needs."""
    forward, inputs = wrapped(pullback), list(values)
    if pullback.arguments["sparse"]:
        table, ids = forward.traits.lookup
        inputs[table], inputs[ids] = _looked_up(inputs[table], inputs[ids])
    varied = [slot for slot in pullback.arguments["varied"] if slot not in forward.traits.static]

    def function(at: dict[int, Value]) -> tuple[dict[int, Value], Sequence[Value]]:
        outputs = call(forward, *(at.get(slot, x) for slot, x in enumerate(inputs)), count=count)
        floats = {slot: outputs[slot] for slot in seeded if is_float(outputs[slot])}
        return floats, outputs if forward.traits.costly else ()

    floats, pull, outputs = jax.vjp(function, {i: inputs[i] for i in varied if is_float(inputs[i])}, has_aux=True)
    return outputs, (floats, pull)


def pull_back(pullback: Node, residuals: Value, values: Sequence[Value], count: Any = None) -> list[Value]:
    forward, (outputs, pull) = wrapped(pullback), residuals
    given, seeds = dict(zip(pullback.arguments["seeded"], values[len(forward.inputs) :], strict=True)), {}
    if all(seed is None for seed in given.values()):
        raise OperatorError("the workspace has a gradient for none of the forward outputs; feed one")
    for slot, output in outputs.items():
        seed = jnp.zeros_like(output) if given[slot] is None else given[slot]
        seed = _real_rows(seed, count) if slot in forward.traits.ragged_outputs else seed
        seeds[slot] = cotangent_for(forward.outputs[slot].name, output, seed)
    (found,) = pull(seeds)
    if pullback.arguments["sparse"] and (table := forward.traits.lookup[0]) in found:
        found[table] = found[table].reshape(*values[forward.traits.lookup[1]].shape, *values[table].shape[1:])
    return [found[slot] if slot in found else _no_gradient(values[slot]) for slot in pullback.arguments["varied"]]


def cotangent_for(name: str, output: Value, seed: Value) -> Value:
    """`seed` as the gradient of `output`. Like Caffe2, this lets a [1] stand for a scalar and the like."""
    if not is_float(output):
        return np.zeros(np.shape(output), jax.dtypes.float0)
    squeezed = [[n for n in np.shape(x) if n != 1] for x in (output, seed)]
    if squeezed[0] != squeezed[1] and not (np.ndim(seed) <= 1 and np.size(seed) == output.size):
        raise OperatorError(f"the gradient of {name!r} is {describe(seed)}, but that blob is {describe(output)}")
    return jnp.asarray(seed, output.dtype).reshape(output.shape)


def _no_gradient(value: Value) -> Value:
    """Zeros, or an empty tensor for what is no tensor of numbers, such as a counter that an If reads."""
    return jnp.zeros_like(value) if hasattr(value, "dtype") and not on_host(value) else jnp.zeros(0, np.float32)


def _looked_up(table: Value, ids: Value) -> tuple[Value, Value]:
    """Inputs that give the same result from only the rows used: `op(table[ids], arange(n))`."""
    require_in_range(jnp.asarray(ids), max(table.shape[0], 1), low=-table.shape[0])
    rows = jnp.asarray(table)[ids.ravel()]
    return rows, jnp.arange(ids.size, dtype=widest(ids.dtype)).reshape(ids.shape)


def _real_rows(cotangent: Value, count: Any) -> Value:
    if count is None:
        return cotangent
    return jnp.where(jax.lax.broadcasted_iota(np.int32, cotangent.shape, 0) < count, cotangent, 0)
