"""Nodes that run once for each step of a sequence, with as little as possible left inside `lax.scan`.

Only a cycle needs a loop. So each cycle gets a scan of its own, and whatever lies before, between and after the
cycles runs on all steps at once. A stack of LSTMs becomes one scan a layer, with one large product between them.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import jax
import jax.numpy as jnp
import numpy as np

from c2jax.control import in_place, native
from c2jax.control.scan import Scan, Values, evaluate, over_steps, pick
from c2jax.ir.analysis import free_variables, known_while_tracing, needed, reached
from c2jax.ir.graph import Graph, Node, Var
from c2jax.runtime.prepare import execute
from c2jax.values import describe


@dataclass(frozen=True, eq=False)
class Loop:
    """A free variable of the nodes is fed back, or has a sequence with one entry a step, or is constant."""

    nodes: Sequence[Node]
    feedback: Mapping[Var, Var]  # each variable that starts a step with what another held after the step before
    outputs: Sequence[Var]

    @cached_property
    def static(self) -> set[Var]:
        """The variables that decide shapes. They are computed anew wherever they are read, and so stay NumPy."""
        return known_while_tracing(self.nodes)[1]

    def scan(self, steps: int, initial: Values, sequences: Values, constants: Values) -> Values:
        """The sequence of each output."""
        sequences, constants = dict(sequences), dict(constants)

        def make(wanted: Iterable[Var]) -> None:
            """Compute what needs no further loop."""
            missing = [var for var in dict.fromkeys(wanted) if var not in sequences and var not in constants]
            nodes = needed(self.nodes, missing, [*sequences, *constants])
            varying = reached(nodes, sequences)
            constants.update(evaluate(nodes, [var for var in missing if var not in varying], constants, {}))
            if rest := [var for var in missing if var in varying]:
                sequences.update(over_steps(needed(nodes, rest, constants), rest, constants, sequences))

        while pending := self._awaited(self.outputs, [*sequences, *constants]):
            known = [*sequences, *constants]
            cycle = min((self._awaited([var], known) for var in pending), key=len)
            ends = [self.feedback[var] for var in cycle]
            nodes = needed(self.nodes, ends, known)
            inside = reached(nodes, cycle)
            body = [node for node in nodes if any(var in inside or var in self.static for var in node.outputs)]
            made = [*cycle, *(var for node in body for var in node.outputs)]
            outside = [var for var in [*free_variables(body), *ends] if var not in made]
            make(outside)
            later = {*self.outputs, *self.feedback.values()}
            later.update(var for node in self.nodes if node not in body for var in node.inputs)
            later.update(var for node in body if not self.static.isdisjoint(node.outputs) for var in node.inputs)
            kept = [var for var in made if var in later and var not in self.static]
            given = pick(initial, cycle), pick(sequences, outside), pick(constants, outside)
            cyclic = body, {var: self.feedback[var] for var in cycle}, kept, steps, *given
            sequences |= native.as_lstm_layer(*cyclic) or _scan_cycle(*cyclic)
        make(self.outputs)
        repeat = partial(jax.tree.map, lambda x: jnp.broadcast_to(x, (steps, *np.shape(x))))
        return {var: sequences[var] if var in sequences else repeat(constants[var]) for var in self.outputs}

    def keeps_types(self, initial: Values, sequences: Values, constants: Values) -> bool:
        """Whether a step leaves all that is fed back with the shape and the dtype that it had, as `scan` needs."""
        entries = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), sequences)
        ends = jax.eval_shape(partial(evaluate, self.nodes, list(self.feedback.values()), constants), initial | entries)
        types = partial(jax.tree.map, describe)
        return all(types(initial[var]) == types(ends[end]) for var, end in self.feedback.items())

    def _awaited(self, wanted: Iterable[Var], known: Collection[Var]) -> list[Var]:
        """The fed-back variables that `wanted` depend on, in this step or an earlier one, and that are not known."""
        found: list[Var] = []
        while True:
            ends = [*wanted, *(self.feedback[var] for var in found)]
            read = {*ends, *free_variables(needed(self.nodes, ends, known))}
            before, found = found, [var for var in self.feedback if var in read and var not in known]
            if found == before:
                return found

    @cached_property
    def _step(self) -> Graph:
        return Graph(tuple(self.nodes), (*self.outputs, *self.feedback.values()))

    def step_by_step(self, steps: int, initial: Values, sequences: Values, constants: Values) -> list[Values]:
        """The outputs of each step, from a Python loop. The nodes may run on the host, or differ in shape."""
        results = []
        for step in range(steps):
            results.append(execute(self._step, constants | initial | {var: x[step] for var, x in sequences.items()}))
            initial = {var: results[-1][end] for var, end in self.feedback.items()}
        return results


def _scan_cycle(
    nodes: Sequence[Node], feedback: Mapping[Var, Var], kept: Sequence[Var], steps: int, *given: Values
) -> Values:
    initial, sequences, constants = given
    nodes, panels = native.with_panels(nodes, constants, steps)
    scan, weights, traced = Scan.of(nodes, feedback, kept, steps, initial, sequences, constants | panels)
    run = in_place.scan_in_place(scan) if weights and in_place.is_available() else scan
    return run(weights, initial, sequences, traced)
