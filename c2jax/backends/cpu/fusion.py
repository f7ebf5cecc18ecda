"""The pass that fuses convolutions, poolings and FC with what follows them: each other, epilogues, and Concat."""

from collections.abc import Iterator, Mapping, Sequence
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import Any

import jax
from jax import Array

from c2jax.backends.cpu.kernel import are_float32, is_local_array, plain_of
from c2jax.backends.cpu.kernels.affine import AFFINES, Affine
from c2jax.backends.cpu.kernels.bands import run_chain
from c2jax.backends.cpu.kernels.convolution import Convolution
from c2jax.backends.cpu.kernels.epilogues import EPILOGUES, followed_by, identity
from c2jax.backends.cpu.kernels.layers import Layer, Shape, fits
from c2jax.backends.cpu.kernels.pooling import POOLINGS, Pooling
from c2jax.backends.cpu.kernels.views import View
from c2jax.backends.cpu.library import Library, floats
from c2jax.backends.cpu.packed import Packed, unpacked
from c2jax.backends.cpu.primitive import accelerated
from c2jax.backends.numpy.inference import output_types
from c2jax.ir.analysis import readers
from c2jax.ir.graph import Graph, Node, Var
from c2jax.ir.interpret import call, interpret
from c2jax.ir.table import OPERATORS, Primitive
from c2jax.kernels import names
from c2jax.kernels.window import Window
from c2jax.ops.nn.convolution import CONVOLUTIONS, PACKED_CONV
from c2jax.ops.nn.normalization import AFFINE_CHANNELS
from c2jax.ops.tensor.shapes import stated_axis
from c2jax.values import Value

Chain = tuple[Node, ...]  # each node's output is read by the next, and by nothing else

_WINDOWS: dict[str, Any] = dict.fromkeys([*CONVOLUTIONS, PACKED_CONV], Convolution) | dict.fromkeys(POOLINGS, Pooling)
_WINDOWS |= dict.fromkeys(AFFINES, Affine)
_STARTS = {*_WINDOWS, *AFFINE_CHANNELS, "SpatialBN"}
_BUILT_IN = {OPERATORS[name] for name in (*_WINDOWS, *EPILOGUES, "Concat", "Transpose")}


@dataclass(frozen=True)
class Fusion:
    """One chain, or the chains that write their results straight into that of a Concat."""

    library: Library
    chains: tuple[Chain, ...]
    concat: Node | None = None
    transposes: tuple[Node, ...] = ()  # of filters, which a kernel reads as they were

    @cached_property
    def graph(self) -> Graph:
        """What it must compute."""
        nodes = (*self.transposes, *(node for chain in self.chains for node in chain), *filter(None, [self.concat]))
        return Graph(nodes, nodes[-1].outputs[:1])

    def __call__(self, *inputs: Value) -> Sequence[Value]:
        leaves, tree = jax.tree.flatten(inputs)

        def bind(leaves: Sequence[Array]) -> dict[Var, Value]:
            return dict(zip(self.graph.inputs, jax.tree.unflatten(tree, leaves), strict=True))

        def apart(*leaves: Array) -> list[Array]:
            return [interpret(self.graph.nodes, bind(leaves))[self.graph.outputs[0]]]

        def native(joined: Sequence[Shape], *leaves: Array) -> list[Array]:
            return [self._run(bind(leaves), joined)]

        if not all(map(is_local_array, leaves)) or not are_float32(*leaves):
            return apart(*leaves)
        # The operators check their inputs here. Derivatives trace them later, perhaps under another target.
        types = bind(leaves)
        for node in self.graph.nodes:
            results = output_types(replace(node, op=plain_of(node.op)), [floats(*types[v].shape) for v in node.inputs])
            types |= zip(node.outputs, results, strict=True)
        if not self._supports(types):
            return apart(*leaves)
        context, joined = copy_context(), (*self.concat.inputs, self.concat.outputs[0]) if self.concat else ()
        with names.kernel("fused"):
            return accelerated(
                lambda *leaves: context.copy().run(apart, *leaves),
                partial(native, tuple(types[var].shape for var in joined)),
                None,
                *leaves,
                like=[types[self.graph.outputs[0]]],
            )

    def _supports(self, types: Mapping[Var, Value]) -> bool:
        images = [types[node.outputs[0]] for chain in self.chains for node in chain]
        if self.concat and _axis(self.concat) not in (-1, images[-1].ndim - 1):
            return False
        windows = [node for node in self.graph.nodes if node.op.name in _WINDOWS]
        return all(2 <= x.ndim <= 5 for x in images) and all(fits(self._window(node, types)) for node in windows)

    def _window(self, node: Node, types: Mapping[Var, Value]) -> Window:
        x, *weights = map(types.__getitem__, node.inputs)
        if _WINDOWS[node.op.name] is Convolution:  # its layer would also choose a method, by the sizes
            return Convolution(self.library, node).window(x.shape, weights[0])
        return self._layer(node, x.shape, weights).window

    def _layer(self, node: Node, shape: Shape, weights: Sequence[Value]) -> Layer:
        return _WINDOWS[node.op.name](self.library, node).layer(shape, *weights)

    def _run(self, env: Mapping[Var, Value], joined: Sequence[Shape]) -> Array:
        """`joined` has the shapes of the Concat's inputs, and then that of its result."""
        env = {
            **env,
            **{t.outputs[0]: View.of(env[t.inputs[0]]).transpose(*t.arguments["axes"]) for t in self.transposes},
        }
        if not self.concat:
            return self._run_chain(self.chains[0], env)
        chains = {chain[-1].outputs[0]: chain for chain in self.chains}
        y: Any = floats(*joined[-1])
        edges = accumulate((shape[-1] for shape in joined[:-1]), initial=0)
        for var, (start, end) in zip(self.concat.inputs, pairwise(edges), strict=True):
            into = View.of(y)[*[slice(None)] * (y.ndim - 1), start:end]
            y = self._run_chain(chains[var], env, into) if var in chains else self._finish(env[var], [], into)
        return y

    def _run_chain(self, chain: Chain, env: Mapping[Var, Value], into: View | None = None) -> Array:
        current = chain[0].inputs[0]
        x, layers = env[current], list[Layer]()
        for node in chain:
            shape, slot = layers[-1].output_shape if layers else x.shape, node.inputs.index(current)
            operands = [env[var] for i, var in enumerate(node.inputs) if i != slot]
            extend = partial(followed_by, op_type=node.op.name, operands=operands, arguments=node.arguments)
            if node.op.name in _WINDOWS:
                layers.append(self._layer(node, shape, operands))
            elif layers and (extended := extend(layers[-1])):
                layers[-1] = extended
            elif node.op.name in _STARTS and (alone := extend(identity(shape))):
                layers.append(alone)
            else:
                operands.insert(slot, self._finish(x, layers))
                x, layers = _call_plain(node, *operands)[0], []
            current = node.outputs[0]
        return self._finish(x, layers, into)

    def _finish(self, x: Array, layers: Sequence[Layer], into: View | None = None) -> Array:
        return run_chain(self.library, x, layers or ([identity(x.shape)] if into else []), into)


