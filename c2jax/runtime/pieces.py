"""Operators that act on a whole workspace, and the cutting of a net around them."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from typing import Any

from c2jax.errors import OperatorError
from c2jax.proto import NetDef, OperatorDef
from c2jax.runtime.node import Site
from c2jax.workspace import Workspace

Action = Callable[[Workspace], Workspace]
Piece = range | Action
"""The indices of some ordinary operators, or one operator that takes the workspace."""

WORKSPACE_OPERATORS: dict[str, Callable[[OperatorDef], Action | None]] = {}
"""For operators that need more than the blobs they name. None means that this use of one is ordinary."""


def cut(net: NetDef) -> tuple[Piece, ...]:
    """The net's pieces in order, or nothing if it runs in one."""
    pieces: list[Piece] = []
    start = 0
    for index, action in _actions(net):
        pieces += [range(start, index), action]
        start = index + 1
    return tuple(filter(None, [*pieces, range(start, len(net.op))])) if pieces else ()


def _actions(net: NetDef) -> Iterator[tuple[int, Action]]:
    for index, op in enumerate(net.op):
        if op.type in WORKSPACE_OPERATORS:
            site = Site(net.name, index, op.type, tuple(op.input), tuple(op.output))
            if action := _at(site, WORKSPACE_OPERATORS[op.type], deepcopy(op)):
                yield index, partial(_at, site, action)


def _at(site: Site, function: Callable[[Any], Any], argument: Any) -> Any:
    try:
        return function(argument)
    except Exception as error:
        raise OperatorError(f"{site.describe()}: {error}") from error
