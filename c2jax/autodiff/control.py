"""The gradient If, While and Do that Caffe2 wrote, answered by autodiff of the forward operator.

Their subnets are not run. They serve only to tell which blob is the gradient of which.
"""

import re
from collections.abc import Iterator
from functools import partial

from c2jax.autodiff.pullback import pullback_node
from c2jax.proto import OperatorDef
from c2jax.runtime.api import NeedsEarlierRunError
from c2jax.runtime.control import RULES, bindings
from c2jax.runtime.graph import Linker, Rule
from c2jax.runtime.node import Node, Site

_INSIDE_DO = re.compile(r"(.*)/_DO_OPERATOR_INNER_GRAD_(?:COPY_)?")
_BY_NAME = re.compile(r"_(.*)_grad_autosplit_\d+|(.*?)(?:_autogen)?_grad")


def _bound(op: OperatorDef) -> Iterator[tuple[str, str]]:
    """Each gradient blob that a Do binds, with the forward blob's name inside that Do."""
    if op.type == "Do":
        yield from ((outer, m[1]) for inner, outer in bindings(op).items() if (m := _INSIDE_DO.fullmatch(inner)))
    else:
        yield from (pair for argument in op.arg for inner in argument.n.op for pair in _bound(inner))


def _link(forward_rule: Rule, linker: Linker, site: Site, op: OperatorDef) -> Node:
    if not op.is_gradient_op:
        return forward_rule(linker, site, op)
    shared = set(op.input) & set(op.output)  # the scopes, which the forward operator names too
    owners = {name: m[1] or m[2] for name in [*op.input, *op.output] if (m := _BY_NAME.fullmatch(name))}
    owners |= dict(_bound(op))

    def slots(node: Node) -> tuple[dict[int, str], dict[int, str]]:
        """The cotangents by output, and the gradients by input."""
        outer = node.arguments.get("bindings", {})
        named = {name: outer.get(owner, owner) for name, owner in owners.items()}
        reads, writes = ([var.name for var in each] for each in (node.inputs, node.outputs))
        return (
            {writes.index(named[name]): name for name in op.input if named.get(name) in writes},
            {reads.index(named[name]): name for name in op.output if named.get(name) in reads},
        )

    candidates = [
        node
        for nodes in (linker.nodes, linker.earlier)
        for node in reversed(nodes)
        if node.site.type == op.type and node.nested and all(slots(node))
    ]
    if not candidates:
        raise NeedsEarlierRunError(
            f"no forward {op.type} on these blobs comes before it. c2jax differentiates the forward operator: "
            "put that in this net, or run it first and pass on the workspace that results"
        )
    forward = max(candidates, key=lambda node: (len(shared & set(node.site.outputs)), node not in linker.claimed))
    linker.claimed.add(forward)
    cotangents, gradients = slots(forward)
    seeds = {slot: linker.read(name) for slot, name in cotangents.items()}
    return pullback_node(site, forward, seeds, {slot: linker.write(name) for slot, name in gradients.items()})


RULES.update({op_type: partial(_link, rule) for op_type, rule in RULES.items()})
