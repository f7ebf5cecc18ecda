"""Keep images channels-last between operators, and lay filters out as the kernels take them.

As in Caffe2, NHWC and NCHW name the two orders at any rank. NHWC starts at each convolution and spreads through every
operator that can follow it there. A gradient node follows its forward node. Each NHWC result is also transposed back,
and the transposes that nothing reads are dropped.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from c2jax.ir.analysis import readers
from c2jax.ir.graph import Graph, Node, Var
from c2jax.ir.interpret import call
from c2jax.ir.table import Wrapper, wrapped
from c2jax.ops.broadcasting import aligned_shape
from c2jax.ops.nn.convolution import CONVOLUTIONS, PACKED_CONV
from c2jax.ops.pullback import PULLBACK
from c2jax.ops.registry import built_in
from c2jax.ops.tensor.shapes import stated_axis
from c2jax.passes.affine import against_image, is_whole_array
from c2jax.values import Value

# The roles of transposed variables: an image, and the filter of a convolution in either order.
NHWC, _PACKED, _PACKED_NHWC = "NHWC", "packed", "packed NHWC"

_TRANSPOSE, _PACKED_CONV = built_in("Transpose"), built_in(PACKED_CONV)
_TO_NHWC, _TO_NCHW = built_in("NCHW2NHWC"), built_in("NHWC2NCHW")  # unlike Transpose, these are rowwise

_STARTS = {*CONVOLUTIONS, "ConvTranspose"}
_OTHER_OUTPUTS_ARE_NO_IMAGES = {"Concat", "GroupNorm", "InstanceNorm", "SpatialBN"}


class _LegacyBroadcast(Wrapper):
    """A binary operator that broadcasts as NumPy does, on NHWC shapes that Caffe2's narrower rule allows as NCHW."""

    def call(self, node: Node, *inputs: Value, count: Any = None) -> Sequence[Value]:
        aligned_shape(*((x.shape[0], x.shape[-1], *x.shape[1:-1]) for x in inputs), broadcast=True)
        return call(wrapped(node), *inputs, count=count)


_LEGACY_BROADCAST = _LegacyBroadcast("LegacyBroadcast")


def channels_last(graph: Graph, ranks: Mapping[Var, int | None], platform: str, defer: bool = False) -> Graph:
    """With `defer`, an intermediate image is output as NHWC, and the caller transposes it if anyone asks for it."""
    convolutions = [node for node in graph.nodes if node.op.name in _STARTS and node.outputs]
    trains = any(wrapped(node).op.name in _STARTS for node in graph.nodes if node.op is PULLBACK)
    if not convolutions and not trains:
        return graph
    if platform != "cpu":
        results = {var for node in convolutions for var in node.outputs}
        if trains:
            return _noting(graph, "cuDNN chooses the layouts for training")
        if not graph.constants and 2 * len(results.intersection(graph.outputs)) >= len(results):
            return _noting(graph, "most results of convolutions are outputs, and would have to be transposed back")
    rewriter = _Rewriter(graph, ranks)
    for node in graph.nodes:
        rewriter.add(node)
    return rewriter.finish(defer and platform == "cpu")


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
    roles: Mapping[int, str]  # by the input's slot
    rank: int  # of those inputs
    nhwc: bool = True  # whether its first output is transposed too


