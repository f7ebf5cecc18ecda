"""What a workspace remembers of forward runs, so that a backward net can be run in a call of its own.

A tape holds only references to the arrays that its run read and left. A value that the net overwrote is
computed again if a gradient needs it.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from c2jax.runtime.node import Node, Var
from c2jax.values import Value

_MOST = 1024  # nets; a model that is run operator by operator needs one for each


@dataclass(frozen=True)
class Tape:
    nodes: Sequence[Node]
    values: Mapping[Var, Value]


def record(tapes: Mapping[bytes, Tape], run: bytes, tape: Tape) -> dict[bytes, Tape]:
    """The tapes with this one as the latest."""
    others = [(name, kept) for name, kept in tapes.items() if name != run]
    return dict([*others[-_MOST:], (run, tape)])


def earlier_nodes(tapes: Mapping[bytes, Tape]) -> list[Node]:
    """The nodes of all tapes, oldest first, over variables that say which run they belong to."""
    return [
        replace(node, inputs=_of_run(node.inputs, run), outputs=_of_run(node.outputs, run))
        for run, tape in tapes.items()
        for node in tape.nodes
    ]


def recorded(tapes: Mapping[bytes, Tape]) -> set[Var]:
    return {var for run, tape in tapes.items() for var in _of_run(tape.values, run)}


def _of_run(variables: Iterable[Var], run: bytes) -> tuple[Var, ...]:
    return tuple(var._replace(run=run) for var in variables)
