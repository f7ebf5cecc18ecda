"""Calling layers: their operators become a function of a record of arrays and of their variables."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from flax import nnx

from c2jax.build.errors import ModelError
from c2jax.build.net import Net
from c2jax.build.schema import Field, Scalar
from c2jax.features.reading import Batch
from c2jax.ir.analysis import computing, streams
from c2jax.ir.graph import Graph, Var
from c2jax.ir.link import link, require_known
from c2jax.layers.parameters import LayerParameter, as_variable_value
from c2jax.layers.records import layout_of, lists_in
from c2jax.layers.rewriting import for_flax
from c2jax.passes.lists import masked, sized, unpaddable
from c2jax.passes.wide import read_whole, require_whole, with_id_types
from c2jax.runtime.function import evaluate, streams_for
from c2jax.values import Value, is_staging, is_traced, release
from c2jax.workspace import read


@dataclass(frozen=True)
class Call:
    """A net as a function, with what it reads and what it changes."""

    graph: Graph  # its outputs are the wanted and the updated blobs, made or given
    reads: frozenset[str]
    params: Sequence[LayerParameter]  # those that it reads
    wanted: Sequence[str]
    updated: Sequence[str]
    whole: Mapping[str, str]  # the 64-bit blobs of which every bit counts, each with an operator for which it does
    _traceable: dict[Any, Graph] = field(default_factory=dict)

    @classmethod
    def of(cls, net: Net, records: Sequence[Field], params: Sequence[LayerParameter], wanted: Iterable[Any]) -> "Call":
        columns = [column for record in records for column in layout_of(record)]
        graph = with_id_types(link(for_flax(net.Proto(), params)), columns)
        known, wanted = {str(param.parameter): param for param in params if param.initializer}, list(map(str, wanted))
        # An index is frozen only for this call, or a look at the predictions would end its training.
        frozen = {node.inputs[0].name for node in graph.nodes if node.op.name == "IndexFreeze"}
        updated = [name for name, var in graph.final.items() if var.version and name in known and name not in frozen]

        def last(blob: Any) -> Var:
            return graph.final.get(str(blob), Var(str(blob)))

        ragged = {last(items()): last(lengths()) for record in records for lengths, items in lists_in(record)}
        part = computing(sized(graph, ragged), map(last, dict.fromkeys([*wanted, *updated])))
        require_known(part.nodes)
        reads = frozenset(var.name for var in [*part.inputs, *part.outputs] if not var.version)
        read_params = [known[name] for name in known if name in reads]
        return cls(part, reads, read_params, wanted, updated, read_whole(part.nodes, columns))

    def __call__(
        self, batch: Batch, variables: Mapping[str, nnx.Variable], rngs: Any, shown: bool = False
    ) -> dict[str, Value]:
        """The wanted blobs. The variables that the net changes are updated. With `shown`, they may have padding."""
        key = self.key_from(rngs)
        graph = self.traceable(batch, shown) if is_traced([batch.blobs, key]) or is_staging() else self.graph
        return self.run(graph, batch.blobs, variables, key)

    def key_from(self, rngs: Any) -> jax.Array | None:
        if not (random_nodes := streams(self.graph)):
            return None
        if rngs is None:
            first = next(iter(random_nodes.values())).site.describe()
            raise ModelError(f"{first} draws random numbers. Pass a fresh PRNG key as `key`, or rngs=nnx.Rngs(0).")
        return rngs.dropout() if isinstance(rngs, nnx.Rngs) else rngs

    def traceable(self, batch: Batch, shown: bool = False) -> Graph:
        """The graph for a batch whose values are not at hand."""
        require_whole(self.whole, batch.blobs)
        if (key := (shown, *batch.padded)) not in self._traceable:
            self._traceable[key] = masked(self.graph, _as_vars(batch.padded), self._fed, shown)
        return self._traceable[key]

    def unpaddable(self, ragged: Mapping[str, str]) -> set[str]:
        """Those of the lists' items that it must be given without padding."""
        return {var.name for var in unpaddable(self.graph, _as_vars(ragged), self._fed)}

    @property
    def _fed(self) -> list[Var]:
        return [Var(name) for name in self.reads.difference(str(param.parameter) for param in self.params)]

    def run(
        self, graph: Graph, inputs: Mapping[str, Value], variables: Mapping[str, nnx.Variable], key: jax.Array | None
    ) -> dict[str, Value]:
        blobs = values_of(self.params, variables) | dict(inputs)
        blobs |= {var.name: x for var, x in evaluate(graph, blobs, streams_for(graph, key)).items()}
        for name in self.updated:
            variables[name].set_value(as_variable_value(name, release(blobs[name])))
        return {name: release(read(blobs, name)) for name in self.wanted}


def _as_vars(ragged: Mapping[str, str]) -> dict[Var, Var]:
    return {Var(items): Var(lengths) for items, lengths in ragged.items()}


class Calls(dict[Any, Any]):
    """What a module has worked out for its calls. That holds compiled functions, so a pickle leaves it out."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Calls, ()


def values_of(params: Iterable[LayerParameter], variables: Mapping[str, nnx.Variable]) -> dict[str, Value]:
    """The parameters' values, with the 64-bit integers that their variables may have lost."""
    values = {}
    for param in params:
        name = str(param.parameter)
        value = variables[name].get_value() if name in variables else param.constant
        with jax.enable_x64(True):
            values[name] = value.astype(np.int64) if param.is_int64 else value
    return values


def filled(record: Field, blobs: Mapping[str, Value]) -> Any:
    """The record with values for its blobs. A lone scalar comes as its array."""
    result = jax.tree.map(lambda blob: blobs[str(blob)], record)
    return result() if isinstance(result, Scalar) else result
