"""The ranks and dtypes that converters go by. They come from inference, and from a run only where data decides."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from c2jax import limits
from c2jax.ir.analysis import needed
from c2jax.ir.graph import STREAM, Graph, Node, Var
from c2jax.ir.link import require_known
from c2jax.ir.shapes import abstract, infer
from c2jax.kernels.target import TARGET
from c2jax.runtime.prepare import prepare
from c2jax.values import Value

Values = Mapping[Var, Value]

_ANY_STREAM = np.zeros(2, np.uint32)


@limits.enforced()
def evaluate(nodes: Sequence[Node], given: Values, wanted: Collection[Var]) -> dict[Var, Value]:
    """The wanted values, by running the nodes as they are written. A blob that does not exist is None."""
    made = {var for node in nodes for var in node.outputs}.difference(given)
    results = {var: given.get(var) for var in wanted if var not in made}
    if outputs := tuple(var for var in dict.fromkeys(wanted) if var in made):
        part = Graph(tuple(needed(nodes, outputs, given)), outputs)
        require_known(part.nodes)
        inputs = {var: _ANY_STREAM if var.version == STREAM else given.get(var) for var in part.inputs}
        results |= prepare(part, inputs, target=TARGET.get()._replace(tune=False))(inputs)
    return results


def inferred(nodes: Sequence[Node], constants: Values, examples: Values) -> dict[Var, Value]:
    """Each value's shape and dtype, or None where inference finds none."""
    types = infer(nodes, {**abstract(examples), **constants}).of
    return {var: None for node in nodes for var in node.outputs} | types


def observed(
    nodes: Sequence[Node], given: Values, types: Values, wanted: Collection[Var]
) -> tuple[dict[Var, Value], dict[Var, Value]]:
    """`types` with no gaps among the nodes' outputs, and the actual values of `wanted`.

    A run keeps only the values whose shapes inference cannot find, and inference goes on from those. All the
    activations of a detector's head would take gigabytes.
    """

    def gaps(known: Values, among: Sequence[Node]) -> list[Var]:
        return [var for node in among for var in node.outputs if known.get(var) is None]

    open_nodes = [node for node in nodes if gaps(types, [node])]
    sources = gaps(types, [node for node in open_nodes if node.host or node.traits.static or node.subgraphs])
    values = evaluate(nodes, given, [*wanted, *sources])
    known = {var: x for var, x in types.items() if x is not None} | abstract({var: values[var] for var in sources})
    found = infer(open_nodes, known).of
    return found | abstract(evaluate(nodes, {**given, **values}, gaps(found, open_nodes))), values