FUSED = Primitive("Fused", lambda *inputs, fusion: fusion(*inputs), transparent=True)


def parts_of(node: Node) -> Sequence[Node]:
    """The nodes that a fused one stands for. Any other stands for itself."""
    return node.arguments["fusion"].graph.nodes if node.op is FUSED else [node]


def fuse(graph: Graph, library: Library) -> Graph:
    """Each fusion stands where its last node stood."""
    read = readers(graph)
    transposes = {n.outputs[0]: n for n in graph.nodes if _is(n, "Transpose") and n.outputs and read[n.outputs[0]] == 1}
    fusions: dict[Node, Fusion] = {}
    for chains, concat in _groups(graph, read):
        filters = [n.inputs[1] for chain in chains for n in chain if n.op.name == PACKED_CONV and len(n.inputs) > 1]
        moved = tuple(t for var in filters if (t := transposes.get(var)) and t.arguments["axes"])
        fusion = Fusion(library, chains, concat, moved)
        if len(fusion.graph.nodes) > 1 or chains[0][0].op.name not in _WINDOWS:
            fusions |= dict.fromkeys(fusion.graph.nodes, fusion)

    def rewritten(node: Node) -> Iterator[Node]:
        if not (fusion := fusions.get(node)):
            yield node
        elif node is fusion.graph.nodes[-1]:
            yield FUSED(fusion.chains[0][0].site, list(fusion.graph.inputs), fusion.graph.outputs, fusion=fusion)

    return replace(graph, nodes=tuple(new for node in graph.nodes for new in rewritten(node)))


def _groups(graph: Graph, read: Mapping[Var, int]) -> list[tuple[tuple[Chain, ...], Node | None]]:
    chains: dict[Var, Chain] = {}  # by their results, the latest last
    joined: list[tuple[tuple[Chain, ...], Node | None]] = []
    for node in graph.nodes:
        if not node.inputs or not node.outputs or any(read[var] for var in node.outputs[1:]):
            continue
        ends = [var for var in node.inputs if var in chains and read[var] == 1]
        if _is(node, "Concat") and ends and not node.arguments["add_axis"] and _axis(node) not in (0, 1):
            joined.append((tuple(map(chains.pop, ends)), node))
        elif _is(node, *_WINDOWS, *EPILOGUES) and _is_channels_last_inference(node, graph.constants):
            ends = [var for var in ends if var == node.inputs[0] or node.op.name in ("Add", "Sum")]
            if ends or node.op.name in _STARTS:
                chains[node.outputs[0]] = (*(chains.pop(ends[0]) if ends else ()), node)
    return joined + [((chain,), None) for chain in chains.values()]


def _is(node: Node, *op_types: str) -> bool:
    return node.op.name in op_types and plain_of(node.op) in _BUILT_IN and not node.host


def _is_channels_last_inference(node: Node, constants: Mapping[Var, Value]) -> bool:
    if node.op.name in AFFINES:
        return any(isinstance(constants.get(var), Packed) for var in node.inputs[1:2])
    ordered = node.op.name in _WINDOWS or node.traits.ordered
    return (not ordered or node.arguments.get("order", "NHWC") == "NHWC") and node.arguments.get("is_test", True)


def _axis(concat: Node) -> int:
    return stated_axis(concat.arguments["axis"], concat.arguments["order"])


def _call_plain(node: Node, *inputs: Value) -> Sequence[Value]:
    return call(replace(node, op=plain_of(node.op)), *map(unpacked, inputs))
