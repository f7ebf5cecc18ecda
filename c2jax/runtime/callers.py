"""What callers pass for a net and its blobs. A `Model` goes wherever a net does, and brings its weights."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import numpy as np

from c2jax import limits
from c2jax.ir.analysis import streams
from c2jax.ir.graph import Graph, Var
from c2jax.kernels.target import TARGET, Target
from c2jax.runtime.spans import link_once
from c2jax.values import Value
from c2jax.workspace import Workspace, keyed_streams, unwrap, wrap


class WithWeights(ABC):
    """A net that has its weights with it."""

    @property
    @abstractmethod
    def params(self) -> dict[str, Any]: ...

    @abstractmethod
    def to_blobs(self, batch: Any) -> dict[str, Any]:
        """A caller's inputs by the names of their blobs."""


def workspace_for(net: Any, given: Any, key: jax.Array | None = None) -> Workspace:
    """The workspace that a net runs on. A model's weights are copied into it, since a later run may donate them."""
    if isinstance(net, WithWeights):
        given = given if isinstance(given, Workspace) else Workspace(net.to_blobs(given))
        given = {name: x for name, x in net.params.items() if name not in given} | given
    workspace = given if isinstance(given, Workspace) else Workspace(given)
    if key is None:
        return workspace
    state = unwrap(workspace)
    return wrap(state._replace(streams=state.streams | keyed_streams(key, streams(link_once(net)))))


def limits_for(net: Any) -> AbstractContextManager[Any]:
    """A model may be a stranger's, however it is run."""
    return limits.enforced() if isinstance(net, WithWeights) else nullcontext()


def rounding(graph: Graph, given: Mapping[Var, Value], target: Target | None = None) -> Target:
    """The one rule for float64: it is rounded where it meets float32, unless the net has float64 weights."""
    target, doubles = target or TARGET.get(), _doubles(given)
    return target._replace(rounds_float64=not _are_weights(graph, doubles)) if doubles else target


def _doubles(values: Mapping[Var, Value]) -> set[Var]:
    return {var for var, x in values.items() if getattr(x, "dtype", None) == np.float64}


def _are_weights(graph: Graph, doubles: Collection[Var]) -> bool:
    if _doubles(graph.constants):
        return True
    stepped = [node.inputs[0] for node in graph.nodes if node.op.name == "WeightedSum"]  # as plain SGD updates them
    weights = [node.inputs[slot] for node in graph.nodes for slot in node.traits.weights]
    return any(var in doubles for var in [*weights, *filter(graph.updates.__contains__, stepped)])
