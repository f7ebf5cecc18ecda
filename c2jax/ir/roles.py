"""Tell a model's real inputs from its weights. Nothing in the files says which is which.

Exporters fill the inputs too, with a zero stub or with an example, so that Caffe2 will accept the net.
This works on a net's outline, since it serves to pick a model's files, and to describe nets that cannot run.
"""

from collections.abc import Callable, Collection, Mapping, Sequence

import jax
import numpy as np

from c2jax.errors import OperatorError
from c2jax.ir.analysis import free_variables, needed, reached
from c2jax.ir.graph import Node, Var
from c2jax.ir.netdefs import outline
from c2jax.ir.table import OPERATORS
from c2jax.proto import NetDef
from c2jax.values import Value


def weights(net: NetDef) -> set[str]:
    """The blobs that serve only as weights, or only to compute some."""
    as_weight, otherwise = _uses(outline(net).nodes, _weights)
    return {var.name for var in as_weight} - {var.name for var in otherwise}


def real_inputs(net: NetDef, filled: Mapping[str, Value], given: Collection[str] = ()) -> list[str]:
    """The blobs that a caller must feed. `given` names those of `filled` whose values the init net spells out."""
    graph = outline(net)
    free = [var for var in dict.fromkeys([*map(Var, net.external_input), *graph.inputs]) if var in graph.inputs]
    if not filled:
        return [var.name for var in free]
    nodes, values = graph.nodes, {var: filled[var.name] for var in free if var.name in filled}
    counters = {Var(name) for node in nodes if node.site.type in ("Iter", "AtomicIter") for name in node.site.inputs}
    fed = _fed(nodes)
    settled = _serving(nodes, _weights) | fed | counters.intersection(values)
    candidates = [var for var in free if var not in settled]
    operands = {var for node in nodes for var in _listed(node)[: 1 if _broadcasts(node) else None]}
    ids = {var for node in nodes for var in _ids(node)}
    found = {
        var
        for var in candidates
        if var not in values or (var in operands and _is_stub(values[var], var.name in given, var in ids))
    }
    if not found:
        found = _examples(nodes, {var: values[var] for var in candidates})
        # An exporter stubs all inputs alike.
        stubs = [values[var] for var in found if np.size(values[var]) <= 1]
        found |= {v for v in operands.intersection(candidates) if any(np.array_equal(values[v], x) for x in stubs)}
    return [var.name for var in free if var in found or var in fed]


def _examples(nodes: Sequence[Node], candidates: Mapping[Var, Value]) -> set[Var]:
    """When all is filled: each layer with weights is there to process some input, and so is the net."""
    subjects = {var for node in nodes for var in _listed(node)[node.site.type == "Gather" :][:1]}
    factors = _serving(nodes, _right_factors)

    def likeliest(wanted: Sequence[Var]) -> set[Var]:
        upstream = {*free_variables(needed(nodes, wanted)), *wanted}
        among = [var for var in candidates if var in upstream]
        among.sort(key=lambda var: (var not in subjects, var in factors, np.size(candidates[var]) > 1))
        return set(among[:1])

    found: set[Var] = set()
    live: set[Var] = set()
    for node in nodes:
        if _weights(node) and live.isdisjoint(_own(node)) and (chosen := likeliest(_own(node))):
            found |= chosen
            live = reached(nodes, found)
        if not found.isdisjoint(_ids(node)):
            found.update(var for var in _ids(node) if var in candidates)
    return found or likeliest([var for node in nodes for var in node.outputs])


def _is_stub(value: Value, spelt_out: bool, serves_as_ids: bool) -> bool:
    """A [1] whose zero is spelt out is usually a constant, such as the index of the batch size in a shape."""
    if not isinstance(value, jax.Array | np.ndarray):
        return False
    shapes = [(1, 1)] if spelt_out and not serves_as_ids else [(1, 1), (1,)]
    return (value.shape in shapes or (serves_as_ids and not value.size)) and not np.asarray(value).any()


def _fed(nodes: Sequence[Node]) -> set[Var]:
    """The blobs that describe the data, as a detector's `im_info` does, and those that they are copies of."""
    found: set[Var] = set()
    for node in reversed(nodes):
        found.update(node.inputs[slot] for slot in _marked(node, "fed"))
        if len(node.site.inputs) == 1 and not found.isdisjoint(node.outputs):
            found.add(node.inputs[0])
    return found


def _serving(nodes: Sequence[Node], slots: Callable[[Node], list[int]]) -> set[Var]:
    in_slots, otherwise = _uses(nodes, slots)
    return in_slots - otherwise


def _uses(nodes: Sequence[Node], slots: Callable[[Node], list[int]]) -> tuple[set[Var], set[Var]]:
    """What is read in these slots or goes into something that is read only there, and what is read otherwise."""
    in_slots: set[Var] = set()
    otherwise: set[Var] = set()
    for node in reversed(nodes):
        prepares = not in_slots.isdisjoint(node.outputs[:1]) and otherwise.isdisjoint(node.outputs)
        chosen = set(slots(node))
        for slot, var in enumerate(_listed(node)):
            (in_slots if prepares or slot in chosen else otherwise).add(var)
    return in_slots, otherwise


def _weights(node: Node) -> list[int]:
    return _marked(node, "weight")


def _right_factors(node: Node) -> list[int]:
    """Exporters write a linear layer as `x @ w`, though either factor may be data."""
    return [1] if node.site.type.endswith("MatMul") else []


def _ids(node: Node) -> list[Var]:
    """The integers with which a layer picks and groups the rows of its table."""
    return [node.inputs[slot] for slot in _marked(node, "integer")] if _weights(node) else []


def _marked(node: Node, mark: str) -> list[int]:
    signature = OPERATORS[node.site.type].signature if node.site.type in OPERATORS else None
    try:
        parameters = signature.parameters(len(_own(node))) if signature else ()
    except OperatorError:  # the run reports it
        return []
    return [slot for slot, parameter in enumerate(parameters) if mark in parameter.marks]


def _listed(node: Node) -> tuple[Var, ...]:
    """Its inputs, less those that only its subnets name."""
    return node.inputs[: len(node.site.inputs)]


def _own(node: Node) -> tuple[Var, ...]:
    """Less the summand of a fused convolution too, which stands in the place of the bias if there is none."""
    sums = node.site.type == "ConvFusion" and _argument(node, "fusion_type") in (2, 3)
    return node.inputs[:-1] if sums else _listed(node)


def _broadcasts(node: Node) -> bool:
    """Whether all but its first input are scales or biases, by Caffe2's legacy broadcasting."""
    return node.site.type != "ConvFusion" and bool(_argument(node, "broadcast"))


def _argument(node: Node, name: str) -> int:
    return next((argument.i for argument in node.arguments["op"].arg if argument.name == name), 0)
