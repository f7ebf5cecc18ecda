"""Noticing NaN, and finding the operator that made it.

A step donates its input, and a NaN may lie in a weight for many steps before the loss shows it. So a copy of
a recent NaN-free state is kept, with the batches since then, and those steps are run again to find the culprit.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from c2jax.autodiff import generic
from c2jax.backends.sharded import hosts
from c2jax.devices import is_split
from c2jax.errors import Error
from c2jax.ir.analysis import free_variables, needed
from c2jax.ir.graph import Graph, Node, Var
from c2jax.runtime.nets import gather
from c2jax.runtime.prepare import prepare
from c2jax.runtime.waiting import Channel
from c2jax.training.batches import Batch
from c2jax.training.step import Step
from c2jax.values import Value, is_float, outermost
from c2jax.workspace import Workspace, unwrap

_LEAST_KEPT = 2**24  # bytes of batches between two copies of a small state
_LEAST_BATCH = 2**16  # what an empty batch counts for, so that a replay stays short


class DivergedError(Error):
    """Training stopped because the loss, or a parameter that it depends on, turned NaN."""


class NanMonitor:
    """Follows a run whose state was `snapshot`, without NaN, after `done` steps. Nothing may donate `snapshot`."""

    def __init__(self, step: Step, snapshot: Workspace, done: int) -> None:
        self.step, self.loss = step, step.measured[0]
        read = free_variables(needed(step.graph.nodes, [step.graph.var(self.loss)]))
        self.parameters = [name for name in step.updated if Var(name) in read]
        self._restart(snapshot, done)

    def after(self, batch: Batch, state: Workspace, measures: Mapping[str, float]) -> None:
        """Copying only once the batches outweigh the state keeps its cost below that of feeding them."""
        self.batches.append(batch)
        self.room -= hosts.told(self.step.target.mesh, max(_bytes(list(batch.values())), _LEAST_BATCH)).sum()
        if math.isnan(measures[self.step.names[0]]):
            self._stop(f"The loss {self.loss!r}")
        if self.room <= 0:
            self.check(state)
            self._restart(self.step.own(state), self.done + len(self.batches))

    def check(self, state: Workspace) -> None:
        """Stop if a parameter holds NaN."""
        if self.batches and (with_nan := self._parameters_with_nan(state)):
            self._stop(f"Parameter {with_nan[0]!r}")

    def _restart(self, snapshot: Workspace, done: int) -> None:
        self.snapshot, self.done = snapshot, done
        self.batches: list[Batch] = []
        self.room = max(_bytes([unwrap(snapshot).blobs.get(name) for name in self.step.updated]), _LEAST_KEPT)

    def _parameters_with_nan(self, state: Workspace) -> list[str]:
        blobs = unwrap(state).blobs
        with outermost():
            flags = _has_nan({name: blobs[name] for name in self.parameters if is_float(blobs.get(name))})
        return [name for name, flag in flags.items() if flag]

    def _stop(self, what: str) -> NoReturn:
        """Bisect the steps, since looking through a large table after each would take too long."""
        state, done, batches = self.snapshot, self.done, self.batches
        headline = f"{what} is NaN after step {done + len(batches)}."
        if any(isinstance(value, Channel) for value in unwrap(state).blobs.values()):
            raise DivergedError(f"{headline} Its cause is unknown, since steps that use a queue cannot be run again.")
        while half := len(batches) // 2:
            later = self.step.own(state)
            for batch in batches[:half]:
                later = self.step.train(later, batch)[0]
            if self._parameters_with_nan(later):
                batches = batches[:half]
            else:
                state, done, batches = later, done + half, batches[half:]
        cause = _explain(self.step, state, batches[0], [self.loss, *self.parameters], done + 1)
        raise DivergedError(f"{headline} {cause}")


def _bytes(values: Sequence[Value]) -> int:
    return sum(getattr(value, "nbytes", 0) for value in values)


@jax.jit
def _has_nan(arrays: dict[str, jax.Array]) -> dict[str, jax.Array]:
    return {name: jnp.isnan(x).any() for name, x in arrays.items()}


def _explain(step: Step, state: Workspace, batch: Batch, suspects: Sequence[str], number: int) -> str:
    """Run one step with every value kept, and follow NaN back from the suspects."""
    ends = [step.graph.var(name) for name in suspects]
    nodes = needed(step.graph.nodes, ends)
    graph = Graph(tuple(nodes), tuple(var for node in nodes for var in node.outputs))
    env = gather(graph.inputs, unwrap(state | dict(batch)))
    program = prepare(graph, env, target=step.target_for(batch))
    env = program.place(env, program.target)
    env |= program(env)
    if not (found := _origin(nodes, env, ends, "isnan")):
        return "Running the same batches again gave no NaN, so its source is unknown. Is the net or the data random?"
    var, node = found
    if node is None:
        return f"No operator made it: {_given(var, batch)} held NaN before step {number}. Clean that blob."
    lines = [f"The first operator to produce NaN, in step {number}, was:", _describe(step, node, env)]
    match _origin(nodes, env, node.inputs, "isinf"):
        case None:
            lines.append("Its inputs were finite. Keep them within its domain, or lower the learning rate.")
        case var, None:
            lines.append(f"It met an infinity that {_given(var, batch)} held. Scale the data, or lower the rate.")
        case _, Node() as source:
            lines += ["It met an infinity, which came from:", _describe(step, source, env)]
            lines.append("Keep that operator's inputs within its domain, or lower the learning rate.")
    return "\n".join(lines)


def _origin(
    nodes: Sequence[Node], env: Mapping[Var, Value], ends: Sequence[Var], test: str
) -> tuple[Var, Node | None] | None:
    """The earliest bad value that reaches `ends` through bad values, and its producer. Masked values are no cause."""

    def bad(variables: Sequence[Var]) -> list[Var]:
        return [var for var in variables if is_float(env.get(var)) and _any(test, env[var])]

    trail = dict.fromkeys(bad(ends))
    first = None
    for node in reversed(nodes):
        if made := [var for var in node.outputs if var in trail]:
            trail |= dict.fromkeys(bad(node.inputs))
            first = made[0], node
    return next(((var, None) for var in trail if not var.version), first)


def _any(test: str, x: Value) -> bool:
    """A sharded blob is searched where it lies. For the others, NumPy saves compiling."""
    with outermost():
        return bool((getattr(jnp, test)(x) if is_split(x) else getattr(np, test)(np.asarray(x))).any())


def _given(var: Var, batch: Batch) -> str:
    return f"{var.name!r} in the {'batch' if var.name in map(str, batch) else 'workspace'}"


def _describe(step: Step, node: Node, env: Mapping[Var, Value]) -> str:
    forward = generic.forward_of(step.net.op[node.site.index])
    where = node.site.describe({var.name: env[var] for var in node.inputs})
    return f"  {where}" + (f", the gradient of {forward.type}" if forward else "")
