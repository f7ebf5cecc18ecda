"""From a model's nodes to ONNX nodes, one converter after another."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import numpy as np

from c2jax.errors import BlobError, OperatorError
from c2jax.export.onnx.builder import Builder, Converter, Step, Tensor, call, fresh_name, live_steps
from c2jax.export.onnx.converters import control, converter_for, recurrent
from c2jax.export.onnx.examples import evaluate, inferred, observed
from c2jax.export.subgraphs import Subgraph, as_array, is_random
from c2jax.ir.analysis import free_variables, needed, reached
from c2jax.ir.graph import STREAM, Node, Var
from c2jax.ir.table import find
from c2jax.ops.checks import require
from c2jax.values import Int8Tensor, Value, describe

_CONTROL = control.CONVERTERS | {"RecurrentNetwork": recurrent.recurrent_network}


@dataclass(frozen=True)
class Translation:
    name: str
    inputs: Sequence[Tensor]
    outputs: Mapping[str, Tensor]  # by blob
    steps: Sequence[Step]
    constants: Mapping[str, np.ndarray]
    tensors: Mapping[Var, Tensor]  # of the outermost net


def require_converters(subgraph: Subgraph, fed: Collection[str]) -> None:
    """Refuse the operators that have no converter. This needs no example input."""
    subgraph.refuse("ONNX", _lacking(_varying(subgraph.nodes, map(Var, [*fed, *subgraph.inputs]))))


def translate(subgraph: Subgraph, fed: Mapping[str, np.ndarray], *, made_up: bool = False) -> Translation:
    """The subgraph as ONNX nodes. What depends on weights alone is folded here, so it needs no converter.

    Examples that are `made_up` may not suit the net, so it runs on them only where inference finds no shape.
    """
    if not set(subgraph.inputs) <= fed.keys():
        require_converters(subgraph, fed)
    if not made_up and not _lacking(_varying(subgraph.nodes, map(Var, fed))):
        subgraph.answers(fed)  # raises if the examples do not suit the net
    names = subgraph.names(fed)
    g = Builder(set(names.values()))
    weights = {Var(name): subgraph.params[name] for name in subgraph.free if name in subgraph.params}
    inputs = {Var(name): replace(_tensor(g, name, x), example=x) for name, x in fed.items()}
    scope = _Scope(g, names, {var: _constant(g, names[var], x) for var, x in weights.items()} | inputs)
    with subgraph.rounding(fed):
        subgraph.refuse("ONNX", scope.convert(subgraph.nodes, subgraph.outputs.values()))
    outputs = {name: scope.tensors[var] for name, var in subgraph.outputs.items()}
    if flaws := [y.flaw for y in outputs.values() if y.flaw]:
        raise BlobError(f"The net cannot be exported to ONNX: {flaws[0]}. Ask for other blobs.")
    steps = live_steps(g.steps, outputs.values())
    live = {*(y.name for y in outputs.values()), *(name for step in steps for name in step.reads())}
    constants = {name: value for name, value in g.constants.items() if name in live}
    return Translation(subgraph.graph.name, list(inputs.values()), outputs, steps, constants, scope.tensors)


@dataclass
class _Scope:
    """The values of a net or of one of its subnets."""

    g: Builder
    names: Mapping[Var, str] = field(default_factory=dict)
    tensors: dict[Var, Tensor] = field(default_factory=dict)  # at first the inputs, each with its example

    def convert(self, nodes: Sequence[Node], wanted: Collection[Var]) -> dict[Node, str]:
        """Add the nodes. The result says why any of them cannot be exported."""
        varying = _varying(nodes, (var for var, x in self.tensors.items() if x.value is None and not x.flaw))
        refusals = _lacking(varying)
        read = dict.fromkeys([*(var for node in varying for var in node.inputs), *wanted])
        made = {var for node in set(nodes).difference(varying) for var in node.outputs}
        for var, x in evaluate(nodes, self._examples(), [var for var in read if var in made]).items():
            self.tensors[var] = _constant(self.g, self._name(var), x)
        self._declare(varying, reached(varying, (var for node in refusals for var in node.outputs)))
        for node in varying:
            known = all(var in self.tensors for var in (*node.inputs, *node.outputs) if var.version > 0)
            if known and node not in refusals:
                self.g.stem = self.tensors[node.outputs[0]].name
                try:
                    (self._convert_control if node.subgraphs else self._convert)(node, read)
                except OperatorError as error:
                    refusals[node] = str(error)
        return {node: refusals[node] for node in varying if node in refusals}

    def _examples(self) -> dict[Var, Value]:
        return {var: x.example for var, x in self.tensors.items()}

    def _name(self, var: Var) -> str:
        return self.names.get(var) or fresh_name(self.g.taken, f"{var.name}#inner")

    def _declare(self, nodes: Sequence[Node], lost: Collection[Var]) -> None:
        """Make a tensor for each output. What is `lost` may not run, so there only inference serves."""
        given = self._examples()
        types = inferred(nodes, {var: x for var, x in given.items() if self.tensors[var].value is not None}, given)
        running = [node for node in nodes if not any(var in lost for var in node.outputs)]
        needs_examples = [var for node in running if node.subgraphs for var in node.inputs]
        types, values = observed(running, given, types, needs_examples)
        for var in (var for node in nodes for var in node.outputs):
            if var not in lost or types.get(var) is not None:
                self.tensors[var] = replace(_tensor(self.g, self._name(var), types[var]), example=values.get(var))

    def _convert(self, node: Node, read: Collection[Var]) -> None:
        convert, start = _converter(node), len(self.g.steps)
        assert convert
        inputs: list[Any] = [self.tensors.get(var) for var in node.inputs if var.version != STREAM]
        outputs = {var: self.tensors[var] for var in node.outputs if var.version != STREAM}
        if not all(x.ranked for x in inputs if x):
            self.tensors |= {var: replace(y, ranked=False) for var, y in outputs.items()}
        results = call(convert, self.g, inputs, {**node.arguments, "outputs": list(outputs.values())})
        if lost := [var.name for var in node.outputs[len(results) :] if var in read]:
            raise OperatorError(f"its output {lost[0]!r} has no ONNX form")
        self._adopt(start, dict(zip(outputs.values(), results, strict=False)))

    def _convert_control(self, node: Node, read: Collection[Var]) -> None:
        """Its outputs take their types from its subnets, since the example may reach none that writes them."""
        blobs = {var.name: self.tensors[var] for var in node.inputs if var in self.tensors}
        if any(x.example is None for x in blobs.values()):  # it follows a refused operator
            return
        wanted, start = {var.name: var for var in node.outputs if var in read}, len(self.g.steps)
        made = _CONTROL[node.op.name](self.g, partial(_inline, self.g), node, blobs, list(wanted))
        for name, var in wanted.items():
            blob = self.tensors[var]
            y = made.get(name, replace(blob, flaw=f"blob {name!r} has no ONNX form"))
            typical = blob if y.flaw or (blob.dtype, len(blob.shape)) == (y.dtype, len(y.shape)) else y
            self.tensors[var] = replace(y, name=blob.name, value=None, shape=typical.shape, example=typical.example)
        self._adopt(start, {y: made[name] for name, var in wanted.items() if not (y := self.tensors[var]).flaw})

    def _adopt(self, start: int, results: Mapping[Tensor, Tensor]) -> None:
        """Give the results of the steps from `start` on the names and dtypes of their blobs."""
        g, renamed = self.g, dict[str, str]()
        for blob, result in results.items():
            result = g.cast(result, blob.dtype)
            if result.name in renamed or not any(result.name in step.outputs for step in g.steps[start:]):
                result = g("Identity", result)
            renamed[result.name] = blob.name
        g.steps[start:] = [step.renamed(renamed) for step in g.steps[start:]]


def _inline(
    g: Builder, nodes: Sequence[Node], inputs: Mapping[Var, Tensor], wanted: Collection[Var]
) -> dict[Var, Tensor]:
    """Add what it takes of a subnet's nodes to compute `wanted`, each with its example if the subnet can run."""
    nodes, start = needed(nodes, wanted), len(g.steps)
    for var, reader in free_variables(nodes).items():
        exists = var in inputs or var.version == STREAM or reader.may_lack(var)
        require(exists, "its subnet reads blob {!r}, which does not exist there", var.name)

    def attempt(inputs: Mapping[Var, Tensor]) -> tuple[_Scope, dict[Node, str]]:
        del g.steps[start:]
        scope = _Scope(g, tensors=dict(inputs))
        return scope, scope.convert(nodes, wanted)

    try:
        scope, refusals = attempt(inputs)
    except OperatorError:  # a branch that the example does not take, such as a head for no boxes
        try:
            scope, refusals = attempt(inputs := {var: _not_empty(x) for var, x in inputs.items()})
        except OperatorError as error:
            raise OperatorError(f"its subnet fails on this example, so give one that reaches it ({error})") from None
    if refusals:
        node, reason = next(iter(refusals.items()))
        raise OperatorError(f"its subnet has {node.site.type}, as operator {node.site.index}, and {reason}")
    values = {}
    with suppress(OperatorError):
        values = evaluate(nodes, {var: x.example for var, x in inputs.items()}, wanted)
    return {var: _with_example(scope.tensors[var], values.get(var)) for var in wanted}