class _Rewriter:
    def __init__(self, graph: Graph, ranks: Mapping[Var, int | None]) -> None:
        self.graph, self.read = graph, readers(graph)
        self.constants, self.notes = dict(graph.constants), list(graph.notes)
        self.ranks = {**ranks, **{var: getattr(value, "ndim", None) for var, value in graph.constants.items()}}
        self.nodes: list[Node] = []
        self.transposes: set[Node] = set()
        self.transposed: dict[tuple[Var, str], Var] = {}

    def add(self, node: Node) -> None:
        if node.op is PULLBACK:
            self._add_pullback(node)
        elif form := self._form(node):
            self._add_form(form, {0: NHWC} if form.nhwc else {})
        else:
            self.nodes.append(node)
            if node.traits.elementwise and node.outputs:
                self.ranks[node.outputs[0]] = self._common_rank(node)

    def finish(self, defer: bool) -> Graph:
        deferred = self._intermediates() if defer else {}
        outputs = tuple(deferred.get(var, var) for var in self.graph.outputs)
        live, kept = set(outputs), []
        for node in reversed(self.nodes):
            if node not in self.transposes or node.outputs[0] in live:
                live.update(node.inputs)
                kept.append(node)
        nodes, notes = tuple(kept[::-1]), tuple(self.notes)
        return replace(self.graph, nodes=nodes, outputs=outputs, constants=self.constants, notes=notes)

    def _intermediates(self) -> dict[Var, Var]:
        """The NHWC form of each image that is read only in that form. The next run would read an updated input."""
        as_nchw = {*(var for node in self.nodes for var in node.inputs), *self.graph.updates.values()}
        images = {node.outputs[0]: node.inputs[0] for node in self.transposes if node.op is _TO_NCHW}
        return {var: nhwc for var, nhwc in images.items() if self.read[var] > 1 and var not in as_nchw}

    def _common_rank(self, node: Node) -> int | None:
        ranks = set(map(self.ranks.get, node.inputs))
        return ranks.pop() if len(ranks) == 1 else None

    def _form(self, node: Node) -> _Form | None:
        """The node on NHWC inputs, if it has such a form and they are at hand."""
        others_read = any(self.read[var] for var in node.outputs[1:])
        if not node.inputs or not node.outputs or (others_read and node.op.name not in _OTHER_OUTPUTS_ARE_NO_IMAGES):
            return None
        name, arguments, traits = node.op.name, node.arguments, node.traits
        if name in CONVOLUTIONS and arguments["activation"] != "Relu":
            return self._packed(node)
        if name == "ConvTranspose" and arguments["order"] == "NCHW" and (rank := self._filter_rank(node)):
            return _Form(_with(node, order="NHWC"), {0: NHWC, 1: NHWC}, rank)
        at_hand = [(var, NHWC) in self.transposed for var in node.inputs]
        if not any(at_hand) or not (rank := self.ranks.get(node.inputs[0])):
            return None
        every_input = dict.fromkeys(range(len(node.inputs)), NHWC)
        if traits.ordered and arguments["order"] == "NCHW" and at_hand[0]:
            return _Form(_with(node, order="NHWC"), {0: NHWC}, rank)
        if name == "Concat" and all(at_hand) and self._common_rank(node) and not arguments["add_axis"]:
            axis = stated_axis(arguments["axis"], arguments["order"])
            if not -rank <= axis < rank:
                return None
            return _Form(_with(node, axis=_axes(NHWC, rank).index(axis % rank), order=None), every_input, rank)
        if not traits.elementwise or traits.random or traits.host:
            return None
        if at_hand[0] and "broadcast" in arguments and is_whole_array(self.constants.get(node.inputs[-1])):
            return self._with_constant(node, rank)
        realigns = arguments.get("broadcast") and (arguments.get("axis") not in (None, -1, 0) or arguments["axis_str"])
        if self._common_rank(node) and not realigns:
            return _Form(_aligned(node), every_input, rank)
        return None

    def _filter_rank(self, conv: Node) -> int | None:
        rank = self.ranks.get(conv.inputs[1])
        return rank if rank and rank >= 3 else None

    def _packed(self, conv: Node) -> _Form | None:
        w, nchw = conv.inputs[1], conv.arguments["order"] == "NCHW"
        if not (rank := self._filter_rank(conv)):
            self.notes.append("a convolution is not packed: its filter is not known to have 3 or more dimensions")
        if not rank or not (nchw or w in self.constants):
            return None
        arguments = {name: value for name, value in conv.arguments.items() if name not in ("order", "activation")}
        packed = _PACKED_CONV(conv.site, conv.inputs, conv.outputs, **arguments)
        return _Form(packed, {0: NHWC, 1: _PACKED} if nchw else {1: _PACKED_NHWC}, rank, nchw)

    def _with_constant(self, node: Node, rank: int) -> _Form | None:
        """A binary operator, whose constant operand is aligned here and not by the legacy arguments."""
        value = self.constants[node.inputs[-1]]
        if len(node.inputs) != 2 or not (shape := against_image(value.shape, rank, node.arguments)):
            return None
        self.constants[aligned := node.outputs[0].derive("operand")] = np.asarray(value).reshape(shape)
        return _Form(_aligned(replace(node, inputs=(node.inputs[0], aligned))), {0: NHWC, 1: NHWC}, rank)

    def _add_pullback(self, node: Node) -> None:
        forward, seeded, varied = wrapped(node), node.arguments["seeded"], node.arguments["varied"]
        form, seed = self._form(forward), len(forward.inputs)
        # A gradient that a caller feeds may have any shape of the right size.
        fits = form and seeded == (0,) and node.inputs[seed].version and self.ranks.get(node.inputs[seed]) == form.rank
        if not (form and fits and form.node.inputs == forward.inputs):
            self.nodes.append(node)
            if not node.arguments["sparse"]:
                self.ranks |= {y: self.ranks.get(node.inputs[i]) for y, i in zip(node.outputs, varied, strict=True)}
            return
        roles = {**form.roles, **({seed: NHWC} if form.nhwc else {})}
        results = {i: roles[slot] for i, slot in enumerate(varied) if slot in roles}
        self._add_form(_Form(_with(node, of=form.node), roles, form.rank), results)

    def _add_form(self, form: _Form, results: Mapping[int, str]) -> None:
        """`results` are the outputs that come out transposed."""
        node, roles, rank, _ = form
        inputs = [self._input(node, var, roles[i], rank) if i in roles else var for i, var in enumerate(node.inputs)]
        outputs = [var.derive(results[i]) if i in results else var for i, var in enumerate(node.outputs)]
        self.nodes.append(replace(node, inputs=tuple(inputs), outputs=tuple(outputs)))
        for i, role in results.items():
            self.transposed[node.outputs[i], role], self.ranks[node.outputs[i]] = outputs[i], rank
            ends, back = (node.site, [outputs[i]], [node.outputs[i]]), tuple(np.argsort(_axes(role, rank)).tolist())
            self._add_transpose(_TO_NCHW(*ends) if role == NHWC else _TRANSPOSE(*ends, axes=back))

    def _input(self, reader: Node, var: Var, role: str, rank: int) -> Var:
        if (var, role) not in self.transposed:
            new = self.transposed[var, role] = var.derive(role)
            self.ranks[var] = rank  # or else the convolution that reads it fails
            ends, axes = (reader.site, [var], [new]), _axes(role, rank)
            if is_whole_array(self.constants.get(var)) and self.constants[var].ndim == rank:
                self.constants[new] = np.asarray(self.constants[var]).transpose(axes)
            else:
                self._add_transpose(_TO_NHWC(*ends) if role == NHWC else _TRANSPOSE(*ends, axes=axes))
        return self.transposed[var, role]

    def _add_transpose(self, node: Node) -> None:
        self.nodes.append(node)
        self.transposes.add(node)


def _axes(role: str, rank: int) -> tuple[int, ...]:
    """The transposition that gives a tensor this role."""
    spatial = range(2, rank)
    return {NHWC: (0, *spatial, 1), _PACKED: (*spatial, 1, 0), _PACKED_NHWC: (*range(1, rank), 0)}[role]


def _aligned(node: Node) -> Node:
    """The node for operands of equal rank."""
    legacy = node.arguments.get("broadcast")
    return _LEGACY_BROADCAST(_with(node, broadcast=False, axis=-1, axis_str="")) if legacy else node


def _with(node: Node, **arguments: Any) -> Node:
    return replace(node, arguments={**node.arguments, **arguments})
