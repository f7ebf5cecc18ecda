"""`workspace.Predictor`: an init net and a predict net, in a workspace of their own."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from c2jax.compat import blobs, current
from c2jax.compat.nets import Net, run_net_once
from c2jax.compat.protos import blob_name, message
from c2jax.compat.store import Store
from c2jax.errors import BlobError, brief, listing, near
from c2jax.ir.graph import STREAM, Graph, Var
from c2jax.ir.link import link
from c2jax.proto import NetDef
from c2jax.runtime.prepare import prepare
from c2jax.values import Value


class Predictor:
    """As in Caffe2, its workspace is a child of the current one."""

    @brief
    def __init__(self, init_net: Any, predict_net: Any) -> None:
        self._store = Store(current.store().root_folder, parent=current.store())
        self._proto = deepcopy(message(NetDef, predict_net))
        self._net, self._graph = Net(self._store, self._proto), link(self._proto)
        self._bound: Graph | None = None  # with the weights of the latest run for constants
        run_net_once(self._store, init_net)

    @brief
    def run(self, inputs: Sequence[Any] | Mapping[Any, Any]) -> list[Any]:
        """The external outputs. `inputs` go by name, or else stand for the first external inputs."""
        named, outputs = self._named(inputs), list(self._proto.external_output)
        with self._store.lock:
            for name, value in named.items():
                blobs.feed(self._store, name, value)
            held = self._store.state(named).blobs
            if not self._is_function_of(named, held):
                self._net.run()
                return [blobs.fetch(self._store, name) for name in outputs]
            weights = {Var(name): held[name] for name in self._reads() - named.keys()}
            if not self._bound or _identities(self._bound.constants) != _identities(weights):
                self._store.owned.share_all()
                self._bound = replace(self._graph, constants=weights)
            given = {Var(name): held[name] for name in named}
            wanted = [self._graph.final.get(name, Var(name)) for name in outputs]
            results = prepare(self._bound, given, wanted)(given)
            return jax.tree.map(np.array, [results[var] for var in wanted])

    def _named(self, inputs: Sequence[Any] | Mapping[Any, Any]) -> dict[str, Any]:
        declared = self._proto.external_input
        if not isinstance(inputs, Mapping):
            if len(inputs) > len(declared):
                raise BlobError(f"The predict net takes {listing(declared)}, but was given {len(inputs)} inputs.")
            return dict(zip(declared, inputs, strict=False))
        named, known = {blob_name(name): value for name, value in inputs.items()}, {*declared, *self._reads()}
        if stray := named.keys() - known:
            raise BlobError(f"The predict net has no input {min(stray)!r}{near(min(stray), known)}.")
        return named

    def _reads(self) -> set[str]:
        outputs = {name for name in self._proto.external_output if name not in self._graph.final}
        return {var.name for var in self._graph.inputs if var.version != STREAM} | outputs

    def _is_function_of(self, named: Mapping[str, Any], held: Mapping[str, Value]) -> bool:
        """Whether a run changes nothing but its outputs. Then its weights may be folded, as a `Model`'s are."""
        graph, weights = self._graph, self._reads() - named.keys()
        written = {name for name, var in graph.final.items() if var.version} - named.keys()
        return (
            all(isinstance(held.get(name), jax.Array) and not self._store.view(name) for name in weights)
            and not any(name in held for name in written)  # it would update a weight, or a blob that the parent can see
            and not any(var.version == STREAM for var in graph.inputs)
            # These may have side effects, or be there only to fail.
            and not any(node.host or node.traits.unsafe or node.subgraphs or not node.outputs for node in graph.nodes)
        )


def _identities(values: Mapping[Var, Value]) -> dict[Var, int]:
    return {var: id(value) for var, value in values.items()}
