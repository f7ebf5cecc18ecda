"""Editing a net as its user wrote it, where a blob may be written many times and its name matters.

A value is one write of a blob. It survives the net if it is the last under its name, and the name is an
`external_output` or one that the next run reads first. A rewrite may drop a value only by serving its readers.
"""

from collections.abc import Iterable

from c2jax.errors import OperatorError
from c2jax.ir.table import OPERATORS
from c2jax.ops.registry import function_for
from c2jax.passes.dataflow import Namer, free_blobs, rewired, traits_of
from c2jax.proto import NetDef, OperatorDef

END = -1  # stands for whoever reads a blob after the net


def _is_opaque(op: OperatorDef) -> bool:
    """Whether an operator is redefined, or may touch blobs that it does not list, as If, Load and counters do."""
    if not function_for(op.type) or OPERATORS[op.type].name != op.type:
        return True
    try:
        OPERATORS[op.type].signature.parameters(len(op.input))
        traits = traits_of(op)
    except (KeyError, OperatorError):
        return True
    resumes = traits.resumes and len(op.input) < len(OPERATORS[op.type].signature.inputs)
    return bool(traits.unsafe or traits.updates or resumes or op.control_input)


def _has_gradients(net: NetDef) -> bool:
    """A gradient operator is answered from its forward operator, which must therefore stay as it is."""
    return any(op.is_gradient_op or ("Grad" in op.type and op.type not in OPERATORS) for op in net.op)


class Flow:
    """A net under revision. Operators keep their indices; `ops` loses those that are removed."""

    def __init__(self, net: NetDef, also_taken: Iterable[str] = ()) -> None:
        self.source, self.fresh = net, Namer(net, [*net.external_input, *also_taken])
        self.ops = dict(enumerate(net.op))
        frozen = _has_gradients(net)
        self.opaque = {index for index, op in self.ops.items() if frozen or _is_opaque(op)}
        self.lasting = {*net.external_output, *free_blobs(net)}

    def of_type(self, *types: str) -> list[int]:
        """The operators that a rewrite may change, among those of these types or else among all."""
        return [i for i, op in self.ops.items() if i not in self.opaque and (not types or op.type in types)]

    def readers(self, index: int, name: str) -> list[int]:
        """Who may read the value that `name` has after operator `index`, once for each time that they name it."""
        found = []
        for later, op in self._between(index, len(self.source.op)):
            found += [later] if later in self.opaque else [later for each in op.input if each == name]
            if name in op.output and later not in self.opaque:
                return found
        return [*found, END] if name in self.lasting else found

    def sole_reader(self, index: int) -> int | None:
        """The one operator, with one output, that reads the one output of operator `index`."""
        outputs = self.ops[index].output
        found = self.readers(index, outputs[0]) if len(outputs) == 1 else []
        simple = len(found) == 1 and found[0] not in (END, *self.opaque) and len(self.ops[found[0]].output) == 1
        return found[0] if simple else None

    def is_written(self, names: Iterable[str], after: int = -1, before: int | None = None) -> bool:
        """Whether an operator strictly between two indices may write one of `names`."""
        names, span = set(names), self._between(after, len(self.source.op) if before is None else before)
        return any(index in self.opaque or not names.isdisjoint(op.output) for index, op in span)

    def redirect(self, readers: Iterable[int], old: str, new: str) -> None:
        for index in readers:
            self.ops[index] = rewired(self.ops[index], [new if name == old else name for name in self.ops[index].input])

    def net(self) -> NetDef:
        net = NetDef()
        net.CopyFrom(self.source)
        del net.op[:]
        net.op.extend(self.ops.values())
        return net

    def _between(self, after: int, before: int) -> Iterable[tuple[int, OperatorDef]]:
        return ((index, self.ops[index]) for index in range(after + 1, before) if index in self.ops)
