"""Editing a net as its user wrote it.

Linking gives each value and its readers. What a NetDef adds is that the values of one name share a blob, so a
rewrite must also know where each name is written, and who may read it without saying so.
"""

import itertools
from bisect import bisect_right, insort
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import replace

from c2jax.ir.graph import STREAM, Node, Var
from c2jax.ir.link import Linker
from c2jax.ir.netdefs import free_blobs, unlinked
from c2jax.ops.registry import Function, built_in, function_for
from c2jax.proto import NetDef, OperatorDef


class Editor:
    """A net under revision. Operators keep their indices. `nodes` has those that a rewrite may change."""

    def __init__(self, net: NetDef, also_taken: Iterable[str] = ()) -> None:
        self.source, self.ops = net, dict(enumerate(net.op))
        self.nodes = {} if _has_gradients(net) else _editable(net)
        self._opaque = [index for index in self.ops if index not in self.nodes]
        self._lasting = {*net.external_output, *free_blobs(net)}  # the next run reads the latter
        names = (name for op in net.op for name in [*op.input, *op.output])
        self._taken, self._serials = {*names, *net.external_input, *self._lasting, *also_taken}, itertools.count(1)
        self._readers = defaultdict[Var, Counter[int]](Counter)
        self._writers = defaultdict[str, list[int]](list)
        for node in self.nodes.values():
            self._enter(node)

    def fresh(self, stem: str) -> Var:
        """A variable with a name that is not in use."""
        return Var(next(name for serial in self._serials if (name := f"{stem}#{serial}") not in self._taken))

    def readers(self, var: Var) -> list[int]:
        """The nodes that read a value, once for each time that they name it."""
        return list(self._readers[var].elements())

    def is_exposed(self, var: Var, after: int) -> bool:
        """Whether an opaque operator runs before the blob is next written."""
        return self._next(self._opaque, after) < self._next(self._writers[var.name], after)

    def escapes(self, var: Var, after: int) -> bool:
        """Whether anyone but its `readers` may see a value: an opaque operator, the caller or the next run."""
        return self.is_exposed(var, after) or (var.name in self._lasting and not self.is_written([var], after))

    def is_needed(self, var: Var, after: int) -> bool:
        return any(index > after for index in self._readers[var]) or self.escapes(var, after)

    def is_written(self, variables: Iterable[Var], after: int = -1, before: int | None = None) -> bool:
        """Whether an operator strictly between two indices may write the blob of one of `variables`."""
        writers = [self._opaque, *(self._writers[var.name] for var in variables)]
        return min(self._next(each, after) for each in writers) < (len(self.source.op) if before is None else before)

    def put(self, index: int, op: OperatorDef, inputs: Sequence[Var], outputs: Sequence[Var]) -> None:
        """Replace an operator with a copy of `op` on these variables."""
        function, op = built_in(op.type), deepcopy(op)
        op.input[:] = [var.name for var in inputs if var.version != STREAM]
        op.output[:] = [var.name for var in outputs]
        site = replace(self.nodes[index].site, type=op.type, inputs=tuple(op.input), outputs=tuple(op.output))
        self._leave(self.nodes[index])
        self.ops[index], self.nodes[index] = op, function(site, inputs, outputs, **function.signature.bind(op.arg))
        self._enter(self.nodes[index])

    def remove(self, index: int) -> None:
        self._leave(self.nodes.pop(index))
        del self.ops[index]

    def redirect(self, old: Var, new: Var) -> None:
        """Let the readers of one value read another."""
        for index in list(self._readers[old]):
            node = self.nodes[index]
            self.put(index, self.ops[index], [new if var == old else var for var in node.inputs], node.outputs)

    def net(self) -> NetDef:
        net = deepcopy(self.source)
        del net.op[:]
        net.op.extend(self.ops.values())
        return net

    def _enter(self, node: Node) -> None:
        for var in node.inputs:
            self._readers[var][node.site.index] += 1
        for var in node.outputs:
            insort(self._writers[var.name], node.site.index)

    def _leave(self, node: Node) -> None:
        for var in node.inputs:
            self._readers[var].pop(node.site.index, None)
        for var in node.outputs:
            del self._writers[var.name][bisect_right(self._writers[var.name], node.site.index) - 1]

    def _next(self, indices: Sequence[int], after: int) -> int:
        """The first of some sorted indices beyond `after`, or else the length of the net."""
        position = bisect_right(indices, after)
        return indices[position] if position < len(indices) else len(self.source.op)


def _editable(net: NetDef) -> dict[int, Node]:
    """The others are opaque: unknown, malformed, redefined, or able to touch blobs that they do not list."""
    linker, nodes = Linker(net, strict=False), {}
    for index, op in enumerate(net.op):
        # Only functions are edited, so subnets, gradients and Python operators need no linking.
        node = linker.add(index) if function_for(op.type) else unlinked(linker, index)
        plain = isinstance(node.op, Function) and node.op.name == op.type
        if plain and not (node.traits.unsafe or node.traits.updates or op.control_input):
            nodes[index] = node
    return nodes


def _has_gradients(net: NetDef) -> bool:
    """A gradient operator is answered from its forward operator, which must therefore stay as it is."""
    return any(op.is_gradient_op or ("Grad" in op.type and not function_for(op.type)) for op in net.op)
