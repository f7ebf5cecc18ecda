"""The pass that saves a training step some trips to memory, by fusing each Relu and its gradient with their neighbours.

A fused node computes its result from earlier variables, and the nodes that it passes over stay. So they still make
their checks, and XLA drops whatever nothing reads any more.
"""

from dataclasses import replace

from c2jax.backends.cpu.composite import BATCH_NORM_RELU, RELU_GRADIENT, SUM_RELU
from c2jax.ir.analysis import readers
from c2jax.ir.graph import Graph, Node, Var
from c2jax.ir.table import OPERATORS, wrapped
from c2jax.ops.pullback import PULLBACK
from c2jax.passes.layout import NHWC

_RELU, _SPATIAL_BN, _SUM, _ADD = (OPERATORS[name] for name in ("Relu", "SpatialBN", "Sum", "Add"))


def fuse_relus(graph: Graph) -> Graph:
    """It takes those after a SpatialBN that trains, and those between convolutions that have a gradient here."""
    rewriter = _Rewriter(graph)
    for node in graph.nodes:
        if node.op is PULLBACK and not node.host and node.arguments["seeded"] == (0,):
            rewriter.add_pullback(node)
        elif _is_relu(node):
            rewriter.add_relu(node)
    return replace(graph, nodes=tuple(rewriter.replaced.get(node, node) for node in graph.nodes))


class _Rewriter:
    def __init__(self, graph: Graph) -> None:
        self.read = readers(graph)
        self.makers = {node.outputs[0]: node for node in graph.nodes if node.outputs and not node.host}
        self.replaced: dict[Node, Node] = {}
        self.relus: dict[Var, Node] = {}  # by their inputs
        pullbacks = [node for node in graph.nodes if node.op is PULLBACK]
        self.differentiated = {n.inputs[0] for n in pullbacks if _is_relu(wrapped(n)) and NHWC in n.inputs[0].role}
        # Neither the gradient of a sum nor, after this pass, that of a Relu needs the values of its forward inputs.
        for node in pullbacks:
            if _is_relu(wrapped(node)) or _is_sum(wrapped(node)):
                self.read.subtract(node.inputs[: len(wrapped(node).inputs)])

    def add_relu(self, relu: Node) -> None:
        sums, terms = self._terms(relu.inputs[0])
        norms = [node for node in map(self._maker, terms) if node and _trains(node)]
        if norms:
            residual = [var for var in terms if var != norms[0].outputs[0]]
            self.replaced[relu] = BATCH_NORM_RELU([norms[0], *sums, relu], *norms[0].inputs, *residual)
        elif relu.inputs[0] not in self.differentiated:
            return
        elif sums:
            self.replaced[relu] = SUM_RELU([*sums, relu], *terms)
        self.relus[relu.inputs[0]] = relu

    def add_pullback(self, node: Node) -> None:
        forward, seed = wrapped(node), node.inputs[-1]
        if _is_relu(forward) and (node.inputs[0] in self.differentiated or node.inputs[0] in self.relus):
            # The output is positive wherever the input is, and the next layer's gradient needs it anyway.
            # The input then has one reader, so `fuse` can make the Relu a convolution's epilogue.
            y = self.relus[node.inputs[0]].outputs[0] if node.inputs[0] in self.relus else node.inputs[0]
            sums, terms = self._terms(seed)
            self.replaced[node] = RELU_GRADIENT([*sums, replace(node, inputs=(y, seed))], y, *terms)
        elif (after := self._maker(seed)) and after.op is PULLBACK and _is_relu(wrapped(after)):
            fused = self.replaced.get(self.relus.get(after.inputs[0], after))
            if fused and fused.op is BATCH_NORM_RELU and _differentiates(node, fused):
                arguments = {**node.arguments, "of": fused}
                self.replaced[node] = replace(node, inputs=(*fused.inputs, after.inputs[-1]), arguments=arguments)

    def _maker(self, var: Var) -> Node | None:
        """The node that computes a variable, if only one reader needs that."""
        return self.makers.get(var) if self.read[var] == 1 else None

    def _terms(self, var: Var) -> tuple[list[Node], tuple[Var, ...]]:
        """The sum that a reader of this variable can take over, if there is one, and what it then reads."""
        node = self._maker(var)
        return ([node], node.inputs) if node and _is_sum(node) else ([], (var,))


def _is_relu(node: Node) -> bool:
    return node.op is _RELU and len(node.inputs) == len(node.outputs) == 1 and not node.host


def _is_sum(node: Node) -> bool:
    return len(node.inputs) == 2 and (node.op is _SUM or (node.op is _ADD and not node.arguments["broadcast"]))


def _trains(node: Node) -> bool:
    return node.op is _SPATIAL_BN and not node.arguments["is_test"] and len(node.inputs) == 5


def _differentiates(pullback: Node, fused: Node) -> bool:
    """Whether it is the gradient of the SpatialBN in a fused node that has no residual."""
    norm, forward = fused.arguments["parts"][0], wrapped(pullback)
    return forward.op is norm.op and forward.arguments == norm.arguments and pullback.inputs[:-1] == fused.inputs
