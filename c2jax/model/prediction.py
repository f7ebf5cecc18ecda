"""The predict net within a net for training or testing: no labels, no backward pass, and no Dropout."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, Self

from c2jax.errors import MissingBlobError, listing, near
from c2jax.ir.analysis import needed, reached
from c2jax.ir.graph import Graph, Node, Var
from c2jax.ir.netdefs import all_operators, as_names, free_blobs, is_backward, outline, with_ops
from c2jax.model.core import Model
from c2jax.proto import NetDef, OperatorDef

_READER = re.compile(r".*Input|(Safe)?DequeueBlobs|Read(Next|Random)Batch")
_JUDGE = re.compile(r".*(Loss|CrossEntropy|Distance|Criterion|Accuracy).*")


@dataclass(frozen=True)
class Predictor:
    """All that it takes to make a `Model`, but for the workspace that holds the weights."""

    net: bytes
    inputs: tuple[str, ...]  # these are no weights, even if a run has left them in the workspace
    trained: frozenset[str]
    outputs: tuple[str, ...] | None  # of a net that was written to predict, and so keeps its mode

    @classmethod
    def of(
        cls, net: NetDef, inputs: Iterable[str], trained: Iterable[str] = (), outputs: Iterable[str] | None = None
    ) -> Self:
        return cls(
            net.SerializeToString(), tuple(inputs), frozenset(trained), None if outputs is None else tuple(outputs)
        )

    def to_model(
        self, workspace: Mapping[str, Any], outputs: Iterable[str] | None = None, inputs: Iterable[str] = ()
    ) -> Model:
        whole, named = NetDef.FromString(self.net), as_names(inputs)
        net = predict_net(whole, self.trained, self.outputs if outputs is None else outputs, named)
        for op in all_operators(net) if self.outputs is None else ():
            _to_test_mode(op)
        free, read = free_blobs(net), {name for op in whole.op if _READER.fullmatch(op.type) for name in op.output}
        if stray := [name for name in named if name not in free]:
            raise MissingBlobError(f"The outputs of net {net.name!r} do not need {stray[0]!r}{near(stray[0], free)}.")
        data = {*self.inputs, *named, *read}
        names = [name for name in net.external_input if name not in data]
        if missing := [name for name in names if name in self.trained and name not in workspace]:
            raise MissingBlobError(f"The workspace lacks the parameters {listing(missing)} of net {net.name!r}.")
        params = {name: workspace[name] for name in names if name in workspace}
        known = [name for name in self.inputs if name in net.external_input]
        fed = [name for name in dict.fromkeys([*named, *known, *net.external_input]) if name not in params]
        return Model(net, params, inputs=fed, allow={op.type for op in all_operators(net)})  # they are the user's own


def predict_net(
    net: NetDef, params: Collection[str], outputs: Iterable[str] | None = None, inputs: Iterable[str] = ()
) -> NetDef:
    """The operators from the inputs to `outputs`. The default is what the losses compare with labels.

    `params` are the trained blobs. What a reader writes is an input, as is any blob in `inputs`.
    """
    forward = with_ops(net, takewhile(lambda op: not is_backward(op), net.op))
    cut = set(as_names(inputs)).difference(free_blobs(forward))
    ops = []
    for op in forward.op:
        if not _READER.fullmatch(op.type) and cut.isdisjoint(op.output):
            ops.append(op)
        cut.difference_update(op.output)  # operators that then change it in place stay
    graph = outline(with_ops(net, ops))
    names = as_names(outputs) if outputs is not None else _declared(net, graph) or _predictions(graph, params)
    if not names:
        raise MissingBlobError(f"What net {net.name!r} predicts is not clear. Name the blobs, as in outputs=['y'].")
    ends = [graph.var(name) for name in names]
    read = {*ends, *(var for node in needed(graph.nodes, ends) for var in node.inputs)}
    unlabelled = outline(with_ops(net, [_without_labels(node, read) for node in graph.nodes]))
    kept = needed(unlabelled.nodes, [unlabelled.var(name) for name in names])
    result = with_ops(net, [node.arguments["op"] for node in kept], names)
    result.arg.extend(net.arg)
    result.external_input.extend(dict.fromkeys([*free_blobs(result), *(var.name for var in ends if not var.version)]))
    return result


def _declared(net: NetDef, graph: Graph) -> list[str]:
    """A net that has a loss may declare that, and its gradients too."""
    has_loss = any(_JUDGE.fullmatch(node.site.type) for node in graph.nodes) or any(map(is_backward, net.op))
    if has_loss:
        return []
    read = {var for node in graph.nodes for var in node.inputs}
    return list(net.external_output) or [
        n.outputs[0].name for n in graph.nodes if n.outputs and read.isdisjoint(n.outputs)
    ]


def _predictions(graph: Graph, params: Collection[str]) -> list[str]:
    """What depends on parameters, where a loss or a metric compares it with something that does not."""
    learned = reached(graph.nodes, map(Var, params))
    found: dict[Var, None] = {}
    for node in graph.nodes:
        if _JUDGE.fullmatch(node.site.type) and node.inputs[1:] and not learned.issuperset(node.inputs[:2]):
            guesses = learned.intersection(node.inputs[:2])
            found |= dict.fromkeys(node.outputs[:1] if guesses and node.site.type == "SoftmaxWithLoss" else guesses)
    if lost := [var.name for var in found if graph.var(var.name) != var]:
        raise MissingBlobError(f"Net {graph.name!r} overwrites its prediction {listing(lost)}. Name other `outputs`.")
    return [var.name for var in found]


def _without_labels(node: Node, read: Collection[Var]) -> OperatorDef:
    op: OperatorDef = node.arguments["op"]
    if op.type != "SoftmaxWithLoss" or any(var in read for var in node.outputs[1:]):
        return op
    softmax = deepcopy(op)
    softmax.type, softmax.input[:], softmax.output[:] = "Softmax", op.input[:1], op.output[:1]
    _keep_arguments(softmax, [argument for argument in op.arg if argument.name == "axis"])
    return softmax


def _to_test_mode(op: OperatorDef) -> None:
    if op.type == "Dropout" or op.type.startswith("SpatialBN"):
        _keep_arguments(op, [argument for argument in op.arg if argument.name not in ("is_test", "num_batches")])
        op.arg.add(name="is_test", i=1)
        del op.output[1:], op.input[5:]


def _keep_arguments(op: OperatorDef, arguments: Sequence[object]) -> None:
    copies = deepcopy(arguments)
    del op.arg[:]
    op.arg.extend(copies)  # type: ignore[arg-type]
