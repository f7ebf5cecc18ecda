"""`Gradient`, the one gradient operator that c2jax writes. It is a stored format (see docs/gradients.md).

    Gradient(x1..xn, y1..ym, dy1..dym) -> dx1..dxn

The x are inputs of the forward operator, and the y are those of its outputs that have a gradient.
"""

from collections.abc import Iterable, Sequence

from c2jax.autodiff.forward import no_forward, same_arguments
from c2jax.errors import OperatorError
from c2jax.ir.graph import STREAM, Node, Site, Var
from c2jax.ir.link import Linker
from c2jax.ir.table import Operator, register, type_of
from c2jax.ops.pullback import PULLBACK
from c2jax.proto import Argument, NetDef, OperatorDef

TYPE = "Gradient"


def varied_inputs(node: Node) -> list[int]:
    """The slots of the inputs that a backward pass gives a gradient."""
    return [i for i in _traced_inputs(node) if i not in node.traits.constant]


def _traced_inputs(node: Node) -> list[int]:
    """The slots that a `Gradient` may name. A stored net may ask for that of a frozen weight, which is zero."""
    slots = enumerate(node.inputs) if node.traits.differentiable else ()
    return [i for i, var in slots if i not in node.traits.static and var.version != STREAM]


def identity(op: OperatorDef) -> tuple[str, tuple[str, ...], tuple[str, ...]]:
    """What a forward operator is known by. Its engine, device and arguments may still be edited."""
    return type_of(op), tuple(op.input), tuple(op.output)


def gradient_operator(
    forward: OperatorDef,
    cotangents: Sequence[tuple[str, str]],
    gradients: Sequence[tuple[str, str]],
    *,
    back: int = 0,
    sparse: bool = False,
) -> OperatorDef:
    """Each pair is a blob and its gradient. `back` operators of the same identity follow the one that is meant."""
    options = [Argument(name=name, i=int(value)) for name, value in [("back", back), ("sparse", sparse)] if value]
    return OperatorDef(
        type=TYPE,
        input=[*(x for x, _ in gradients), *(y for y, _ in cotangents), *(dy for _, dy in cotangents)],
        output=[dx for _, dx in gradients],
        arg=[Argument(name="forward", n=NetDef(op=[forward])), *options],
    )


def forward_of(op: OperatorDef) -> OperatorDef | None:
    """The operator whose gradient this one is, if it says so."""
    carried = [forward for argument in op.arg if argument.name == "forward" for forward in argument.n.op]
    return carried[0] if op.type == TYPE and carried else None


class _Gradient(Operator):
    def link(self, linker: Linker, site: Site, op: OperatorDef) -> Node:
        arguments = {argument.name: argument for argument in op.arg}
        carried = arguments.get("forward", Argument()).n.op
        back, sparse = (arguments.get(name, Argument()).i for name in ("back", "sparse"))
        n, (m, odd) = len(op.output), divmod(len(op.input) - len(op.output), 2)
        if len(carried) != 1 or m < 1 or odd or back < 0:
            raise OperatorError(
                "it takes one operator as `forward`, and the inputs (x..., y..., dy...) for the outputs (dx...)"
            )
        forward = _find(linker, carried[0], op.input[:n], op.input[n : n + m], back)
        linker.answered.add(forward)
        varied = varied_inputs(forward)
        xs = _slots(op.input[:n], forward.inputs, [*varied, *(i for i in _traced_inputs(forward) if i not in varied)])
        ys = _slots(op.input[n : n + m], forward.outputs, reversed(range(len(forward.outputs))))
        cotangents = dict(zip(ys, linker.read(op.input[n + m :]), strict=True))
        gradients = dict(zip(xs, linker.write(op.output), strict=True))
        return PULLBACK(site, forward, cotangents, gradients, bool(sparse))


def _find(linker: Linker, op: OperatorDef, xs: Sequence[str], ys: Sequence[str], back: int) -> Node:
    """The forward node, in this net or else in an earlier run."""
    kind, inputs, outputs = identity(op)

    def alike(nodes: Sequence[Node]) -> list[Node]:
        writers = [node for node in reversed(nodes) if node.site.outputs == outputs]
        return [node for node in writers if node.site.type == kind and node.site.inputs == inputs]

    found = alike(linker.by_type[kind]) or _renamed(linker.by_type[kind], op, xs, ys)
    if len(found) <= back:  # a test net may have run since, with the same blobs but other arguments
        found += sorted(alike(linker.earlier or ()), key=lambda node: not same_arguments(node, op))
    if len(found) <= back:
        raise no_forward(f"{op.type} operator from {list(op.input)} to {list(op.output)}")
    return found[back]


def _renamed(nodes: Sequence[Node], op: OperatorDef, xs: Sequence[str], ys: Sequence[str]) -> list[Node]:
    """The nodes that `op` may have become, latest first, unless they differ in their blobs.

    Scripts rename blobs by editing each operator's inputs and outputs, which misses the copy in `forward`.
    """
    found = [
        node
        for node in reversed(nodes)
        if (len(node.site.inputs), len(node.site.outputs)) == (len(op.input), len(op.output))
        and {*xs} <= {*node.site.inputs}
        and {*ys} <= {*node.site.outputs}
    ]
    return found if len({(node.site.inputs, node.site.outputs) for node in found}) == 1 else []


def _slots(names: Sequence[str], variables: Sequence[Var], candidates: Iterable[int]) -> list[int]:
    """The slot of each name. One that repeats, as in `Mul(x, x)`, takes the next slot each time."""
    free, slots = list(candidates), []
    for name in names:
        slot = next((slot for slot in free if variables[slot].name == name), None)
        if slot is None:
            raise OperatorError(f"its forward operator has no gradient for {name!r}")
        free.remove(slot)
        slots.append(slot)
    return slots


register(_Gradient(TYPE))
