"""Keep images NHWC between operators, and lay filters out as the kernels take them.

NHWC starts at each 2-D convolution and spreads through every operator that can follow it there. A gradient node
follows its forward node. Each NHWC result is also transposed back, and the transposes that nothing reads are dropped.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from c2jax.ir.analysis import readers
from c2jax.ir.graph import Graph, Node, Var
from c2jax.ir.interpret import call
from c2jax.ir.table import Wrapper, wrapped
from c2jax.ops.broadcasting import aligned_shape
from c2jax.ops.nn.convolution import PACKED_CONV
from c2jax.ops.pullback import PULLBACK
from c2jax.ops.registry import Function, built_in
from c2jax.passes.affine import against_image, is_whole_array
from c2jax.values import Value, is_float

Axes = tuple[int, ...]
NHWC, NCHW = (0, 2, 3, 1), (0, 3, 1, 2)
_FILTER_AXES = {"NCHW": (2, 3, 1, 0), "NHWC": (1, 2, 3, 0)}
_TRANSPOSE, _PACKED_CONV = built_in("Transpose"), built_in(PACKED_CONV)
# Unlike Transpose, these are rowwise.
_IMAGE_TRANSPOSES: dict[Axes, Function] = {NHWC: built_in("NCHW2NHWC"), NCHW: built_in("NHWC2NCHW")}

_OTHER_OUTPUTS_ARE_NO_IMAGES = {"Concat", "GroupNorm", "InstanceNorm", "SpatialBN"}


class _Materialize(Wrapper):
    """Keeps a result and its gradient in memory. XLA would recompute a whole residual chain for each reader."""

    def call(self, node: Node, *inputs: Value, count: Any = None) -> Sequence[Value]:
        y, *others = call(wrapped(node), *inputs, count=count)
        return [jax.lax.optimization_barrier(y) if is_float(y) else y, *others]


class _LegacyBroadcast(Wrapper):
    """A binary operator that broadcasts as NumPy does, on NHWC shapes that Caffe2's narrower rule allows as NCHW."""

    def call(self, node: Node, *inputs: Value, count: Any = None) -> Sequence[Value]:
        aligned_shape(*(tuple(x.shape[axis] for axis in NCHW) for x in inputs), broadcast=True)
        return call(wrapped(node), *inputs, count=count)


MATERIALIZE, _LEGACY_BROADCAST = _Materialize("Materialize"), _LegacyBroadcast("LegacyBroadcast")


def channels_last(graph: Graph, ranks: Mapping[Var, int | None], platform: str) -> Graph:
    convolutions = [node for node in graph.nodes if node.op.name in ("Conv", "Conv2D") and node.outputs]
    differentiated = [wrapped(node) for node in graph.nodes if node.op is PULLBACK]
    trains = any(node.op.name in ("Conv", "Conv2D") for node in differentiated)
    if not convolutions and not trains:
        return graph
    results = {var for node in convolutions for var in node.outputs}
    if not graph.constants and 2 * len(results.intersection(graph.outputs)) >= len(results):
        return _noting(graph, "most results of convolutions are outputs, and would have to be transposed back")
    if trains and platform != "cpu":
        return _noting(graph, "cuDNN chooses the layouts for training")
    rewriter = _Rewriter(graph, ranks, materializes=trains)
    for node in graph.nodes:
        rewriter.add(node)
    return rewriter.finish()


def round_filters(graph: Graph) -> Graph:
    """To bfloat16, once and not in every call. A depthwise filter is small, and its kernel works in float32."""
    packed = {node.inputs[1] for node in graph.nodes if node.op is _PACKED_CONV}
    dense = {var: w for var, w in graph.constants.items() if var in packed and w.shape[-2] > 1}
    rounded = {var: w.astype(jnp.bfloat16) for var, w in dense.items() if w.dtype == np.float32}
    return replace(graph, constants={**graph.constants, **rounded})