def _with_example(x: Tensor, value: Value) -> Tensor:
    """Zeros serve where no value is known."""
    if value is None and not x.flaw:
        value = np.full(x.shape, b"" if x.dtype == object else 0, x.dtype)
    return replace(x, example=x.example if value is None else value)


def _not_empty(x: Tensor) -> Tensor:
    """With an example of zeros, one long on the axes where it was empty."""
    if x.value is not None or all(x.shape):
        return x
    shape = tuple(max(n, 1) for n in x.shape)
    return replace(x, shape=shape, example=jax.tree.map(lambda leaf: np.zeros(shape, leaf.dtype), x.example))


def _converter(node: Node) -> Converter | None:
    return recurrent.LINKS.get(node.op.name) or converter_for(node.site.type)


def _lacking(nodes: Sequence[Node]) -> dict[Node, str]:
    lacking = [node for node in nodes if node.op.name not in _CONTROL and not _converter(node)]
    return {node: "it has no ONNX form" if find(node.site.type) else "c2jax lacks it" for node in lacking}


def _varying(nodes: Sequence[Node], inputs: Iterable[Var]) -> list[Node]:
    """The nodes that cannot be computed from the weights."""
    sources = [var for node in nodes if is_random(node) or not find(node.site.type) for var in node.outputs]
    found = reached(nodes, [*inputs, *sources])
    return [node for node in nodes if not found.isdisjoint(node.outputs)]


def _tensor(g: Builder, name: str, value: Value) -> Tensor:
    if isinstance(value, Int8Tensor):
        return replace(_tensor(g, name, value.data), scale=value.scale, zero_point=value.zero_point)
    if not hasattr(value, "dtype"):
        return Tensor(g, name, np.dtype(object), flaw=f"blob {name!r} is a {describe(value)}, which ONNX cannot hold")
    return Tensor(g, name, np.dtype(value.dtype), tuple(value.shape))


def _constant(g: Builder, name: str, value: Value) -> Tensor:
    x = replace(_tensor(g, name, value), example=value)
    if x.flaw:
        return x
    g.constants[name] = as_array(value)
    return replace(x, value=g.constants[name])
