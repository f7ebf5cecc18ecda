"""The node that answers a gradient operator: `jax.vjp` of its forward node."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from c2jax.errors import OperatorError
from c2jax.ops.checks import require_in_range
from c2jax.ops.tensors import widest
from c2jax.runtime.node import Node, Shortcut, Site, Var
from c2jax.values import Value, describe, is_float, on_host


def pullback_node(
    site: Site,
    forward: Node,
    cotangents: Mapping[int, Var],
    gradients: Mapping[int, Var],
    sparse: bool = False,
) -> Node:
    """`cotangents` go by the forward node's output slot, and `gradients` by its input slot.

    The node reads the forward inputs as they were, the random stream among them, so Dropout draws the same
    mask. Within one computation, XLA merges the repeated forward work, and a loop is shared. With `sparse`, the
    gradient of a looked-up table is one row for each id. Where Caffe2's gradient is not the true derivative, the node
    gives Caffe2's.
    """
    arity, differentiated = len(forward.inputs), forward.surrogate or forward.call
    table, ids = forward.lookup if sparse else (None, None)

    def record(*values: Value, count: Any = None, slots: Collection[int] = cotangents) -> list[Value]:
        """The forward outputs, and then the function that pulls cotangents back."""
        inputs = list(values)
        if table is not None and ids is not None:
            inputs[table], inputs[ids] = _looked_up(inputs[table], inputs[ids])
        at = {slot: inputs[slot] for slot in gradients if is_float(inputs[slot]) and slot not in forward.static}

        def function(varied: dict[int, Value]) -> tuple[dict[int, Value], Sequence[Value]]:
            outputs = differentiated(*(varied.get(slot, x) for slot, x in enumerate(inputs)), count=count)
            return {slot: outputs[slot] for slot in slots if is_float(outputs[slot])}, outputs if forward.costly else ()

        seeded, pull, outputs = jax.vjp(function, at, has_aux=True)
        return [*outputs, (seeded, pull)]

    def call(*values: Value, count: Any = None) -> list[Value]:
        fed = [slot for slot, seed in zip(cotangents, values[arity:], strict=True) if seed is not None]
        return resume(record(*values[:arity], count=count, slots=fed)[-1], *values, count=count)

    def resume(recorded: Value, *values: Value, count: Any = None) -> list[Value]:
        (outputs, pull), given, seeds = recorded, dict(zip(cotangents, values[arity:], strict=True)), {}
        if all(seed is None for seed in given.values()):
            raise OperatorError("the workspace has a gradient for none of the forward outputs; feed one")
        for slot, output in outputs.items():
            seed = jnp.zeros_like(output) if given[slot] is None else given[slot]
            seed = _real_rows(seed, count) if slot in forward.ragged_outputs else seed
            seeds[slot] = cotangent_for(forward.outputs[slot].name, output, seed)
        (found,) = pull(seeds)
        if table in found:
            found[table] = found[table].reshape(*values[ids].shape, *values[table].shape[1:])  # type: ignore[index]
        return [found[slot] if slot in found else _no_gradient(values[slot]) for slot in gradients]

    by_row = {*forward.ragged, *([table] if ids in forward.ragged else [])}
    return Node(
        site,
        call,
        inputs=(*forward.inputs, *cotangents.values()),
        outputs=tuple(gradients.values()),
        static=forward.static,
        host=forward.host,
        differentiable=True,
        constant=forward.constant,
        unsafe=forward.unsafe,
        shortcut=Shortcut(forward, record, resume) if forward.costly else None,
        origin=(forward, (tuple(cotangents), tuple(gradients), sparse)),
        # Gradient checkers name a gradient for every output, and feed only some.
        optional=(*forward.optional, *(range(arity, arity + len(cotangents)) if len(cotangents) > 1 else ())),
        ragged=(
            *forward.ragged,
            *(arity + i for i, s in enumerate(cotangents) if s in forward.ragged_outputs),
        ),
        ragged_outputs=tuple(i for i, slot in enumerate(gradients) if slot in by_row),
    )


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
    require_in_range(jnp.asarray(ids), max(len(table), 1), low=-len(table))
    rows = jnp.asarray(table)[ids.ravel()]
    return rows, jnp.arange(ids.size, dtype=widest(ids.dtype)).reshape(ids.shape)


def _real_rows(cotangent: Value, count: Any) -> Value:
    if count is None:
        return cotangent
    return jnp.where(jax.lax.broadcasted_iota(np.int32, cotangent.shape, 0) < count, cotangent, 0)
