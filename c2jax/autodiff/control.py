"""The gradient If, While, Do and RecurrentNetwork that Caffe2 wrote, answered by autodiff of the forward operator.

Their subnets are not run. They serve only to tell which blob is the gradient of which.
"""

import re
from collections.abc import Iterator, Mapping

from c2jax.autodiff.forward import claim_forward
from c2jax.control import recurrent
from c2jax.control.blocks import BLOCKS, GRADIENT, bindings
from c2jax.ir.graph import Node, Site
from c2jax.ir.link import Linker
from c2jax.ir.table import Operator, register
from c2jax.ops.checks import require
from c2jax.ops.pullback import PULLBACK
from c2jax.proto import Argument, OperatorDef

_INSIDE_DO = re.compile(r"(.*)/_DO_OPERATOR_INNER_GRAD_(?:COPY_)?")
_BY_NAME = re.compile(r"_(.*)_grad_autosplit_\d+|(.*?)(?:_autogen)?_grad")


def _bound(op: OperatorDef) -> Iterator[tuple[str, str]]:
    """Each gradient blob that a Do binds, with the forward blob's name inside that Do."""
    if op.type == "Do":
        yield from ((outer, m[1]) for inner, outer in bindings(op).items() if (m := _INSIDE_DO.fullmatch(inner)))
    else:
        yield from (pair for argument in op.arg for inner in argument.n.op for pair in _bound(inner))


class _BlockGradient(Operator):
    def link(self, linker: Linker, site: Site, op: OperatorDef) -> Node:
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

        forward = claim_forward(
            linker,
            [op.type],
            lambda node: bool(node.subgraphs) and all(slots(node)),
            lambda node: len(shared & set(node.site.outputs)),
        )
        cotangents, gradients = slots(forward)
        seeds = dict(zip(cotangents, linker.read(cotangents.values()), strict=True))
        return PULLBACK(site, forward, seeds, dict(zip(gradients, linker.write(gradients.values()), strict=True)))


class _RecurrentGradient(Operator):
    def link(self, linker: Linker, site: Site, op: OperatorDef) -> Node:
        """(cotangents..., the forward inputs and outputs) -> the gradients of the sequence, weights and states."""
        lists = {argument.name: list(argument.ints) for argument in op.arg}
        seeded = lists.get("outputs_with_grads") or [0]
        slots = [0, *lists.get("param", []), *lists.get("initial_recurrent_state_ids", [])]
        blobs = site.inputs[len(seeded) :]
        forward = claim_forward(linker, [recurrent.TYPE], lambda node: node.site.inputs + node.site.outputs == blobs)
        outputs, inputs = (set(range(len(each))) for each in (forward.site.outputs, forward.site.inputs))
        fits = outputs.issuperset(seeded) and inputs.issuperset(slots)
        require(fits and len(slots) == len(op.output), "its outputs_with_grads or param do not fit its blobs")
        seeds = dict(zip(seeded, linker.read(op.input[: len(seeded)]), strict=True))
        return PULLBACK(site, forward, seeds, dict(zip(slots, linker.write(op.output), strict=True)))


def recurrent_gradient(
    forward: OperatorDef, cotangents: Mapping[str, str], gradients: Mapping[int, str]
) -> OperatorDef | None:
    """Caffe2's own operator, which scripts look for, if its layout can hold these gradients of input slots."""
    if forward.type != recurrent.TYPE:
        return None
    states, outputs = list(recurrent.Wiring.of(forward).states.values()), list(forward.output)
    weights = [slot for slot in gradients if slot not in (0, *states)]
    slots = [0, *weights, *states]
    if sorted(slots) != sorted(gradients) or max(slots) >= len(forward.input) or not cotangents.keys() <= set(outputs):
        return None
    lists = {
        "outputs_with_grads": map(outputs.index, cotangents),
        "param": weights,
        "initial_recurrent_state_ids": states,
    }
    return OperatorDef(
        type=f"{recurrent.TYPE}Gradient",
        input=[*cotangents.values(), *forward.input, *outputs],
        output=[gradients[slot] for slot in slots],
        arg=[
            *(Argument(name=name, ints=values) for name, values in lists.items()),
            *(argument for argument in forward.arg if "rnn_executor" in argument.name),
        ],
    )


register(*(_BlockGradient(f"{block.name}::{GRADIENT}") for block in BLOCKS))
register(_RecurrentGradient(f"{recurrent.TYPE}Gradient"))
