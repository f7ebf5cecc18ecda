"""The backward pass of a list of operators, written as more operators under Caffe2's blob names."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, count
from typing import Any, NamedTuple

from c2jax.autodiff.control import recurrent_gradient
from c2jax.autodiff.generic import gradient_operator, identity, varied_inputs
from c2jax.build.blobs import BlobReference
from c2jax.build.core.arguments import MakeArgument
from c2jax.build.core.no_gradient import frozen_inputs
from c2jax.build.errors import BuildError
from c2jax.control import python
from c2jax.errors import OperatorError, UnknownOperatorError, near
from c2jax.ir.absent import advice
from c2jax.ir.graph import Node, Var
from c2jax.ir.link import MALFORMED, UNKNOWN, Linker
from c2jax.ir.netdefs import nets_in
from c2jax.ir.table import OPERATORS
from c2jax.proto import NetDef, OperatorDef


class GradientSlice(NamedTuple):
    """The gradient of a table that was looked up: `values` has one row for each of `indices`."""

    indices: Any
    values: Any


Term = str | GradientSlice


def backward_pass(operators: Iterable[OperatorDef], ys: Any) -> tuple[list[OperatorDef], dict[BlobReference, Any]]:
    """The operators that compute gradients, and the gradient of each blob that has one.

    `ys` lists the blobs to differentiate, or maps each to its gradient, where None stands for ones.
    """
    net = NetDef(op=operators)
    linker = _link(net)
    seeds = {}
    for y, seed in _as_mapping(ys).items():
        if str(y) not in linker.final:
            raise BuildError(f"The net has no blob {str(y)!r} to differentiate{near(str(y), linker.final)}.")
        seeds[linker.final[str(y)]] = seed
    path = _path(net.op, linker.nodes, seeds)
    writer = _Writer(net.op, linker, path)
    for var, seed in seeds.items():
        writer.seed(var, seed)
    later: Counter[Any] = Counter()
    for node, op in zip(reversed(linker.nodes), reversed(net.op), strict=True):
        writer.step(node, op, back=later[identity(op)])
        later[identity(op)] += 1
    return writer.ops, {BlobReference(name): _referenced(term) for name, term in writer.found.items()}


def _as_mapping(ys: Any) -> Mapping[Any, Any]:
    return ys if isinstance(ys, Mapping) else dict.fromkeys([ys] if isinstance(ys, str | BlobReference) else ys)


def _referenced(term: Term) -> Any:
    return BlobReference(term) if isinstance(term, str) else GradientSlice(*map(BlobReference, term))


def _link(net: NetDef) -> Linker:
    """An operator that cannot be linked matters only if a gradient reaches it."""
    linker = Linker(net, strict=False)
    linker.link()
    return linker


def _require_linked(node: Node) -> None:
    if node.inputs and node.op is UNKNOWN:
        reason = f"c2jax lacks this operator{advice(node.site.type, OPERATORS)}"
        raise UnknownOperatorError(f"{node.site.describe()} has no gradient: {reason}")
    if node.inputs and node.op is MALFORMED:
        raise OperatorError(f"{node.site.describe()} has no gradient: {node.arguments['error']}")


def _path(ops: Sequence[OperatorDef], nodes: Sequence[Node], ys: Iterable[Var]) -> dict[Node, list[int]]:
    """The nodes that pass a gradient on, each with the slots of the inputs that get one."""
    reached, path = set(ys), {}
    for node, op in zip(reversed(nodes), reversed(ops), strict=True):
        slots = []
        if node.site.type == "ZeroGradient":
            slots = [0]
        elif names := {var.name for var in _smooth_outputs(node) if var in reached}:
            _require_linked(node)
            slots = _passed_to(node, op, names)
        if slots:
            path[node] = slots
            reached.update(node.inputs[slot] for slot in slots)
    return path


def _smooth_outputs(node: Node) -> list[Var]:
    return [var for slot, var in enumerate(node.outputs) if slot not in node.traits.shape_outputs]


def _passed_to(node: Node, op: OperatorDef, outputs: set[str]) -> list[int]:
    """The slots of the inputs that get a gradient when these outputs have one."""
    slots = [slot for slot in varied_inputs(node) if slot not in frozen_inputs(op)]
    if not node.subgraphs or not node.traits.block:
        return slots
    outer = node.arguments.get("bindings") or {var.name: var.name for var in (*node.inputs, *node.outputs)}
    inside = _reached_in_subnets(op, {name for name in outer if outer[name] in outputs})
    reached = {outer[name] for name in inside if name in outer}
    return [slot for slot in slots if node.inputs[slot].name in reached]


def _reached_in_subnets(op: OperatorDef, outputs: set[str]) -> set[str]:
    """The blobs that a gradient may reach from `outputs`, in any branch and after any number of trips."""
    net = NetDef(op=[inner for argument in op.arg for subnet in nets_in(argument) for inner in subnet.op])
    steps, reached, before = list(zip(_link(net).nodes, net.op, strict=True)), set(outputs), 0
    while before < len(reached):
        before = len(reached)
        for node, inner in reversed(steps):
            if names := reached.intersection(var.name for var in _smooth_outputs(node)):
                reached.update(node.inputs[slot].name for slot in _passed_to(node, inner, names))
    return reached


@dataclass
class _Writer:
    """Writes a backward pass. Each reader of a value adds a term to its gradient, and the terms are then summed."""

    forward: Sequence[OperatorDef]
    linker: Linker
    path: Mapping[Node, list[int]]
    ops: list[OperatorDef] = field(default_factory=list)
    found: dict[str, Term] = field(default_factory=dict)  # each blob's finished gradient
    terms: defaultdict[Var, list[Term]] = field(default_factory=lambda: defaultdict(list))
    names: dict[str, Var] = field(default_factory=dict)  # gradient blobs in use, and whose they are

    def __post_init__(self) -> None:
        # How many terms of each gradient are still to be written.
        self.awaited = Counter(node.inputs[slot] for node, slots in self.path.items() for slot in slots)
        self.makers = {
            var: op for node, op in zip(self.linker.nodes, self.forward, strict=True) for var in node.outputs
        }
        self.fed = {var.name for node in self.linker.nodes for var in node.inputs if not var.version}
        # A gradient stays sparse only for a table that nothing but lookups read, and that passes it no further.
        self.dense = {var for node in self.path for var in node.outputs}
        for node, slots in self.path.items():
            self.dense.update(node.inputs[slot] for slot in slots if not self._looks_up(node, slot))

    def _looks_up(self, node: Node, slot: int) -> bool:
        """Whether the slot is a table whose ids are still there when the backward pass runs."""
        return (
            node.traits.lookup[:1] == (slot,)
            and self.linker.final[(ids := node.inputs[node.traits.lookup[1]]).name] == ids
        )

    def seed(self, var: Var, given: Any) -> None:
        """Starts the gradient of a value that is differentiated: with the given blob, or else with ones."""
        like = self.makers.get(var, OperatorDef())
        if given is None:
            term: Term = f"{var.name}_autogen_grad"
            self.emit(like, "ConstantFill", [var.name], [str(term)], value=1.0)
        elif not isinstance(given, GradientSlice):
            term = str(given)
        elif var in self.dense:
            term = self.name(var)
            self.emit(like, "SparseToDense", [*map(str, given), var.name], [term])
        else:
            term = GradientSlice(*map(str, given))
        if isinstance(term, str):
            self.names[term] = var
            self.dense.add(var)
        self.terms[var].append(term)
        self.found[var.name] = term

    def step(self, node: Node, op: OperatorDef, back: int) -> None:
        """Adds the gradient operator of one node. `back` counts the later operators that look the same."""
        cotangents = {var.name: str(self.terms.pop(var)[0]) for var in node.outputs if var in self.terms}
        for name in cotangents.values():
            self.names.pop(name, None)
        for name in cotangents:
            if name in self.fed or any(var.name == name for var in node.inputs):
                self.found.pop(name, None)  # it stands for an earlier value, which has its own gradient or none
        if node not in self.path:
            return
        variables = [node.inputs[slot] for slot in self.path[node]]
        gradients = [(var.name, self.term(node, var)) for var in variables]
        by_slot = {slot: name for slot, (_, name) in zip(self.path[node], gradients, strict=True)}
        if op.type == "ZeroGradient":
            self.emit(op, "ConstantFill", op.input, [gradients[0][1]], value=0.0)
        elif op.type == python.FORWARD:
            self.call_back(node, op, cotangents, by_slot)
        elif not back and (own := recurrent_gradient(op, cotangents, by_slot)):
            self.append(op, own)
        else:
            sparse = any(var not in self.dense for var in variables)
            self.append(op, gradient_operator(op, list(cotangents.items()), gradients, back=back, sparse=sparse))
        self.ops[-1].is_gradient_op = True
        self.awaited.subtract(variables)
        for var in dict.fromkeys(variables):
            if not self.awaited[var]:
                self.terms[var] = [self.total(op, var)]
                self.found[var.name] = self.terms[var][0]

    def call_back(self, node: Node, op: OperatorDef, cotangents: Mapping[str, str], by_slot: Mapping[int, str]) -> None:
        """JAX cannot see into a Python operator, so its `grad_f` is called, with Caffe2's order of blobs."""
        callback = python.callback_of(op)
        if not callback or not callback.gradient:
            raise BuildError(f"{node.site.describe()} has no gradient. Give it a grad_f, or put StopGradient after it.")
        ys = [op.output[slot] for slot in python.chosen(op, "grad_output_indices", len(op.output))]
        zeros = {y: f"{y}_autogen_grad" for y in ys if y not in cotangents}
        for y, name in zeros.items():
            self.emit(op, "ConstantFill", [y], [name], value=0.0)
        dxs = [by_slot[slot] for slot in python.chosen(op, "grad_input_indices", len(op.input))]
        inputs = [*op.input, *op.output, *(zeros.get(y) or cotangents[y] for y in ys)]
        self.append(op, OperatorDef(type=python.GRADIENT, input=inputs, output=dxs, arg=op.arg))

    def name(self, var: Var, suffix: str = "grad") -> str:
        """`x_grad`, or if that holds a term that is still needed, `_x_grad_autosplit_0` and so on."""
        choices = chain([f"{var.name}_{suffix}"], (f"_{var.name}_{suffix}_autosplit_{i}" for i in count()))
        name = next(name for name in choices if name not in self.names)
        self.names[name] = var
        return name

    def term(self, node: Node, var: Var) -> str:
        """The blob for one more term of a gradient."""
        if var in self.dense:
            self.terms[var].append(name := self.name(var))
        else:
            name = self.name(var, "grad_values")
            self.terms[var].append(GradientSlice(node.inputs[node.traits.lookup[1]].name, name))
        return name

    def total(self, like: OperatorDef, var: Var) -> Term:
        """The whole gradient: dense terms are summed, and sparse ones joined."""
        terms = self.terms[var]
        if len(terms) == 1:
            return terms[0]
        if var in self.dense:
            for term in terms:
                self.names.pop(str(term), None)
            self.emit(like, "Sum", map(str, terms), [name := self.name(var)])
            return name
        joined = GradientSlice(f"{var.name}_grad_indices_concat", f"{var.name}_grad_values_concat")
        for name, parts in zip(joined, zip(*terms, strict=True), strict=True):
            self.emit(like, "Concat", parts, [name, f"{name}_split"], axis=0)
        return joined

    def emit(self, like: OperatorDef, kind: str, inputs: Iterable[str], outputs: list[str], **arguments: Any) -> None:
        arg = [MakeArgument(*item) for item in arguments.items()]
        self.append(like, OperatorDef(type=kind, input=inputs, output=outputs, arg=arg))

    def append(self, like: OperatorDef, op: OperatorDef) -> None:
        if like.HasField("device_option"):
            op.device_option.CopyFrom(like.device_option)
        self.ops.append(op)


class GradientRegistry:
    """Caffe2's entry points to the backward pass. There is no registry: every gradient is `jax.vjp`."""

    @classmethod
    def GetBackwardPass(
        cls, operators: Iterable[OperatorDef], ys: Any, ys_generate_gradient: bool = False
    ) -> tuple[list[OperatorDef], dict[BlobReference, Any]]:
        return backward_pass(operators, ys)

    @classmethod
    def GetGradientForOp(cls, op: OperatorDef, g_output: Sequence[Any]) -> tuple[list[OperatorDef], list[Any]]:
        """The gradient operators of one operator, and the gradient of each of its inputs, or None."""
        ops, found = backward_pass([op], {y: dy for y, dy in zip(op.output, g_output, strict=False) if dy})
        terms = [found.get(BlobReference(name)) for name in op.input]
        return ops, [GradientSlice(*map(str, p)) if isinstance(p, GradientSlice) else p and str(p) for p in terms]

    @classmethod
    def RegisterGradient(cls, op_type: str) -> None:
        raise BuildError(
            f"c2jax differentiates {op_type} itself and takes no gradient makers. For a gradient of your own, "
            "register a function that has a jax.custom_vjp with c2jax.operator, or use net.Python(f, grad_f)."
        )