def _noting(graph: Graph, reason: str) -> Graph:
    return replace(graph, notes=(*graph.notes, f"images stay NCHW: {reason}"))


class _Form(NamedTuple):
    """A node that takes some inputs transposed."""

    node: Node
    axes: Mapping[int, Axes]  # by the input's slot
    nhwc: bool = True  # whether its first output is transposed too


class _Rewriter:
    def __init__(self, graph: Graph, ranks: Mapping[Var, int | None], materializes: bool) -> None:
        self.graph, self.read, self.materializes = graph, readers(graph), materializes
        self.constants, self.notes = dict(graph.constants), list(graph.notes)
        self.rank_4 = {var for var, rank in ranks.items() if rank == 4}
        self.rank_4 |= {var for var, value in graph.constants.items() if getattr(value, "ndim", None) == 4}
        self.nodes: list[Node] = []
        self.transposes: set[Node] = set()
        self.transposed: dict[tuple[Var, Axes], Var] = {}

    def add(self, node: Node) -> None:
        if node.op is PULLBACK:
            self._add_pullback(node)
        elif form := self._form(node):
            self._add_form(form, {0: NHWC} if form.nhwc else {})
        else:
            self.nodes.append(node)
            if node.traits.elementwise and node.inputs and self.rank_4.issuperset(node.inputs):
                self.rank_4.update(node.outputs[:1])

    def finish(self) -> Graph:
        live, kept = set(self.graph.outputs), []
        for node in reversed(self.nodes):
            if node not in self.transposes or node.outputs[0] in live:
                live.update(node.inputs)
                kept.append(node)
        return replace(self.graph, nodes=tuple(kept[::-1]), constants=self.constants, notes=tuple(self.notes))

    def _form(self, node: Node) -> _Form | None:
        """The node on NHWC inputs, if it has such a form and they are at hand."""
        others_read = any(self.read[var] for var in node.outputs[1:])
        if not node.inputs or not node.outputs or (others_read and node.op.name not in _OTHER_OUTPUTS_ARE_NO_IMAGES):
            return None
        name, arguments, traits = node.op.name, node.arguments, node.traits
        at_hand = [(var, NHWC) in self.transposed for var in node.inputs]
        every_input = dict.fromkeys(range(len(node.inputs)), NHWC)
        if name in ("Conv", "Conv2D") and arguments["activation"] != "Relu":
            return self._packed(node)
        if traits.ordered and arguments["order"] == "NCHW" and at_hand[0]:
            return _Form(_with(node, order="NHWC"), {0: NHWC})
        if name == "Concat" and all(at_hand) and not arguments["add_axis"]:
            axis = arguments["axis"] if arguments["axis"] is not None else 3 if arguments["order"] == "NHWC" else 1
            return _Form(_with(node, axis=NCHW[axis], order=None), every_input) if -4 <= axis < 4 else None
        if not traits.elementwise or traits.random or traits.host:
            return None
        if at_hand[0] and "broadcast" in arguments and is_whole_array(self.constants.get(node.inputs[-1])):
            return self._with_constant(node)
        realigns = arguments.get("broadcast") and (arguments.get("axis") not in (None, -1, 0) or arguments["axis_str"])
        if any(at_hand) and self.rank_4.issuperset(node.inputs) and not realigns:
            return _Form(self._materialized(node) if len(node.inputs) == 1 else _aligned(node), every_input)
        return None

    def _packed(self, conv: Node) -> _Form | None:
        w, order = conv.inputs[1], conv.arguments["order"]
        if w not in self.rank_4:
            self.notes.append("a convolution is not packed: its filter is not known to be a 2-D one")
        if w not in self.rank_4 or (order == "NHWC" and w not in self.constants):
            return None
        arguments = {name: value for name, value in conv.arguments.items() if name not in ("order", "activation")}
        packed = self._materialized(_PACKED_CONV(conv.site, conv.inputs, conv.outputs, **arguments))
        return _Form(packed, {1: _FILTER_AXES[order]} | ({0: NHWC} if order == "NCHW" else {}), order == "NCHW")

    def _with_constant(self, node: Node) -> _Form | None:
        """A binary operator, whose constant operand is aligned here and not by the legacy arguments."""
        value = self.constants[node.inputs[-1]]
        if len(node.inputs) != 2 or not (shape := against_image(value.shape, 4, node.arguments)):
            return None
        self.constants[aligned := node.outputs[0].derive("operand")] = np.asarray(value).reshape(shape)
        return _Form(_aligned(replace(node, inputs=(node.inputs[0], aligned))), {0: NHWC, 1: NHWC})

    def _materialized(self, node: Node) -> Node:
        return MATERIALIZE(node) if self.materializes else node

    def _add_pullback(self, node: Node) -> None:
        forward, seeded, varied = wrapped(node), node.arguments["seeded"], node.arguments["varied"]
        form = self._form(forward)
        # A gradient that a caller feeds may have any shape of the right size.
        seed = len(forward.inputs) + seeded.index(0) if 0 in seeded else None
        fits = seed and node.inputs[seed].version and node.inputs[seed] in self.rank_4 and len(seeded) == 1
        if not (form and seed and fits and form.node.inputs == forward.inputs):
            self.nodes.append(node)
            self.rank_4.update(
                y for y, slot in zip(node.outputs, varied, strict=True) if node.inputs[slot] in self.rank_4
            )
            return
        axes = {**form.axes, **({seed: NHWC} if form.nhwc else {})}
        results = {i: axes[slot] for i, slot in enumerate(varied) if slot in axes}
        self._add_form(_Form(_with(node, of=form.node), axes), results)

    def _add_form(self, form: _Form, results: Mapping[int, Axes]) -> None:
        """`results` are the outputs that come out transposed."""
        node = form.node
        inputs = [self._input(node, var, form.axes[i]) if i in form.axes else var for i, var in enumerate(node.inputs)]
        outputs = [_named(var, results[i]) if i in results else var for i, var in enumerate(node.outputs)]
        self.nodes.append(replace(node, inputs=tuple(inputs), outputs=tuple(outputs)))
        for i, axes in results.items():
            self.transposed[node.outputs[i], axes] = outputs[i]
            self.rank_4.add(node.outputs[i])
            self._transpose(node, outputs[i], node.outputs[i], tuple(np.argsort(axes).tolist()))

    def _input(self, reader: Node, var: Var, axes: Axes) -> Var:
        if (var, axes) not in self.transposed:
            new = self.transposed[var, axes] = _named(var, axes)
            self.rank_4.add(var)  # or else the convolution that reads it fails
            if is_whole_array(self.constants.get(var)) and self.constants[var].ndim == 4:
                self.constants[new] = np.asarray(self.constants[var]).transpose(axes)
            else:
                self._transpose(reader, var, new, axes)
        return self.transposed[var, axes]

    def _transpose(self, beside: Node, old: Var, new: Var, axes: Axes) -> None:
        image = _IMAGE_TRANSPOSES.get(axes)
        node = image(beside.site, [old], [new]) if image else _TRANSPOSE(beside.site, [old], [new], axes=axes)
        self.nodes.append(node)
        self.transposes.add(node)


def _aligned(node: Node) -> Node:
    """The node for operands of equal rank."""
    legacy = node.arguments.get("broadcast")
    return _LEGACY_BROADCAST(_with(node, broadcast=False, axis=-1, axis_str="")) if legacy else node


def _named(var: Var, axes: Axes) -> Var:
    return var.derive("NHWC" if axes == NHWC else "packed" if axes == _FILTER_AXES["NCHW"] else "packed NHWC")


def _with(node: Node, **arguments: Any) -> Node:
    return replace(node, arguments={**node.arguments, **arguments})
